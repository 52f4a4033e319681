"""A destination's turn in a preview: its checks judge its upstream's rows, and its target is never opened."""

from __future__ import annotations

import tempfile
import uuid
from pathlib import Path

import attrs

from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.attempts import check_failure
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.planning.requests import Request
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.turns import Failures, blocking_cause
from puppi.errors import PuppiError
from puppi.project.enums import Mode, Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes.whole_copy import CopyPlan
from puppi.protocol.assignments import Allocation, AttemptTask, Purpose
from puppi.protocol.results import CheckOutcome
from puppi.spi.executor import Cancelled
from puppi.state.statuses import AttemptStatus

NOTE = "a preview delivers nothing"


def withhold_delivery(run: ActiveRun, asset: AssetSpec, failures: Failures) -> list[AttemptResult]:
    result = AttemptResult(asset=asset.key, partition="", status=AttemptStatus.SKIPPED, note=NOTE)
    planner = run.workspace.planner(run.manifest, asset)
    try:
        if cause := blocking_cause(planner, failures, planner.unit(None, Request())):
            result = attrs.evolve(result, status=AttemptStatus.BLOCKED, error=cause)
        elif asset.checks:
            result = attrs.evolve(result, checks=(checks := _run_checks(run, planner)))
            if faults := [check_failure(each) for each in checks if each.blocks]:
                raise PuppiError("\n".join(faults))
    except PuppiError as error:
        status = AttemptStatus.CANCELLED if isinstance(error, Cancelled) else AttemptStatus.FAILED
        result = attrs.evolve(result, status=status, error=str(error))
    run.recorder.finish([result])
    return [result]


def _run_checks(run: ActiveRun, planner: Planner) -> tuple[CheckOutcome, ...]:
    asset = planner.asset
    inputs = {key: planner.states[key].input() for key in asset.deps}
    upstream, last = inputs[asset.upstream or ""].version, planner.latests.get(None)
    prefix = run.workspace.data_prefix(asset.key, planner.state.metadata)
    # As though they were a model's own rows, which are read where they are.
    task = AttemptTask(
        asset=attrs.evolve(asset, role=Role.MODEL, mode=Mode.TABLE, storage=upstream.storage, connections=()),
        purpose=Purpose.VERIFY,
        allocation=Allocation(data_prefix=prefix, data_name=prefix + uuid.uuid4().hex[:12]),
        plan=CopyPlan(previous=attrs.evolve(upstream, blamed=last.materialization.version.blamed if last else {})),
        inputs=inputs,
        rechecks={"": tuple(check.name for check in asset.checks)},
        variables=planner.vars,
    )
    with run.slots, tempfile.TemporaryDirectory(dir=run.workers.scratch) as scratch:
        job = run.workers.attempt_job(task, Path(scratch))
        return run.workers.run_unrecorded(run.executor, job, cancel=run.cancel).outputs[0].checks
