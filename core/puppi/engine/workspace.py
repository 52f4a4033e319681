"""What every part of an engine works with: the state, the locks, the bindings and the plugins."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs
import filelock

from puppi.contracts.connections import Connection, Environment
from puppi.contracts.errors import PuppiError
from puppi.contracts.executors import Cancelled
from puppi.contracts.manifest import Manifest
from puppi.contracts.redaction import Redactor
from puppi.contracts.storage import Storage
from puppi.discovery import Plugins
from puppi.sdk.bindings import Bindings
from puppi.state.store import Store


@attrs.frozen
class Deployment:
    manifest: Manifest
    bundle: bytes


class Workspace:
    """Locks are the operating system's, so a killed process holds none, and nothing needs clearing by hand."""

    def __init__(self, home: Path, environment: str, bindings: Bindings, plugins: Plugins) -> None:
        if (
            not re.fullmatch(r"[a-z][a-z0-9_]{0,21}", environment)
            or environment.startswith("pg_")
            or environment == "pg"
        ):
            raise PuppiError(
                f"{environment!r} cannot name an environment, since it starts the names of schemas and folders. "
                "Use up to 22 lower-case letters, digits and '_', starting with a letter."
            )
        self.home, self.bindings, self.plugins = home, bindings, plugins
        self.owner = uuid.uuid4().hex
        self.redactor = Redactor(())
        self._connections: dict[str, Connection] = {}
        self._guard = threading.Lock()
        self.scratch = home / "tmp" / self.owner
        try:
            (home / "locks").mkdir(parents=True, exist_ok=True)
            self.store = Store(home / "state.db", environment)
            self._alive = self._lock(f"owner-{self.owner}")
            self._alive.acquire()
            self.scratch.mkdir(parents=True)
        except OSError as error:
            raise PuppiError(f"Cannot write to {home}: {error.strerror}. Check its disk and permissions.") from None
        self.environment = Environment(environment, self.store.environment_id, str(self.scratch))
        self.bury_the_dead()

    def connection(self, manifest: Manifest, name: str) -> Connection:
        with self._guard:
            if name not in self._connections:
                if name not in manifest.connections:
                    raise PuppiError(
                        f"The data is on the connection {name!r}, which the config no longer has. Add it back."
                    )
                self._connections[name] = self.bindings.resolve(name, manifest.connections[name])
                self.redactor = Redactor(self._connections.values())
            return self._connections[name]

    def data_prefix(self, key: str) -> str:
        """Starts the name of each of an asset's datasets, and of no other asset's or environment's."""
        slug = re.sub(r"[^a-z0-9]+", "_", key.lower()).strip("_")[:24]
        return f"{slug}_{hashlib.sha256(f'{self.environment.id}/{key}'.encode()).hexdigest()[:12]}_"

    @contextlib.contextmanager
    def holding(self, key: str, cancel: threading.Event | None = None) -> Iterator[None]:
        """The right to change an asset. It waits for whoever has it."""
        lock = self._lock(self.data_prefix(key))
        while not _acquired(lock, 0.1):
            if cancel and cancel.is_set():
                raise Cancelled("The run was cancelled.")
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def holding_if_free(self, key: str) -> Iterator[bool]:
        lock = self._lock(self.data_prefix(key))
        try:
            yield _acquired(lock, 0)
        finally:
            lock.release()

    @contextlib.contextmanager
    def pinning(self, keys: Iterable[str]) -> Iterator[None]:
        """Keep these assets' data from being removed. Pin first, and read their latests after."""
        with self.store.writing() as state:
            pin = state.journal.pin(self.owner, sorted(set(keys)))
        try:
            yield
        finally:
            with contextlib.suppress(PuppiError), self.store.writing() as state:
                state.journal.unpin(pin)

    def bury_the_dead(self) -> None:
        with self.store.reading() as state:
            recorded = state.journal.owners()
        for owner in (recorded | {folder.name for folder in self.scratch.parent.iterdir()}) - {self.owner}:
            if _acquired(lock := self._lock(f"owner-{owner}"), 0):
                with self.store.writing() as state:
                    state.journal.bury(owner)
                self._forget(owner, lock)

    def close(self) -> None:
        self.store.close()
        self._forget(self.owner, self._alive)

    def _forget(self, owner: str, lock: filelock.BaseFileLock) -> None:
        shutil.rmtree(self.scratch.with_name(owner), ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)

    def _lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.home / "locks" / f"{name}.lock", thread_local=False)


def _acquired(lock: filelock.BaseFileLock, timeout: float) -> bool:
    try:
        lock.acquire(timeout=timeout, poll_interval=0.02)
    except filelock.Timeout:
        return False
    return True


class Storages(contextlib.ExitStack):
    """The engine's own sessions on storages, opened on demand, for one thread at a time."""

    def __init__(self, workspace: Workspace, manifest: Manifest) -> None:
        super().__init__()
        self._workspace = workspace
        self._connection = functools.partial(workspace.connection, manifest)
        self._open: dict[str, Storage] = {}

    def get(self, name: str | None, role: str) -> Storage:
        assert name
        if name not in self._open:
            self._open[name] = self._workspace.plugins.storage(
                self._connection(name), role, self._workspace.environment
            )
            self.callback(self._open[name].close)
        return self._open[name]
