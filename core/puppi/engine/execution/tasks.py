"""Builds the task that a worker needs for one asset or partition."""

from __future__ import annotations

import datetime as dt
import uuid

import attrs

from puppi.engine.planning.checks import needs_only_checks, rechecks
from puppi.engine.planning.requests import RunKind
from puppi.engine.planning.staleness import Planner, WorkUnit
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec
from puppi.project.modes import strategy_of
from puppi.project.modes.base import Situation
from puppi.project.modes.delivery import DeliveryPlan, Erased
from puppi.project.partitions import partition_of
from puppi.protocol.assignments import Allocation, AttemptTask, Input, Purpose
from puppi.state.records import AssetState, scheme_of


def attempt_task(workspace: Workspace, planner: Planner, unit: WorkUnit, situation: Situation) -> AttemptTask:
    """Plan a unit's attempt, or raise if its mode refuses to run. It has no attempt or commit number yet."""
    asset, strategy, aligned = planner.asset, strategy_of(planner.asset), planner.by_partition
    if refusal := strategy.refusal(situation):
        raise PuppiError(refusal)
    prefix = workspace.data_prefix(asset.key, planner.state.metadata) + planner.state.metadata.generation
    plan = strategy.plan(situation)
    return AttemptTask(
        asset=attrs.evolve(asset, checks=tuple(check for check in asset.checks if check.name not in unit.waiting)),
        purpose=Purpose.BUILD if unit.due and not needs_only_checks(planner, unit, situation) else Purpose.VERIFY,
        allocation=Allocation(data_prefix=prefix, data_name=prefix + uuid.uuid4().hex[:12]),
        plan=_with_past(workspace, planner, unit, plan) if isinstance(plan, DeliveryPlan) else plan,
        inputs={key: planner.states[key].input(unit.label if key in aligned else None) for key in unit.inputs},
        whole_inputs=_whole_inputs(workspace, planner, unit),
        partition_inputs={key: _each_partition(planner.states[key], asset) for key in _paired_with_split(planner)},
        rechecks=rechecks(planner, unit),
        partition=unit.label,
        variables=planner.vars,
    )


def _with_past(workspace: Workspace, planner: Planner, unit: WorkUnit, plan: DeliveryPlan) -> DeliveryPlan:
    """Tell a delivery whether an erasure or a rollback has made its upstream what it is."""
    upstream, erased = planner.asset.upstream or "", planner.state.metadata.erased
    if erased and erased.now != unit.inputs[upstream].id:
        erased = Erased()
    run = None
    if plan.rolled_back and (newest := planner.states[upstream].newest):
        with workspace.store.reading() as state:
            run = state.journal.run(newest.run)
    rebuilt_back = bool(run and run["request"]["kind"] == RunKind.ROLLBACK)
    return attrs.evolve(plan, erased=erased, rebuilt_back=rebuilt_back, blamed=dict(unit.blamed))


def _paired_with_split(planner: Planner) -> list[str]:
    """List the assets of which a check sees one partition, though one attempt makes all of its own asset's."""
    read = {key for check in planner.asset.checks if not check.owner for key in check.reads}
    return [key for key in planner.paired if key in read] if planner.splits else []


def _each_partition(state: AssetState, asset: AssetSpec) -> dict[str, Input]:
    if state.scheme != scheme_of(asset):
        raise PuppiError(f"A check reads {state.key}, whose partitioning has changed. First: `puppi run {state.key}`.")
    return {label: state.input(label) for label in state.latests if label is not None}


def _whole_inputs(workspace: Workspace, planner: Planner, unit: WorkUnit) -> dict[str, Input]:
    """Pin all the partitions of the assets that a partition's checks may search, its own among them."""
    asset = planner.asset
    if unit.label is None:
        return {}
    read = {
        key for check in asset.checks for key in workspace.plugins.check_kind(check.kind).dependencies(check.options)
    }
    read |= {key for check in asset.checks for key in check.reads}
    read |= {asset.key for check in asset.checks if check.owner}
    end = partition_of(unit.label, asset.partitioning).end
    if end and end > dt.datetime.now(dt.UTC) and any(check.always for check in asset.checks):
        read.add(asset.key)
    # Its own are left out while they are on the way to another scheme or storage.
    own = {(found.scheme, found.version.storage) for found in planner.state.samples}
    keys = [*planner.by_partition, *([asset.key] if own == {(scheme_of(asset), asset.storage)} else [])]
    return {key: planner.states[key].input() for key in keys if key in read}
