"""What every part of an engine works with: one environment's state, locks and bindings."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from puppi.contracts.connections import Connection, Environment
from puppi.contracts.errors import NotFound, PuppiError, suggest
from puppi.contracts.executors import Cancelled
from puppi.contracts.manifest import Manifest
from puppi.contracts.redaction import Redactor
from puppi.contracts.service import Deployment
from puppi.contracts.sites import Site
from puppi.contracts.storage import Storage
from puppi.engine.host import Host
from puppi.sdk.bindings import Bindings
from puppi.state.store import Store


def check_environment_name(name: str) -> str:
    if not re.fullmatch(r"(?!pg(_|$))[a-z][a-z0-9_]{0,21}", name):
        raise PuppiError(
            f"{name!r} cannot name an environment, since it starts the names of schemas and folders. "
            "Use up to 22 lower-case letters, digits and '_', starting with a letter."
        )
    return name


class Workspace:
    """It serves one command or one run, which so has the same bindings throughout."""

    def __init__(self, host: Host, environment: str) -> None:
        self.host, self.home, self.plugins, self.owner, self.scratch = (
            host,
            host.home,
            host.plugins,
            host.owner,
            host.scratch,
        )
        self._local = host.local[1] if host.local and host.local[0] == environment else None
        with host.store.reading() as state:
            known = state.overview.environments()
        if environment not in known:
            if not self._local:
                raise NotFound(
                    f"There is no environment {environment!r}. Create it with `puppi env create`, or choose one with "
                    f"--env.{suggest(environment, known)}"
                )
            with host.store.writing() as state:
                known[environment] = state.overview.create_environment(check_environment_name(environment))
        self.environment = Environment(environment, known[environment], str(self.scratch))
        self.store = Store(host.database, self.environment.id)
        self.redactor = Redactor(())
        self._connections: dict[str, Connection] = {}
        self._guard = threading.Lock()

    @property
    def is_local(self) -> bool:
        return self._local is not None

    @functools.cached_property
    def bindings(self) -> Bindings:
        if self._local:
            return self._local
        with self.store.reading() as state:
            stored, sealed = state.settings.environment()["bindings"] or {}, state.settings.secrets()

        def unseal(name: str) -> str:
            return self.host.sealer.unseal(self.environment.id, name, sealed[name]["sealed"])

        return Bindings.stored(self.environment.name, self.host.folder, stored, _Unsealing(list(sealed), unseal))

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

    def lay_out(self, deployment: Deployment) -> tuple[Path, Path]:
        """The folder that its attempts run in, and the file of its bundle."""
        site, digest = Site(self.scratch / ("local" if self.is_local else "")), deployment.digest
        if not site.has(digest):
            site.add(digest, deployment.bundle, unpacked=not self.is_local)
        return self.host.folder if self.is_local else site.project(digest), site.bundle(digest)

    def expect_reachable(self, manifest: Manifest, names: Iterable[str]) -> None:
        """Refuse a connection to a path that workers on other machines may not see."""
        for name in names:
            config = self.connection(manifest, name).config
            paths = [config[field] for field in manifest.connections[name].path_fields if config.get(field)]
            if paths and not self.bindings.bindings[name].get("shared"):
                how = 'add "shared": true to its binding' if self.is_local else "bind it with --shared"
                raise PuppiError(
                    f"Connection {name!r} uses {paths[0]}, and a cluster's workers do not see this machine's disk. "
                    f"Use Postgres or S3. Or, if every worker has that same path mounted, {how}."
                )

    def data_prefix(self, key: str) -> str:
        """Starts the name of each of an asset's datasets, and of no other asset's or environment's."""
        slug = re.sub(r"[^a-z0-9]+", "_", key.lower()).strip("_")[:24]
        return f"{slug}_{hashlib.sha256(f'{self.environment.id}/{key}'.encode()).hexdigest()[:12]}_"

    @contextlib.contextmanager
    def holding(self, key: str, cancel: threading.Event | None = None) -> Iterator[None]:
        """The right to change an asset. It waits for whoever has it."""
        pause, cancel = 0.01, cancel or threading.Event()
        while True:
            with self.holding_if_free(key) as free:
                if free:
                    yield
                    return
            if cancel.wait(pause := min(pause * 1.5, 0.5)):
                raise Cancelled("The run was cancelled.")

    @contextlib.contextmanager
    def holding_if_free(self, key: str) -> Iterator[bool]:
        free = self.host.locks.acquire(name := self.data_prefix(key))
        try:
            yield free
        finally:
            if free:
                self.host.locks.release(name)

    @contextlib.contextmanager
    def pinning(self, keys: Iterable[str]) -> Iterator[None]:
        """Keep these assets' data from being removed. Pin first, and read their latests after."""
        with self.store.writing() as state:
            pin = state.journal.pin(self.owner, sorted(set(keys)))
        try:
            yield
        finally:
            self.host.eventually(lambda state: state.journal.unpin(pin))


@attrs.frozen
class _Unsealing(Mapping[str, str]):
    """Decrypts only the secrets that are asked for."""

    _names: list[str]
    _unseal: Callable[[str], str]

    def __getitem__(self, name: str) -> str:
        return self._unseal(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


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
