"""A server's background work: fires schedules, carries out queued runs, and clears up after dead engines."""

from __future__ import annotations

import datetime as dt
import functools
import logging
import threading
import time
from collections.abc import Callable

from puppi.data.records import load
from puppi.engine.execution.recorder import Recorder
from puppi.engine.execution.run import Run
from puppi.engine.hosting.erasures import finish_erasures
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.scheduler import fire_schedules
from puppi.engine.planning.requests import Request, RunKind
from puppi.errors import PuppiError
from puppi.protocol.events import Event
from puppi.state.statements import Record
from puppi.state.statuses import RunStatus

MAX_RUNS = 4
_POLL_SECONDS = 0.5
_FEED_SECONDS = 600
_log = logging.getLogger("puppi")


def fail_orphaned_runs(host: Host, observe: Callable[[Event], None] = lambda event: None) -> None:
    """Fail the runs of engines that were killed, and tell the observers, so that a kill raises an alert."""
    for run in host.fail_orphaned_runs():
        _announce_end(host, run, observe)


def _announce_end(host: Host, run: Record, observe: Callable[[Event], None]) -> None:
    workspace, manifest = host.workspace(run["name"]), host.deployment(run["deployment"]).manifest
    Recorder(workspace, manifest, run["id"], observe, is_trial=run["request"]["kind"] == RunKind.TRY).conclude()


class Dispatcher:
    """The thread of a server that fires schedules and takes runs from the queue."""

    def __init__(self, host: Host, observe: Callable[[Event], None], *, schedules: bool) -> None:
        self._host, self._observe, self.schedules = host, observe, schedules
        self._runs: dict[threading.Thread, threading.Event] = {}
        self._wake, self._guard = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._fault: str | None = None
        self._expiry: threading.Thread | None = None
        self.draining = False
        self.last_tick: dt.datetime | None = None

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def run_in_background(self, work: Callable[[], None], cancel: threading.Event) -> None:
        """Do some work in a thread, as one of the runs that a drain waits for."""
        thread = threading.Thread(target=work, daemon=True)
        with self._guard:
            thread.start()
            self._runs = {**self._runs, thread: cancel}

    def drain(self, seconds: float, hurry: threading.Event) -> bool:
        """Start nothing more, and wait for any runs under way. Past `seconds`, or on `hurry`, they are cancelled."""
        self.draining, deadline = True, time.monotonic() + seconds
        self.wake()
        self._thread.join()
        while busy := [thread for thread in self._runs if thread.is_alive()]:
            if hurry.is_set() or time.monotonic() > deadline:
                for cancel in self._runs.values():
                    cancel.set()
            busy[0].join(0.1)
        return bool(self._runs)

    def _loop(self) -> None:
        while not self.draining:
            self._wake.clear()
            for step in (
                self._host.deferred.flush,
                lambda: fail_orphaned_runs(self._host, self._observe),
                self._tick,
                self._claim,
            ):
                try:
                    step()
                except Exception as error:
                    # Once, and not twice a second for as long as it lasts.
                    if self._fault != (fault := str(error)):
                        _log.error("%s", fault, exc_info=not isinstance(error, PuppiError))
                    self._fault = fault
            self._wake.wait(_POLL_SECONDS)

    def _tick(self) -> None:
        if (minute := self._host.clock().replace(second=0, microsecond=0)) != self.last_tick:
            if self.schedules:
                fire_schedules(self._host)
            with self._host.store.writing() as state:
                state.overview.trim_feed(time.time() - _FEED_SECONDS)
                has_previews = any(row["base"] for row in state.overview.records().values())
            self.last_tick, self._fault = minute, None
            if has_previews and not (self._expiry and self._expiry.is_alive()):
                from puppi.engine.hosting.previews import expire_previews

                # In a thread, since a storage that is out of reach must not hold up the schedules.
                self._expiry = threading.Thread(target=expire_previews, args=[self._host], daemon=True)
                self._expiry.start()

    def _claim(self) -> None:
        with self._guard:
            self._runs = {thread: cancel for thread, cancel in self._runs.items() if thread.is_alive()}
        while len(self._runs) < MAX_RUNS and not self.draining:
            with self._host.store.reading() as state:
                if not state.overview.next_queued():
                    return
            with self._host.store.writing() as state:
                run = state.overview.claim(self._host.owner)
            if run:
                cancel = threading.Event()
                self.run_in_background(functools.partial(self._carry_out, run, cancel), cancel)

    def _carry_out(self, run: Record, cancel: threading.Event) -> None:
        host = self._host
        try:
            workspace, deployment = host.workspace(run["name"]), host.deployment(run["deployment"])
            workers = host.workers(workspace, deployment)
            finish_erasures(host, workers, cancel)
            Run(
                workers=workers,
                number=run["id"],
                request=load(run["request"], Request),
                keys=run["assets"],
                observe=self._observe,
                cancel=cancel,
                watched=True,
            ).execute()
        except Exception as error:
            fault = str(error) if isinstance(error, PuppiError) else f"Puppi failed with {type(error).__name__}."
            _log.error("Run %s failed: %s", run["id"], fault)
            host.deferred.add(lambda state: state.journal.finish_run(run["id"], RunStatus.FAILED, fault))
            try:
                _announce_end(host, run, self._observe)
            except PuppiError as error:
                _log.error("The end of run %s could not be announced: %s", run["id"], error)
        finally:
            self.wake()
