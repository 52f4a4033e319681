"""The write modes of destinations. Which rows each one sends is up to the `delivery` producer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from puppi.data.tables import Table
from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.enums import Mode, Reason, Role, WriteMode
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.modes.base import Situation, Strategy, WritePlan


@attrs.frozen(kw_only=True)
class Delivered:
    """A version of an upstream, with its place in commit order. The names of its fields are stored in receipts."""

    upstream: str
    sequence: int
    version: Version | None = None
    # As its `Version` has them.
    deletes: int = 0
    restated: int = 0


@attrs.frozen(kw_only=True)
class Erased:
    """What an erasure has done to a destination's upstream since its last delivery. The state stores it."""

    # The upstream as it was, if only the erasure tells that from the version with the id `now`.
    before: Delivered | None = None
    now: str | None = None
    # The keys that a merge is to remove, on the storage of that version.
    keys: Table | None = None


@attrs.frozen(kw_only=True)
class DeliveryPlan(WritePlan):
    """Send the upstream's rows to the target."""

    # Whether to write even the rows that the target holds: the run is forced, or the declaration changed.
    forced: bool = False
    skip_checks: bool = False
    # The upstream's place in commit order.
    sequence: int = 0
    # What the state knows of the last delivery, wherever that went, and whether it was rolled back.
    last: Delivered | None = None
    rolled_back: bool = False
    # Whether the upstream's version was built by a rollback, and so stands for an earlier one.
    rebuilt_back: bool = False
    erased: Erased | None = None
    # If it is a release: the `blamed` of the quarantined version.
    blamed: dict[str, str] = attrs.field(factory=dict)
    # The `place_of` each other destination, by its key.
    neighbours: dict[str, str] = attrs.field(factory=dict)

    @property
    def optional_storages(self) -> tuple[str, ...]:
        storage = self.last and self.last.version and self.last.version.storage
        return (storage,) if storage else ()


def place_of(asset: AssetSpec) -> str:
    """Spell where a destination is declared to deliver. It is stored in receipts."""
    return f"{asset.connection}:{asset.table or asset.path or ''}"


def repeats_warning(asset: AssetSpec, assets: Mapping[str, AssetSpec]) -> str | None:
    """Warn of an `append` destination whose upstream copies, into each version, the rows that others accumulate."""
    if asset.write is not WriteMode.APPEND:
        return None
    seen, todo = set(), [(asset.upstream or "", "")]
    while todo:
        key, copier = todo.pop()
        if (key, bool(copier)) in seen or (found := assets.get(key)) is None:
            continue
        seen.add((key, bool(copier)))
        if not (found.yields_deltas or found.partitioned):
            todo += [(dep, copier or ("" if found.mode is Mode.VIEW else key)) for dep in found.data_deps]
        elif copier:
            return (
                f"{copier!r} is a whole copy that reads the {'deltas' if found.yields_deltas else 'partitions'} of "
                f"{key!r}, so each change appends all its rows again. To append only what is new, make it "
                'incremental or a view. Or use write="merge".'
            )
    return None


class _DeliveryStrategy(Strategy):
    roles = (Role.DESTINATION,)
    holds_rows = False

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        if given.get("delete_missing") is True:
            raise PuppiError('`delete_missing` needs write="merge". Set that, or remove it.')

    def plan(self, situation: Situation) -> WritePlan:
        asset, latest, last = situation.asset, situation.latest, None
        # An asset of another role may have had this key before.
        if latest and "receipt" in latest.version.state:
            for key, ref in latest.consumed.items():
                if key == asset.upstream or last is None:
                    counts = {"deletes": ref.deletes, "restated": ref.restated}
                    last = Delivered(upstream=key, sequence=ref.sequence, version=latest.version, **counts)
        others = situation.manifest.assets if situation.manifest and (asset.table or asset.path) else ()
        upstream = situation.inputs.get(asset.upstream or "")
        plan = DeliveryPlan(
            **situation.common_fields(),
            skip_checks=situation.skip_checks,
            sequence=upstream.sequence if upstream else 0,
            last=last,
            rolled_back=Reason.ROLLBACK_UNFINISHED in situation.reasons,
            neighbours={e.key: place_of(e) for e in others if e.role is Role.DESTINATION and e.key != asset.key},
        )
        return attrs.evolve(plan, forced=situation.forced or (plan.previous is not None and not plan.may_be_unchanged))

    def rollback_refusal(self, asset: AssetSpec) -> str:
        return f"{asset.key} is a destination, and follows its upstream. Roll back {asset.upstream}."


class ReplaceDelivery(_DeliveryStrategy):
    """A destination that swaps its target's contents."""


class AppendDelivery(_DeliveryStrategy):
    """A destination that adds each delta to its target exactly once."""

    needs_every_delta = True
    follows_rollback = False

    def rollback_note(self, asset: AssetSpec, manifest: Manifest) -> str:
        return "Rows that it has appended stay in the target: a rollback cannot take them back."


class MergeDelivery(_DeliveryStrategy):
    """A destination that upserts on its own key, or else on its upstream's."""

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        """Accept `delete_missing`."""

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        if upstream.key == asset.upstream and not (asset.primary_key or upstream.keyed):
            return "with no `primary_key`, merge is delivered like replace."
        return None

    def rollback_note(self, asset: AssetSpec, manifest: Manifest) -> str | None:
        if asset.delete_missing or not (asset.primary_key or manifest.by_key[asset.upstream or ""].keyed):
            return None
        return "Rows whose keys only the rolled-back version had stay in the target. delete_missing=True removes them."
