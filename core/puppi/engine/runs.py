"""A run, from its record to its report."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from puppi.contracts.errors import PuppiError, TransientError
from puppi.contracts.events import Event
from puppi.contracts.manifest import Manifest
from puppi.contracts.records import dump
from puppi.contracts.service import Deployment
from puppi.engine.agenda import Agenda, TakeTurn
from puppi.engine.assigning import connections_of
from puppi.engine.building import Running
from puppi.engine.deployments import make_active
from puppi.engine.publishing import Publisher
from puppi.engine.recording import BROKEN, Ending, Recorder
from puppi.engine.requests import MAX_JOBS, Request
from puppi.engine.retention import tidy_after_run
from puppi.engine.trials import open_executor
from puppi.engine.workspace import Storages, Workspace

_WROTE = ("materialized", "quarantined")


def expect_bound(workspace: Workspace, manifest: Manifest, keys: Sequence[str]) -> None:
    for name in sorted({name for key in keys for name in connections_of(manifest.by_key[key])}):
        workspace.connection(manifest, name)
        if workspace.host.remote:
            workspace.expect_reachable(manifest, [name])


class Run:
    """`number` is given for one that was queued."""

    def __init__(
        self,
        workspace: Workspace,
        deployment: Deployment,
        request: Request,
        keys: Sequence[str],
        observe: Callable[[Event], None],
        cancel: threading.Event,
        number: int = 0,
    ) -> None:
        self._workspace, self._deployment, self._request, self._keys = workspace, deployment, request, keys
        self._manifest, self._observe = deployment.manifest, observe
        self.cancel, self.number = cancel, number
        self.endings: dict[str, list[Ending]] = {}

    def execute(self, take_turn: TakeTurn | None = None) -> dict[str, Any]:
        """Run to the end, or until `cancel` is set, and give the run's report."""
        reads = [key for planned in self._keys for key in (planned, *self._manifest.by_key[planned].deps)]
        with self._recorded() as running:
            with self._workspace.pinning(reads):
                self._repair_names()
                Agenda(running, self._keys, self.endings, take_turn).work_through(lambda: self._tick(running))
            wrote = [key for key, endings in self.endings.items() if any(map(_may_supersede, endings))]
            if not self.cancel.is_set():
                for warning in tidy_after_run(self._workspace, self._manifest, wrote):
                    running.recorder.log(None, "", warning, "warn")
        return running.recorder.conclude()

    @contextlib.contextmanager
    def _recorded(self) -> Iterator[Running]:
        workspace, queued = self._workspace, bool(self.number)
        # Its own workers, so that no two deployments ever share one.
        with open_executor(workspace, self._deployment) as executor:
            if not queued:
                with workspace.store.writing() as state:
                    deployment = self._deployment.number or make_active(workspace, state, self._deployment)
                    self.number = state.journal.add_run(deployment, dump(self._request), self._keys, workspace.owner)
            recorder = Recorder(workspace, self._manifest, self.number, self._observe, feeds=queued)
            status, error = "failed", None
            try:
                recorder.announce("run_started", assets=list(self._keys))
                jobs = min(self._request.jobs or executor.slots() or min(max(os.cpu_count() or 1, 2), 8), MAX_JOBS)
                yield Running(
                    workspace=workspace,
                    deployment=self._deployment,
                    request=self._request,
                    recorder=recorder,
                    executor=executor,
                    cancel=self.cancel,
                    jobs=jobs,
                    slots=threading.Semaphore(jobs),
                )
                broken = any(ending.status in BROKEN for endings in self.endings.values() for ending in endings)
                status = "cancelled" if self.cancel.is_set() else "failed" if broken else "succeeded"
            except Exception as fault:
                error = workspace.redactor.text(str(fault))
                raise
            finally:
                with contextlib.suppress(PuppiError):
                    recorder.flush()
                workspace.host.eventually(lambda state: state.journal.finish_run(self.number, status, error))

    def _tick(self, running: Running) -> None:
        # A restart of a shared state is no reason to stop what the workers are doing.
        with contextlib.suppress(TransientError):
            running.recorder.flush()
            with self._workspace.store.reading() as state:
                if state.journal.standing(self.number) != ("running", False):
                    self.cancel.set()

    def _repair_names(self) -> None:
        with self._workspace.store.reading() as state:
            pending = state.versions.pending_names()
        for key in pending:
            with self._workspace.holding_if_free(key) as free, Storages(self._workspace, self._manifest) as storages:
                found = self._workspace.store.states([key])[key]
                if free and found.newest:
                    with contextlib.suppress(PuppiError):
                        Publisher(self._workspace, storages, found, found.newest.content.role).repair_name()


def _may_supersede(ending: Ending) -> bool:
    """Whether there may be old data to remove. An asset's first version makes none."""
    first = ending.status == "materialized" and not ending.partition and "never_materialized" in ending.reasons
    return ending.status in _WROTE and not first
