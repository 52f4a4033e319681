"""The turn of an asset that is downstream of a rollback."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import attrs

from puppi.data.versions import Consumed
from puppi.engine.execution.turns import Turn
from puppi.engine.planning.turns import Blocked, TurnPlan, blocking_cause, plan_turn
from puppi.engine.planning.walk import Step, step_for
from puppi.engine.versions.presence import is_intact, missing_latests
from puppi.state.records import Materialization


class RollbackTurn(Turn):
    """A turn that follows the `walked` assets, by repointing where it can. It leaves its step in `steps`."""

    def __init__(self, walked: Collection[str], steps: dict[str, Step], *turn: Any) -> None:
        super().__init__(*turn)
        self._walked, self._steps = walked, steps

    def prepare(self) -> TurnPlan:
        planner, storages = self._planner, self._storages
        if cause := blocking_cause(planner, self._failures):
            return TurnPlan(blocked=[Blocked(None, cause)])
        step = step_for(planner, self._walked, self._workspace.history, functools.partial(is_intact, storages))
        self._steps[self._asset.key] = step
        self._remove_orphans()
        if step.restore:
            self._publisher.restore_former(step.restore)
            self._report(step.restore)
        if step.repoint:
            self._repoint(step.repoint)
        if not step.rebuild:
            return TurnPlan()
        self._missing = missing_latests(self._workspace, storages, planner)
        return plan_turn(planner, step.rebuild, self._failures)

    def _repoint(self, moves: Sequence[tuple[Materialization, Consumed]]) -> None:
        built = self._publisher.state.metadata.partition_set if self._planner.splits else None
        self._publisher.repoint(
            {found.label: (found, consumed) for found, consumed in moves},
            partition_set=built and attrs.evolve(built, consumed=moves[0][1]),
        )
        self._report(moves)

    def _report(self, moves: Sequence[tuple[Materialization, Consumed]]) -> None:
        results = [
            attrs.evolve(self._skipped(found, f"repointed to {found.id}"), partition=found.partition)
            for found, _ in moves
        ]
        self._run.recorder.finish(results)
        self.results += results
