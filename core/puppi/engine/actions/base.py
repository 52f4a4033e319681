"""A run that has an answer beside its report, as a rollback, a release and a trial have."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import attrs

from puppi.data.json_text import Json
from puppi.engine.execution.recorder import RESULT, Recorder
from puppi.engine.execution.reports import full_report
from puppi.engine.execution.run import Run
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.versions.lookup import find_run
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError
from puppi.spi.executor import Cancelled
from puppi.state.statuses import ACTIVE, RunStatus

R = TypeVar("R", bound=Run)


class StartRun(Protocol):
    def __call__(self, kind: Callable[..., R], request: Request, keys: Sequence[str], /, **fields: Any) -> R:
        """Record a run that this process owns, and return it, ready to be carried out."""


def stored_result(workspace: Workspace, number: str) -> Json:
    """Return the result of an action whose run was watched, or raise what stopped it."""
    with workspace.store.reading() as state:
        run = full_report(state, find_run(state, number))
        if found := state.journal.last_event(int(run["id"]), RESULT):
            return dict(json.loads(found["event"]["data"]["json"]))
    if run["status"] in ACTIVE:
        raise PuppiError(f"Run {number} has not ended. Follow its events until they are done.")
    is_stopped = run["status"] == RunStatus.CANCELLED or run["error"] or run["kind"] == RunKind.RELEASE
    if is_stopped and run["status"] != RunStatus.SUCCEEDED:
        raise _failure_of(run)
    raise NotFound(f"Run {number} has no result. That of a rollback, a release or a trial is kept for ten minutes.")


def _failure_of(run: Json) -> PuppiError:
    """Make the error of an action whose run has ended with no result, from that run's report."""
    if run["status"] == RunStatus.CANCELLED:
        return Cancelled("The run was cancelled.")
    if run["error"] or not run["attempts"]:
        return PuppiError(run["error"] or f"Run {run['id']} has failed.")
    return PuppiError(f"{run['select'][0]} was not delivered. {run['attempts'][-1]['error']}")


@attrs.define(kw_only=True, eq=False)
class ActionRun(Run):
    """A run that acts on the one asset which its request selects."""

    _result: Json | None = attrs.field(init=False, default=None)

    @property
    def key(self) -> str:
        return self.request.select[0]

    def execute(self) -> Json:
        try:
            return super().execute()
        except Exception:
            # Raising is how an action is refused, and observers have been told that it started.
            with contextlib.suppress(PuppiError):
                self._open_recorder().conclude()
            raise

    def answer(self) -> Json:
        """Carry it out and return its result, or raise what stopped it."""
        report = self.execute()
        if self._result is None:
            raise _failure_of(report)
        return self._result

    def _carry_out(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> RunStatus:
        status, self._result = self._act(recorder, until_ended)
        if self._result is not None:
            recorder.keep_result(self.key, self._result)
        return status

    def _act(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> tuple[RunStatus, Json | None]:
        raise NotImplementedError

    def _take_turns(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> RunStatus:
        return super()._carry_out(recorder, until_ended)
