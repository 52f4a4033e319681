"""The modes of models whose rows cannot be made again: `history`, and that of a snapshot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs

from puppi.errors import PuppiError
from puppi.project.enums import Reason, Restart, Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes.base import Baseline, Situation, Strategy, WritePlan
from puppi.project.modes.incremental import IncrementalPlan, extends

_RESTARTS = {
    Restart.NAMED: ", unless a --full-refresh names it",
    Restart.SELECTED: ", unless there is a --full-refresh",
    Restart.NEVER: ", and is declared never to restart",
}


@attrs.frozen(kw_only=True)
class HistoryPlan(IncrementalPlan):
    """Add the producer's rows to the model's own, or put them in the place of the groups that it names."""


@attrs.frozen(kw_only=True)
class SnapshotPlan(IncrementalPlan):
    """Open an interval for each row of the upstream that has changed, and close the one before."""

    # When the upstream's version was made.
    made_at: float = 0


class HistoryStrategy(Strategy):
    """A model that only ever adds a delta to its own rows. With a cursor, it sees each version of that upstream."""

    roles = (Role.MODEL,)
    keeps_history = True
    plan_type: ClassVar[type[IncrementalPlan]] = HistoryPlan

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        if upstream.key == asset.cursor and (upstream.partitioned or upstream.role is Role.DESTINATION):
            raise PuppiError(
                f"It follows each version of {upstream.key!r}, which has none of its own, being partitioned or a "
                "destination. Follow an unpartitioned model of it."
            )
        return None

    def plan(self, situation: Situation) -> WritePlan:
        latest, cursor = situation.latest, situation.asset.cursor or ""
        plan = self.plan_type(**situation.common_fields(), keep_superseded=situation.keep_superseded)
        if latest is None or situation.full_refresh or not _has_history(latest):
            return plan
        now, before = situation.inputs.get(cursor), latest.consumed.get(cursor)
        if not (now and before and extends(now, before) and now.restated == before.restated):
            return attrs.evolve(plan, extends=True)
        return attrs.evolve(
            plan, extends=True, whole=False, consumed=before.history, consumed_watermark=before.watermark
        )

    def note(self, situation: Situation) -> str | None:
        if situation.latest is None or situation.full_refresh or not _has_history(situation.latest):
            return None
        if Reason.DEFINITION_CHANGED in situation.reasons:
            return "its definition changed, and it keeps its earlier rows"
        if not situation.forced:
            return None
        return "it keeps its rows" + _RESTARTS[situation.asset.restart]

    def forecast(self, situation: Situation, changing: Sequence[AssetSpec]) -> str | None:
        return "it loses its history" if situation.full_refresh else self.note(situation)


class SnapshotStrategy(HistoryStrategy):
    """A model that keeps each state of each row of a keyed upstream."""

    plan_type = SnapshotPlan

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        if "cursor" not in given:
            raise PuppiError("Declare it with snapshot(key, from_=...).")
        if "primary_key" in given:
            raise PuppiError("A snapshot's key is its upstream's, with `valid_from`. Remove `primary_key`.")

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        if upstream.key == asset.cursor and not upstream.keyed:
            raise PuppiError(f"A snapshot tells rows apart by their key. Give {upstream.key!r} a `primary_key`.")
        return super().check_upstream(asset, upstream)

    def plan(self, situation: Situation) -> WritePlan:
        plan, followed = super().plan(situation), situation.followed
        assert isinstance(plan, SnapshotPlan)
        if followed is None:
            return plan
        old, new = followed.read and followed.read.table, followed.version.table
        # Comparing every row is always right. A change of what is tracked needs it, and so does an erasure.
        alike = old and new and old.history and old.columns == new.columns
        erased = situation.erasing or bool(situation.latest and situation.latest.cleaned)
        whole = plan.whole or not alike or erased or Reason.DEFINITION_CHANGED in situation.reasons
        return attrs.evolve(plan, whole=whole, read=followed.read, made_at=followed.made_at)


def _has_history(latest: Baseline) -> bool:
    """Say whether a latest is made of deltas. One from when the model was a table or a view is not."""
    return bool(latest.version.table and latest.version.table.history)
