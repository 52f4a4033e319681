"""Builds the task that a worker needs for one asset or partition."""

from __future__ import annotations

import uuid

from puppi.engine.planning.staleness import Planner, WorkUnit
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.modes import strategy_of
from puppi.project.modes.base import Situation
from puppi.protocol.assignments import Allocation, AttemptTask, Purpose


def attempt_task(workspace: Workspace, planner: Planner, unit: WorkUnit, situation: Situation) -> AttemptTask:
    """Plan a unit's attempt, or raise if its mode refuses to run. It has no attempt or commit number yet."""
    asset, strategy, aligned = planner.asset, strategy_of(planner.asset), planner.aligned
    if refusal := strategy.refusal(situation):
        raise PuppiError(refusal)
    prefix = workspace.data_prefix(asset.key) + planner.state.metadata.generation
    return AttemptTask(
        asset=asset,
        purpose=Purpose.BUILD if unit.due else Purpose.VERIFY,
        allocation=Allocation(data_prefix=prefix, data_name=prefix + uuid.uuid4().hex[:12]),
        plan=strategy.plan(situation),
        inputs={key: planner.states[key].input(unit.label if key in aligned else None) for key in unit.inputs},
        partition=unit.label,
    )
