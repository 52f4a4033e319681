"""Takes assets' locks for a run, and says which run it is waiting for meanwhile."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

import attrs

from puppi.engine.execution.recorder import Recorder
from puppi.engine.versions.workspace import AssetLock, Workspace
from puppi.errors import TransientError


@attrs.define(eq=False)
class Waits:
    _workspace: Workspace
    _recorder: Recorder
    _cancel: threading.Event
    # Called during a wait, so that the run can be cancelled from elsewhere.
    _poll: Callable[[], object]
    # The run that holds each lock which this one is waiting for, or None if that is no run.
    _holders: dict[str, int | None] = attrs.field(init=False, factory=dict)
    _guard: threading.Lock = attrs.field(init=False, factory=threading.Lock)

    @contextlib.contextmanager
    def lock(self, key: str) -> Iterator[AssetLock]:
        with self._workspace.lock(key, self._cancel, lambda: self._note_wait(key)) as lock:
            with self._guard:
                if key in self._holders:
                    del self._holders[key]
                    self._store()
            yield lock

    def _note_wait(self, key: str) -> None:
        with contextlib.suppress(TransientError), self._guard:
            with self._workspace.store.reading() as state:
                holder = state.journal.holder_of(key, self._recorder.run)
            # A run that has just ended leaves no holder, for the moment until its lock is taken.
            if key not in self._holders or holder not in (self._holders[key], None):
                self._holders[key] = holder
                self._store()
                who = f"run {holder}" if holder else "another command"
                self._recorder.log(key, "", f"Waiting for {who}, which is using this asset.", "info")
        self._poll()

    def _store(self) -> None:
        with contextlib.suppress(TransientError), self._workspace.store.writing() as state:
            state.journal.set_waiting(self._recorder.run, self._holders)
