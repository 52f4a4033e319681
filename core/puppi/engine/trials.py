"""Work for a worker that leaves no record: previewing an asset, testing connections, and loading a bundle."""

from __future__ import annotations

import contextlib
import datetime as dt
import threading
from collections.abc import Callable
from typing import Any

import attrs

from puppi.contracts.attempts import Assignment, Outcome
from puppi.contracts.errors import PuppiError
from puppi.contracts.executors import Executor
from puppi.contracts.manifest import AssetSpec
from puppi.contracts.records import dump
from puppi.contracts.records import load as load_record
from puppi.contracts.service import Deployment
from puppi.engine.assigning import assign, blank_assignment, connections_of, job_for, vanished
from puppi.engine.requests import Request
from puppi.engine.staleness import Judge
from puppi.engine.workspace import Storages, Workspace

_PROBE_SECONDS = 60
_MAX_PREVIEW_ROWS = 10_000
# Far past any real commit, so that a previewed delta comes after them all.
_PREVIEW_COMMIT = 2**40
Log = Callable[[str, str], None]


def open_executor(workspace: Workspace, deployment: Deployment) -> contextlib.closing[Executor]:
    return contextlib.closing(workspace.host.open_executor(workspace.lay_out(deployment)[0]))


def _carry_out(
    workspace: Workspace, deployment: Deployment, executor: Executor, assignment: Assignment, log: Log
) -> Outcome:
    def receive(message: dict[str, Any]) -> None:
        if message["kind"] == "log" and not message.get("trace"):
            log(message["level"], workspace.redactor.text(message["message"]))

    job = job_for(workspace, deployment, assignment)
    outcome = load_record(executor.run(job, receive, threading.Event()), Outcome)
    if outcome.error is not None:
        raise PuppiError(outcome.error)
    return outcome


def preview(
    workspace: Workspace, deployment: Deployment, key: str, label: str | None, limit: int, log: Log
) -> dict[str, Any]:
    manifest, now = deployment.manifest, dt.datetime.now(dt.UTC)
    asset = manifest.asset(key)
    request = Request(select=(key,), partitions=() if label is None else (label,))
    request.plan(manifest, now)
    with (
        workspace.pinning([key, *asset.deps]),
        Storages(workspace, manifest) as storages,
        open_executor(workspace, deployment) as executor,
    ):
        judge = Judge(manifest, asset, workspace.store.states([key, *asset.deps]))
        units = judge.units(request, now) or [judge.unit(None, request)]
        if (unit := attrs.evolve(units[-1], due=True)).lacking:
            raise PuppiError(
                f"{key} reads {unit.lacking[0]}, which has no data yet. First: `puppi run +{unit.lacking[0]}`."
            )
        blank = blank_assignment(workspace, deployment, asset)
        gone = vanished(workspace, storages, judge)
        assignment = assign(blank, workspace, judge, unit, request, gone)[0]
        if assignment.nothing_new or asset.role == "destination":
            # With no delta waiting there would be nothing to see, so it shows a full build.
            assignment = assign(
                blank,
                workspace,
                judge,
                unit,
                attrs.evolve(request, full_refresh=asset.role != "destination", force=True),
                gone,
            )[0]
        assignment = attrs.evolve(
            assignment,
            purpose="preview",
            preview_rows=min(max(limit, 1), _MAX_PREVIEW_ROWS),
            commit=_PREVIEW_COMMIT,
            may_be_unchanged=False,
        )
        outcome = _carry_out(workspace, deployment, executor, assignment, log)
    checks = [{**dump(check), "partition": output.partition} for output in outcome.outputs for check in output.checks]
    return {
        "asset": key,
        "partition": unit.label,
        "passed": not any(output.blocked for output in outcome.outputs),
        "row_count": sum(output.written for output in outcome.outputs),
        "rows": outcome.preview,
        "checks": workspace.redactor.data(checks),
    }


def load(workspace: Workspace, deployment: Deployment) -> None:
    """Raise unless a worker can load the pipeline, and has all that it imports."""
    asset = AssetSpec(key="the pipeline", role="source", timeout=_PROBE_SECONDS)
    with open_executor(workspace, deployment) as executor:
        assignment = blank_assignment(workspace, deployment, asset, purpose="load")
        declared = {
            found["key"] for found in _carry_out(workspace, deployment, executor, assignment, lambda *_: None).preview
        }
    if lacking := sorted(deployment.manifest.by_key.keys() - declared):
        raise PuppiError(
            f"The pipeline does not declare {lacking[0]!r} when the engine loads it. A bundle holds only code and SQL, "
            "so declare assets without reading other files or variables."
        )


def doctor(workspace: Workspace, deployment: Deployment) -> list[dict[str, Any]]:
    manifest = deployment.manifest
    stored = {asset.storage: asset.role for asset in manifest.assets if asset.storage in connections_of(asset)}
    targets = {asset.connection for asset in manifest.assets if asset.role == "destination"}
    reports = []
    with open_executor(workspace, deployment) as executor:
        for name, spec in manifest.connections.items():
            asset = AssetSpec(
                key=name,
                role=stored.get(name, "source"),
                connection=name,
                storage=name if name in stored else None,
                timeout=_PROBE_SECONDS,
            )
            try:
                connection = workspace.connection(manifest, name)
                if name in targets:
                    connection.expect_writable()
                assignment = blank_assignment(
                    workspace, deployment, asset, purpose="probe", connections={name: connection}
                )
                ok, detail = (
                    True,
                    _carry_out(workspace, deployment, executor, assignment, lambda *_: None).preview[0]["detail"],
                )
            except PuppiError as error:
                ok, detail = False, workspace.redactor.text(str(error))
            reports.append({"connection": name, "type": spec.type, "ok": ok, "detail": detail})
    return reports
