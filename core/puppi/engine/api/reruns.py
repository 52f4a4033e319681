"""Completes a request from what the state knows of earlier runs."""

from __future__ import annotations

import attrs

from puppi.data.records import load
from puppi.engine.execution.reports import run_report
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.reruns import rerun_of
from puppi.engine.versions.lookup import find_run
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError
from puppi.project.manifest import Manifest
from puppi.state.statuses import ACTIVE, RunStatus


def completed(workspace: Workspace, manifest: Manifest, request: Request) -> Request:
    """Return the request as it is, unless it asks for what `failed` in a run that has ended."""
    if not request.failed:
        return request
    with workspace.store.reading() as state:
        run = find_run(state, request.failed_in) if request.failed_in else state.journal.last_ended(RunKind.RUN)
        if run is None:
            raise NotFound("No run has ended here yet, so none has failed. Start with `puppi run`.")
        if run["status"] in ACTIVE or run["request"]["kind"] != RunKind.RUN:
            raise PuppiError(f"Run {run['id']} is not a plain run that has ended, so it cannot be taken up.")
        attempts = run_report(run, state.journal.attempts(run["id"]))["attempts"]
    return rerun_of(
        manifest,
        attrs.evolve(request, failed_in=str(run["id"])),
        load(run["request"], Request),
        run["assets"] or (),
        {(each["asset"], each["partition"]): each["status"] for each in attempts},
        was_cut_short=run["status"] == RunStatus.CANCELLED or bool(run["error"]),
    )
