"""The mode `incremental`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from puppi.data.tables import History
from puppi.data.versions import Ref, Version, Watermark
from puppi.errors import PuppiError
from puppi.project.enums import Reason, Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes.base import Baseline, DeltaPlan, Situation, Strategy, WritePlan


@attrs.frozen(kw_only=True)
class IncrementalPlan(DeltaPlan):
    """Give the producer what its cursor upstream has gained, and add the result."""

    # Whether `delta` is all of that upstream.
    whole: bool = True
    # How far the model had read it, and that version of it, if the writer needs the rows that have since gone.
    consumed: History | None = None
    consumed_watermark: Watermark | None = None
    read: Version | None = None
    nothing_new: bool = False


@attrs.frozen(kw_only=True)
class GroupPlan(IncrementalPlan):
    """Give the producer each group that a change has touched, and put the result in the place of those groups."""


class _Rebuild(NamedTuple):
    cause: str
    # Whether its stream of deltas goes on, so that its readers see only the rows that differ.
    goes_on: bool = False


class IncrementalStrategy(Strategy):
    """A model that follows the deltas of one upstream, its cursor, and is rebuilt in full when it cannot."""

    roles = (Role.MODEL,)

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        if "cursor" not in given:
            raise PuppiError('mode="incremental" needs `cursor`: the upstream asset whose deltas it follows.')

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        if upstream.key != asset.cursor:
            return None
        if not upstream.yields_deltas:
            return (
                f"its cursor {upstream.key!r} never yields deltas, so each change rebuilds it in full. "
                'Make that an append source or an incremental model, or use mode="table" here.'
            )
        if upstream.keyed and not (asset.primary_key or asset.replace_by):
            raise PuppiError(
                f"Rows of {upstream.key!r} can change, since it has a key. Give this a `primary_key` too, or "
                "`replace_by`."
            )
        return None

    def plan(self, situation: Situation) -> WritePlan:
        asset, latest = situation.asset, situation.latest
        kind = GroupPlan if asset.replace_by else IncrementalPlan
        plan = kind(**situation.common_fields(), keep_superseded=situation.keep_superseded)
        if latest is None or latest.missing:
            return plan
        if rebuild := _rebuild(situation, latest):
            goes_on = rebuild.goes_on
            return attrs.evolve(plan, extends=goes_on, rebuilds=goes_on, restates=goes_on and situation.erasing)
        now, before = situation.inputs[asset.cursor or ""], latest.consumed[asset.cursor or ""]
        return attrs.evolve(
            plan,
            extends=True,
            whole=False,
            consumed=before.history,
            consumed_watermark=before.watermark,
            read=situation.followed.read if situation.followed else None,
            nothing_new=not asset.always and (now.id == before.id or now.history == before.history),
        )

    def note(self, situation: Situation) -> str | None:
        if (latest := situation.latest) is None:
            return None
        rebuild = _rebuild(situation, latest) or (_Rebuild("its stored data is missing") if latest.missing else None)
        return rebuild and f"rebuilt in full, since {rebuild.cause}"

    def forecast(self, situation: Situation, changing: Sequence[AssetSpec]) -> str | None:
        if situation.latest is None:
            return None
        asset = situation.asset
        if rebuild := _rebuild(situation, situation.latest):
            return f"a full rebuild, since {rebuild.cause}"
        if any(upstream.key == asset.cursor and not upstream.yields_deltas for upstream in changing):
            return f"a full rebuild, since {asset.cursor} yields whole copies, and not deltas"
        keys = [upstream.key for upstream in changing if upstream.key in asset.data_deps]
        others = [key for key in keys if key != asset.cursor and asset.replace_by]
        return f"a full rebuild if {' or '.join(others)} changes, since that is not its cursor" if others else None


def extends(now: Ref | None, before: Ref | None) -> bool:
    """Say whether an upstream is what was read of it, followed by zero or more deltas."""
    return bool(now and before and (now.id == before.id or (now.history and now.history.extends(before.history))))


def _rebuild(situation: Situation, latest: Baseline) -> _Rebuild | None:
    """Say why the model cannot add a delta to its latest, or return None if it can."""
    if situation.full_refresh:
        return _Rebuild("--full-refresh was given")
    if Reason.DEFINITION_CHANGED in situation.reasons:
        return _Rebuild("a variable changed" if latest.outdated else "its code changed")
    if Reason.ROLLBACK_UNFINISHED in situation.reasons:
        return _Rebuild("an input was rolled back")
    if situation.erasing:
        return _Rebuild("rows were erased upstream", goes_on=True)
    cursor = situation.asset.cursor or ""
    if not extends(situation.inputs.get(cursor), latest.consumed.get(cursor)):
        return _Rebuild(f"{cursor} does not extend what it consumed")
    causes = (_cause_in(situation, key, now, latest.consumed.get(key)) for key, now in situation.inputs.items())
    return next((_Rebuild(cause, goes_on=True) for cause in causes if cause), None)


def _cause_in(situation: Situation, key: str, now: Ref, before: Ref | None) -> str | None:
    """Say why what has happened to one input is more than a delta can bring."""
    asset, followed = situation.asset, situation.followed
    if before is None or now.id == before.id or key in asset.check_deps:
        return None
    if asset.replace_by and key != asset.cursor:
        return f"{key} changed, and is not its cursor"
    if not extends(now, before):
        return None
    if (count := now.deletes - before.deletes) > 0 and not asset.replace_by:
        remedy = "it has no `replace_by`" if key == asset.cursor else "is not its cursor"
        return f"{key} deleted {count:,} row{'s' * (count > 1)}, and {remedy}"
    if now.restated != before.restated:
        return f"{key} was written again whole"
    if not (asset.replace_by and followed and followed.version.table):
        return None
    if not (followed.read and followed.read.table):
        return f"the version of {key} that it last read is no longer kept"
    return f"the columns of {key} changed" if followed.read.table.columns != followed.version.table.columns else None
