"""The turn that releases a destination's quarantined batch."""

from __future__ import annotations

from typing import Any

import attrs

from puppi.engine.execution.turns import Turn
from puppi.engine.planning.release import delivery_refusal
from puppi.engine.planning.seen import LatestMoved, expect_unmoved, replaced_by
from puppi.engine.planning.turns import TurnPlan
from puppi.errors import PuppiError
from puppi.state.records import Materialization


class ReleaseTurn(Turn):
    """A destination's rows are its upstream's, so to release them is to deliver them again, without the checks.

    `seen` tags the latest that the caller saw. If that has moved, the turn fails, and leaves its error in `refusals`.
    """

    def __init__(self, quarantined: Materialization, seen: str, refusals: list[LatestMoved], *turn: Any) -> None:
        super().__init__(*turn)
        self._quarantined, self._seen, self._refusals = quarantined, seen, refusals

    def prepare(self) -> TurnPlan:
        found = self._quarantined
        try:
            expect_unmoved(found.asset, replaced_by(self._planner.state, found), self._seen, "released")
        except LatestMoved as refusal:
            self._refusals.append(refusal)
            raise
        if obstacle := delivery_refusal(self._planner, found):
            raise PuppiError(obstacle)
        plan = super().prepare()
        return attrs.evolve(plan, work=[attrs.evolve(unit, blamed=found.version.blamed) for unit in plan.work])
