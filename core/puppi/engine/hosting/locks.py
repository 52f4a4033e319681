"""Locks on assets, and the test of whether another engine's process is alive."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path

from puppi.errors import PuppiError
from puppi.state.store import Store, Transaction

BEAT_SECONDS, LEASE_SECONDS = 2, 10
# Calling flock itself spares filelock's import and bookkeeping. `benchmarks/shortcuts.py` measures the gain.
USE_FLOCK = sys.platform != "win32"


class Locks(ABC):
    """Named locks across the processes that share a state. A lock also keeps out this process's other threads."""

    @abstractmethod
    def acquire(self, name: str) -> bool:
        """Take a lock if it is free, without waiting."""

    @abstractmethod
    def release(self, name: str) -> None: ...

    @abstractmethod
    def dead_owners(self, state: Transaction, owners: Iterable[str], silence: float = LEASE_SECONDS) -> set[str]:
        """Return the processes that have gone: those among `owners`, and any others that the locks know of."""

    @abstractmethod
    def forget(self, state: Transaction, owner: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class FileLocks(Locks):
    """The operating system's file locks. A killed process holds none, so nothing needs clearing by hand."""

    def __init__(self, folder: Path, owner: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._owner = folder, owner
        self._held: dict[str, Callable[[], None]] = {}
        self._alive = self._take(f"owner-{owner}")

    def acquire(self, name: str) -> bool:
        if lock := self._take(name):
            self._held[name] = lock
        return lock is not None

    def release(self, name: str) -> None:
        self._held.pop(name)()

    def dead_owners(self, state: Transaction, owners: Iterable[str], silence: float = LEASE_SECONDS) -> set[str]:
        found = {owner: lock for owner in owners if (lock := self._take(f"owner-{owner}"))}
        for release in found.values():
            release()
        return set(found)

    def forget(self, state: Transaction | None, owner: str) -> None:
        (self._folder / f"owner-{owner}.lock").unlink(missing_ok=True)

    def close(self) -> None:
        if self._alive:
            self._alive()
        self.forget(None, self._owner)

    def _take(self, name: str) -> Callable[[], None] | None:
        """Take a lock if it is free, and return the function that releases it."""
        path = f"{self._folder}/{name}.lock"
        if not USE_FLOCK:
            import filelock

            lock = filelock.FileLock(path, thread_local=False)
            with contextlib.suppress(filelock.Timeout):
                return lock.acquire(blocking=False).lock.release
            return None
        import fcntl

        with contextlib.ExitStack() as stack, contextlib.suppress(BlockingIOError):
            stack.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o644))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Closing is not enough while a worker that is being started still has a copy.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            return stack.pop_all().close
        return None


class LeasedLocks(Locks):
    """Locks that are rows in a shared state. They outlast its restart, and lapse with their owner's heartbeat."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner
        self._held: set[str] = set()
        self._guard, self._closed = threading.Lock(), threading.Event()
        self._beat()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def acquire(self, name: str) -> bool:
        with self._guard:
            if name in self._held:
                return False
            # Before its row is there, so that no beat can remove that.
            self._held.add(name)
        acquired = False
        try:
            with self._store.writing() as state:
                is_ours = state.leases.acquire(name, self._owner)
            acquired = is_ours
        finally:
            with self._guard:
                self._held -= set() if acquired else {name}
        return acquired

    def release(self, name: str) -> None:
        with self._guard:
            self._held.discard(name)
        # If this fails, the next beat releases it.
        with contextlib.suppress(PuppiError), self._store.writing() as state:
            self._release_others(state)

    def dead_owners(self, state: Transaction, owners: Iterable[str], silence: float = LEASE_SECONDS) -> set[str]:
        silences = state.leases.silences()
        return {owner for owner in {*owners, *silences} - {self._owner} if silences.get(owner, silence) >= silence}

    def forget(self, state: Transaction, owner: str) -> None:
        state.leases.forget(owner)

    def close(self) -> None:
        self._closed.set()
        with contextlib.suppress(PuppiError), self._store.writing() as state:
            self.forget(state, self._owner)

    def _beat(self) -> None:
        with self._store.writing() as state:
            if not self._closed.is_set():
                state.leases.beat(self._owner)
                self._release_others(state)

    def _release_others(self, state: Transaction) -> None:
        with self._guard:
            held = set(self._held)
        state.leases.keep_only(self._owner, held)

    def _keep_beating(self) -> None:
        while not self._closed.wait(BEAT_SECONDS):
            with contextlib.suppress(PuppiError):
                self._beat()
