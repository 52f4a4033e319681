"""Turns a unit of work into what a worker is told."""

from __future__ import annotations

import contextlib
import hashlib
import uuid
from collections.abc import Collection
from typing import Any

import attrs

from puppi.contracts.attempts import Assignment
from puppi.contracts.errors import PuppiError
from puppi.contracts.executors import Job
from puppi.contracts.manifest import AssetSpec
from puppi.contracts.records import dump
from puppi.contracts.service import Deployment
from puppi.engine.requests import Request
from puppi.engine.staleness import Judge, Unit, full_rebuild_cause
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import Latest, Materialization


def connections_of(asset: AssetSpec) -> set[str]:
    needs_storage = asset.storage and (asset.role != "destination" or asset.checks)
    return {*asset.connections, *([asset.storage] if asset.storage and needs_storage else [])}


def blank_assignment(workspace: Workspace, deployment: Deployment, asset: AssetSpec, **fields: Any) -> Assignment:
    project, bundle = workspace.lay_out(deployment)
    prefix = workspace.data_prefix(asset.key)
    return Assignment(
        number=0,
        data_prefix=prefix,
        data_name=prefix + uuid.uuid4().hex[:12],
        asset=asset,
        environment=workspace.environment,
        project=str(project),
        bundle=str(bundle),
        entry=deployment.manifest.entry,
        **fields,
    )


def job_for(workspace: Workspace, deployment: Deployment, assignment: Assignment) -> Job:
    if workspace.host.remote:
        workspace.expect_reachable(deployment.manifest, assignment.connections)
    asset = assignment.asset
    return Job(
        asset=asset.key,
        payload=dump(assignment),
        timeout=asset.timeout,
        digest=deployment.digest,
        bundle=deployment.bundle,
    )


def vanished(workspace: Workspace, storages: Storages, judge: Judge) -> set[str | None]:
    """The labels of the latests whose data is no longer where the bindings point."""
    asset, latests = judge.asset, judge.latests
    if asset.role == "destination" and None in latests:
        if latests[None].materialization.content.role != asset.role:
            return {None}
        connection = workspace.connection(judge.manifest, asset.connection or "")
        address = asset.address(workspace.environment.name)
        with contextlib.closing(workspace.plugins.target(connection, address, workspace.environment)) as target:
            receipt = target.receipt()
        # A receipt that the state never heard of is a delivery whose engine died.
        known = receipt and receipt.attempt == latests[None].materialization.version.state.get("receipt")
        return set() if known else {None}
    if not latests:
        return set()
    storage = storages.get(asset.storage, asset.role)

    def present(found: Materialization) -> bool:
        ours = found.version.storage == asset.storage and found.content.role != "destination"
        return ours and storage.exists(list(found.table.stored_parts()))

    if len(latests) > 1 and {latest.materialization.version.storage for latest in latests.values()} == {asset.storage}:
        whole = judge.states[asset.key].input().version.table
        if whole and storage.exists(whole.parts):
            return set()
    return {label for label, latest in latests.items() if not present(latest.materialization)}


def assign(
    blank: Assignment, workspace: Workspace, judge: Judge, unit: Unit, request: Request, gone: Collection[str | None]
) -> tuple[Assignment, str | None]:
    """The assignment, and a note on how it will be built."""
    asset, aligned = judge.asset, judge.aligned
    latest = judge.latests.get(unit.label)
    usable = latest.materialization if latest and unit.label not in gone else None
    inputs = {key: judge.states[key].input(unit.label if key in aligned else None) for key in unit.inputs}
    names = connections_of(asset) | {found.version.storage for found in inputs.values() if found.version.storage}
    children = [judge.manifest.by_key[key] for key in judge.manifest.children[asset.key]]
    assignment = attrs.evolve(
        blank,
        connections={name: workspace.connection(judge.manifest, name) for name in sorted(names)},
        inputs=inputs,
        partition=unit.label,
        previous=usable.version if usable else None,
        may_be_unchanged=bool(usable and usable.content.code_version == asset.code_version and not request.forced),
        forced=request.forced,
        full_refresh=request.full_refresh,
        keep_superseded=any(child.write == "append" for child in children),
    )
    if judge.splits and unit.due:
        return _for_split(assignment, judge, gone), None
    if asset.is_source and latest and not request.full_refresh:
        if fault := resume_fault(asset, latest, missing=usable is None):
            raise PuppiError(fault)
        return attrs.evolve(assignment, extends=asset.mode == "append"), None
    if asset.mode != "incremental":
        return assignment, None
    cause = full_rebuild_cause(asset, latest, unit, request) or (None if usable else "its stored data is missing")
    if cause or latest is None:
        return assignment, f"rebuilt in full, since {cause}" if latest else None
    now, before = unit.inputs[asset.cursor or ""], latest.consumed[asset.cursor or ""]
    nothing_new = now.id == before.id or now.history == before.history
    return attrs.evolve(
        assignment, extends=True, consumed=before.history, consumed_watermark=before.watermark, nothing_new=nothing_new
    ), None


def _for_split(assignment: Assignment, judge: Judge, gone: Collection[str | None]) -> Assignment:
    earlier = {}
    for label, latest in judge.latests.items():
        found = latest.materialization
        comparable = label not in gone and found.content.code_version == judge.asset.code_version
        earlier[label or ""] = found.version if comparable else attrs.evolve(found.version, content_hash=None)
    newest = judge.states[judge.asset.key].newest if earlier else None
    return attrs.evolve(
        assignment,
        split=True,
        previous=newest.version if newest else None,
        previous_partitions=earlier,
        may_be_unchanged=not assignment.forced,
    )


def resume_fault(asset: AssetSpec, latest: Latest, *, missing: bool) -> str | None:
    """Why a source cannot go on without losing the history that it has appended."""
    content = latest.materialization.content
    if "append" not in (asset.mode, content.mode):
        return None
    was = {
        "mode": content.mode,
        "cursor": content.cursor,
        "primary_key": content.primary_key,
        "storage": content.version.storage,
    }
    changed = [
        f"its `{name}` changed from {old!r} to {getattr(asset, name)!r}"
        for name, old in was.items()
        if old != getattr(asset, name)
    ]
    if not changed and not missing:
        return None
    return (
        f"It cannot go on from its history, since {changed[0] if changed else 'its stored data is missing'}. "
        f"Put that back, or load it again from the start with `puppi run {asset.key} --full-refresh`."
    )


def checkpoint_token(assignment: Assignment, judge: Judge, unit: Unit) -> str:
    """Equal only for attempts that may resume one another."""
    found = judge.latests.values() if judge.splits else filter(None, [judge.latests.get(unit.label)])
    start = sorted(latest.materialization.id for latest in found)
    inputs = sorted((key, ref.id) for key, ref in unit.inputs.items())
    facts = (assignment.asset.code_version, inputs, start, assignment.full_refresh, assignment.extends)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
