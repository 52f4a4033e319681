"""A trial that a server records as a run, so that whoever asked can follow it and cancel it."""

from __future__ import annotations

import contextlib
import functools

import attrs

from puppi.data.json_text import Json
from puppi.engine.actions.base import ActionRun, StartRun
from puppi.engine.execution.probes import preview_asset, trial_request
from puppi.engine.execution.recorder import Recorder
from puppi.engine.execution.siblings import ticking
from puppi.engine.planning.requests import RunKind
from puppi.project.manifest import Manifest
from puppi.state.statuses import RunStatus


def start_trial(manifest: Manifest, key: str, label: str | None, limit: int, start_run: StartRun) -> ActionRun:
    request = attrs.evolve(trial_request(manifest, key, label), kind=RunKind.TRY)
    return start_run(_TrialRun, request, [], limit=limit)


@attrs.define(kw_only=True, eq=False)
class _TrialRun(ActionRun):
    """It records no attempt, since a trial says nothing of how the asset stands."""

    limit: int

    def _act(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> tuple[RunStatus, Json]:
        def log(level: str, text: str) -> None:
            recorder.log(self.key, "", text, level)

        # An erasure waits for this pin, and so finds the rows that the result quotes.
        until_ended.enter_context(self._workspace.pin([self.key, *self.workers.manifest.by_key[self.key].deps]))
        label = next(iter(self.request.partitions), None)
        work = functools.partial(preview_asset, self.workers, self.key, label, self.limit, log, self.cancel)
        report = ticking(work, lambda: self._poll(recorder))
        return RunStatus.SUCCEEDED if report["passed"] else RunStatus.FAILED, report
