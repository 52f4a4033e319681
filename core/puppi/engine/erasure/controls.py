"""Builds a model once more from its inputs as they were before an erasure, and publishes nothing.

A rebuild may lose rows for reasons of its own: it reads the clock, or was incremental until now. Only a row that this
control has, and the rebuild lacks, is the erasure's doing.
"""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

import attrs

from puppi.engine.execution.active import ActiveRun
from puppi.errors import PuppiError, TransientError
from puppi.project.manifest import AssetSpec, Partitioning
from puppi.project.modes import strategy_of
from puppi.project.modes.base import Situation
from puppi.protocol.assignments import Allocation, AttemptTask, Input
from puppi.spi.executor import Cancelled
from puppi.state.records import AssetState


def build_control(run: ActiveRun, asset: AssetSpec, state: AssetState, inputs: Mapping[str, Input]) -> Input | None:
    """Return the rows that a model gives for these inputs, or None if it fails. No version names their data."""
    prefix = run.workspace.data_prefix(asset.key) + state.metadata.generation
    whole = attrs.evolve(asset, partitioning=Partitioning())
    task = AttemptTask(
        asset=whole,
        allocation=Allocation(data_prefix=prefix, data_name=prefix + uuid.uuid4().hex[:12], commit=1),
        plan=strategy_of(whole).plan(Situation(asset=whole, manifest=run.manifest, forced=True)),
        inputs=dict(inputs),
        variables=run.workspace.variables(run.manifest),
    )
    with run.slots, tempfile.TemporaryDirectory(dir=run.workers.scratch) as scratch:
        try:
            job = run.workers.attempt_job(task, Path(scratch))
            outcome = run.workers.run_unrecorded(run.executor, job, cancel=run.cancel)
        except (TransientError, Cancelled):
            raise
        except PuppiError:
            return None
    return Input(role=asset.role, version=outcome.outputs[0].version, primary_key=asset.primary_key)
