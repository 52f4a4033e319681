"""What changing each field of an asset's declaration does: nothing, a rebuild, or a refusal."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import attrs

from puppi.data.columns import TYPES, Column
from puppi.data.enums import TextEnum
from puppi.project.enums import Mode, Restart, Role, Types
from puppi.project.manifest import AssetSpec
from puppi.project.modes import MODES, strategy_of


class Effect(TextEnum):
    NOTHING = "nothing"
    # The asset is stale. A source that keeps history goes on from it, under the new declaration.
    REBUILD = "rebuild"
    # The asset fails until the field is put back, or it is run with --full-refresh.
    REFUSAL = "refusal"


class Effects(NamedTuple):
    """The effect of a change on each kind of asset. The rows of the last two may be the only copy."""

    derived: Effect
    append_source: Effect
    source_by_time: Effect


_NOTHING = Effects(Effect.NOTHING, Effect.NOTHING, Effect.NOTHING)
_REBUILD = Effects(Effect.REBUILD, Effect.REBUILD, Effect.REBUILD)
_SHAPES_DELTAS = Effects(Effect.REBUILD, Effect.REFUSAL, Effect.REBUILD)
_SHAPES_HISTORY = Effects(Effect.REBUILD, Effect.REFUSAL, Effect.REFUSAL)

# Every field of `AssetSpec`. `code_version` stands for the producer's code, and covers each field that rebuilds.
CHANGES: dict[str, Effects] = {
    **dict.fromkeys(("key", "renamed_from", "schedule", "description", "retries", "timeout", "retention"), _NOTHING),
    **dict.fromkeys(("group", "visibility", "location", "code", "former_code_version", "code_note"), _NOTHING),
    **dict.fromkeys(("restart", "tags", "column_descriptions", "query", "generated", "check_deps", "always"), _NOTHING),
    **dict.fromkeys(("code_version", "producer", "options", "deps", "connection", "connections"), _REBUILD),
    **dict.fromkeys(("schema", "checks", "cursor_start", "lookback", "finds_key"), _REBUILD),
    **dict.fromkeys(("replace_by", "track", "updated_at"), _REBUILD),
    **dict.fromkeys(("upstream", "write", "table", "path", "format", "delete_missing"), _REBUILD),
    **dict.fromkeys(("cursor", "primary_key"), _SHAPES_DELTAS),
    **dict.fromkeys(("mode", "role", "partitioning", "storage", "types"), _SHAPES_HISTORY),
}
# A column of any other type may owe it to the setting `types`. So may a text column, which drift then names.
_PLAIN_TYPES = {*TYPES, "numeric"} - {"json"}


@attrs.frozen(kw_only=True)
class Built:
    """The declaration that an asset's latests were built under."""

    role: Role
    mode: Mode | None = None
    cursor: str | None = None
    primary_key: tuple[str, ...] = ()
    # The grain of its periods, if it has a latest for each.
    grain: str | None = None
    # Each has more than one member while a change is under way.
    storages: Collection[str | None]
    types: Collection[Types | None] = (None,)
    columns: Collection[Column] = ()


def refusal(asset: AssetSpec, was: Built, *, follows_clock: bool = False) -> str | None:
    """Say why a run under today's declaration would lose what the latests hold, or return None if it would not."""
    changes = _changes(asset, was)
    if (name := next((name for name in changes if name in _refused(asset, was, follows_clock)), None)) is None:
        return None
    old, new = changes[name]
    back = f'Give it types="{old}"' if name == "types" else "Put that back"
    has_new_periods = asset.partitioned and asset.partitioning.grain not in (None, was.grain)
    return (
        f"It cannot go on from its history, since its `{name}` changed from {old!r} to {new!r}. {back}, or load it "
        f"again from the start with `puppi run {asset.key} --full-refresh`."
        + " Add --from and --to to load earlier periods."
        * has_new_periods
    )


def _refused(asset: AssetSpec, was: Built, follows_clock: bool) -> Collection[str]:
    """List the fields that may not change."""
    if was.role in (Role.SOURCE, Role.RAW) and was.grain:
        return [name for name, effects in CHANGES.items() if effects.source_by_time is Effect.REFUSAL]
    if was.mode and MODES[was.mode].keeps_history:
        # A model's cursor is an upstream, and it can go on with another.
        free = ["cursor"] * (was.role is Role.MODEL)
        return [name for name, each in CHANGES.items() if each.append_source is Effect.REFUSAL and name not in free]
    if was.grain and follows_clock:
        # A plain run would put the current period alone in the place of all the closed ones.
        return ["partitioning"]
    if was.role is Role.MODEL and asset.restart is not Restart.NAMED and asset.is_history_model:
        # Its rows were derived, so it may start from nothing.
        return []
    # What it holds has no watermark to go on from.
    return ["mode"] if strategy_of(asset).keeps_history else []


def _changes(asset: AssetSpec, was: Built) -> dict[str, tuple[object, object]]:
    """Return the old and the new value of each field that may be refused and has changed."""
    types = {str(each or Types.PORTABLE) for each in was.types}
    pairs: dict[str, tuple[object, object]] = {
        "mode": (was.mode and str(was.mode), asset.mode and str(asset.mode)),
        "role": (str(was.role), str(asset.role)),
        "partitioning": (
            f"by {was.grain}" if was.grain else None,
            str(asset.partitioning) if asset.partitioned else None,
        ),
        "cursor": (was.cursor, asset.cursor),
        "primary_key": (was.primary_key, asset.primary_key),
    }
    if asset.storage not in was.storages:
        pairs["storage"] = next(iter(was.storages)), asset.storage
    # A raw source's payload is JSON either way.
    affected = was.role is not Role.RAW and any(column.type not in _PLAIN_TYPES for column in was.columns)
    if affected and (chosen := str(asset.types or Types.PORTABLE)) not in types:
        pairs["types"] = types.pop(), chosen
    return {name: (old, new) for name, (old, new) in pairs.items() if old != new}
