"""Work for a worker that leaves no record: previewing an asset, and testing connections."""

from __future__ import annotations

import contextlib
import datetime as dt
import threading
from collections.abc import Callable
from typing import Any

import attrs

from puppi.contracts.attempts import Assignment, Outcome
from puppi.contracts.errors import PuppiError
from puppi.contracts.executors import Executor, Job
from puppi.contracts.manifest import AssetSpec
from puppi.contracts.records import dump, load
from puppi.engine.assigning import assign, blank_assignment, bundle_file, connections_of, vanished
from puppi.engine.requests import Request
from puppi.engine.runs import EXECUTOR
from puppi.engine.staleness import Judge
from puppi.engine.workspace import Deployment, Storages, Workspace

_PROBE_SECONDS = 60
# Far past any real commit, so that a previewed delta comes after them all.
_PREVIEW_COMMIT = 2**40
Log = Callable[[str, str], None]


def _executor(workspace: Workspace) -> contextlib.closing[Executor]:
    return contextlib.closing(workspace.plugins.executor(EXECUTOR, str(workspace.bindings.project)))


def _carry_out(workspace: Workspace, executor: Executor, assignment: Assignment, log: Log) -> Outcome:
    def receive(message: dict[str, Any]) -> None:
        if message["kind"] == "log" and not message.get("trace"):
            log(message["level"], workspace.redactor.text(message["message"]))

    job = Job(asset=assignment.asset.key, payload=dump(assignment), timeout=assignment.asset.timeout)
    outcome = load(executor.run(job, receive, threading.Event()), Outcome)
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
        _executor(workspace) as executor,
    ):
        judge = Judge(manifest, asset, workspace.store.states([key, *asset.deps]))
        units = judge.units(request, now) or [judge.unit(None, request)]
        if (unit := attrs.evolve(units[-1], due=True)).lacking:
            raise PuppiError(
                f"{key} reads {unit.lacking[0]}, which has no data yet. First: `puppi run +{unit.lacking[0]}`."
            )
        blank = blank_assignment(workspace, deployment, bundle_file(workspace, deployment), asset)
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
            assignment, purpose="preview", preview_rows=limit, commit=_PREVIEW_COMMIT, may_be_unchanged=False
        )
        outcome = _carry_out(workspace, executor, assignment, log)
    checks = [{**dump(check), "partition": output.partition} for output in outcome.outputs for check in output.checks]
    return {
        "asset": key,
        "partition": unit.label,
        "passed": not any(output.blocked for output in outcome.outputs),
        "row_count": sum(output.written for output in outcome.outputs),
        "rows": outcome.preview,
        "checks": workspace.redactor.data(checks),
    }


def doctor(workspace: Workspace, deployment: Deployment) -> list[dict[str, Any]]:
    manifest, bundle = deployment.manifest, bundle_file(workspace, deployment)
    stored = {asset.storage: asset.role for asset in manifest.assets if asset.storage in connections_of(asset)}
    targets = {asset.connection for asset in manifest.assets if asset.role == "destination"}
    reports = []
    with _executor(workspace) as executor:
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
                    workspace, deployment, bundle, asset, purpose="probe", connections={name: connection}
                )
                ok, detail = True, _carry_out(workspace, executor, assignment, lambda *_: None).preview[0]["detail"]
            except PuppiError as error:
                ok, detail = False, workspace.redactor.text(str(error))
            reports.append({"connection": name, "type": spec.type, "ok": ok, "detail": detail})
    return reports
