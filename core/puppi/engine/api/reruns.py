"""Completes a request from what the state knows of earlier runs."""

from __future__ import annotations

from puppi.data.records import load
from puppi.engine.execution.reports import run_report
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.reruns import rerun_of
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound
from puppi.project.manifest import Manifest
from puppi.state.statuses import RunStatus


def completed(workspace: Workspace, manifest: Manifest, request: Request) -> Request:
    """Return the request as it is, unless it asks for what `failed` in the last run that has ended."""
    if not request.failed:
        return request
    with workspace.store.reading() as state:
        if (run := state.journal.last_ended(RunKind.RUN)) is None:
            raise NotFound("No run has ended here yet, so none has failed. Start with `puppi run`.")
        attempts = run_report(run, state.journal.attempts(run["id"]))["attempts"]
    return rerun_of(
        manifest,
        request,
        load(run["request"], Request),
        run["assets"] or (),
        {(each["asset"], each["partition"]): each["status"] for each in attempts},
        was_cut_short=run["status"] == RunStatus.CANCELLED or bool(run["error"]),
    )
