"""One environment's state, bindings and asset locks, as every part of the engine uses them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import attrs

from puppi.discovery import Plugins
from puppi.engine.planning.staleness import Planner, States
from puppi.engine.versions.rotation import EngineKeeper, Rotation
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.variables import Variables, expect_declared
from puppi.protocol.redaction import Redactor
from puppi.sdk.bindings import Bindings
from puppi.spi.connector import Connection, Environment
from puppi.spi.executor import Cancelled
from puppi.spi.previews import dataset_tag
from puppi.spi.secrets import kept_by
from puppi.spi.sessions import Storages
from puppi.spi.target import Target, address_of
from puppi.state.records import AssetMetadata, Materialization, scheme_of, slot
from puppi.state.store import DeferredWrites, Store

_LONGEST_PAUSE = 0.5


class NamedLocks(Protocol):
    def acquire(self, name: str) -> bool: ...

    def release(self, name: str) -> None: ...


@attrs.define
class AssetLock:
    """The proof that this thread may change an asset. It lapses when the block that took it ends."""

    key: str
    held: bool = True


@attrs.define(kw_only=True, slots=False, eq=False)
class Workspace:
    """One environment, for the length of one command or one run, which so has the same bindings throughout."""

    environment: Environment
    store: Store
    plugins: Plugins
    # The id of this process, as the owner of runs and pins.
    owner: str
    # Whether it is the environment of a project's bindings file, and not one whose bindings are in the state.
    is_local: bool
    deferred: DeferredWrites
    # If it is a preview: its base, whose bindings and rotated secrets it uses.
    base: Workspace | None = None
    _locks: NamedLocks
    _read_bindings: Callable[[], Bindings]
    # Takes a connection as it is bound, and the name of each field's secret.
    _open_rotation: Callable[[Connection, Mapping[str, str]], Rotation]
    # Masks the secrets of the connections that have been resolved so far.
    redactor: Redactor = attrs.field(factory=lambda: Redactor(()))
    _connections: dict[str, Connection] = attrs.field(init=False, factory=dict, repr=False)
    _rotations: dict[str, Rotation] = attrs.field(init=False, factory=dict, repr=False)
    _guard: threading.Lock = attrs.field(init=False, factory=threading.Lock)

    @property
    def is_preview(self) -> bool:
        return self.environment.base is not None

    def as_base_of(self, environment: Environment, store: Store) -> Workspace:
        """Open a preview of this environment."""
        return attrs.evolve(self, environment=environment, store=store, base=self, read_bindings=lambda: self.bindings)

    @functools.cached_property
    def bindings(self) -> Bindings:
        return self._read_bindings()

    @functools.cached_property
    def overrides(self) -> Mapping[str, Any]:
        """The values that take the place of the project's `vars`: those of `puppi env var`, or else of the bindings."""
        with self.store.reading() as state:
            return {**self.bindings.overrides(), **state.settings.variables()}

    def variables(self, manifest: Manifest) -> Variables:
        return Variables(manifest.vars, dict(self.overrides))

    def check_variables(self, manifest: Manifest) -> None:
        """Raise if an override does not suit its variable, or the bindings name one that is not declared."""
        try:
            for name in self.bindings.vars:
                expect_declared(name, manifest.vars)
        except PuppiError as error:
            raise PuppiError(f'{self.bindings.origin}: "vars": {error}') from None
        self.variables(manifest).check()

    def bound_connections(self, manifest: Manifest) -> set[str]:
        """Name the connections that are both declared and bound, and so can be opened."""
        return manifest.connections.keys() & self.bindings.bindings.keys()

    def open_target(self, manifest: Manifest, asset: AssetSpec) -> contextlib.closing[Target]:
        connection = self.connection(manifest, asset.connection or "")
        address = address_of(asset, self.environment.name)
        return contextlib.closing(self.plugins.target(connection, address, self.environment))

    def connection(self, manifest: Manifest, name: str) -> Connection:
        """Resolve a connection. Its secrets are the newest at the first call, and can be rotated in this process."""
        with self._guard:
            if name not in self._connections:
                if name not in manifest.connections:
                    raise PuppiError(
                        f"The data is on the connection {name!r}, which the config no longer has. Add it back."
                    )
                bound = self.bindings.resolve(name, manifest.connections[name])
                self.redactor.add(bound.secrets.values())
                self._rotations[name] = self._open_rotation(bound, self.bindings.bindings[name].get("secret_refs", {}))
                self._connections[name] = self._with_newest(bound)
            return self._connections[name]

    def fresh_connection(self, manifest: Manifest, name: str) -> Connection:
        """Resolve a connection, with its secrets as they are by now."""
        is_resolved = name in self._connections
        connection = self.connection(manifest, name)
        return self._with_newest(connection) if is_resolved else connection

    def rotation(self, name: str) -> Rotation:
        """Return the means of rotating the secrets of a connection that is in use."""
        return self._rotations[name]

    def newest(self, name: str) -> dict[str, str]:
        """Read the newest secrets of a connection that is in use, and mask them."""
        self.redactor.add((values := self.rotation(name).newest()).values())
        return values

    def _with_newest(self, connection: Connection) -> Connection:
        name = connection.name
        keeper = EngineKeeper(name, self._rotations[name], self.redactor)
        return attrs.evolve(connection, secrets=kept_by(keeper, self.newest(name)))

    def storages(self, manifest: Manifest) -> Storages:
        """Start a set of the engine's own storage sessions. Use it in a `with`."""
        return self.plugins.storages(functools.partial(self.connection, manifest), self.environment)

    def planner(self, manifest: Manifest, asset: AssetSpec, window: Collection[str] | None = None) -> Planner:
        """Read the latests of an asset and of its upstreams. With a `window`, all other partitions are folded."""
        windows = whole_inputs(manifest, [asset])
        if window is not None:
            slots = [slot(scheme_of(asset), label) for label in window]
            windows |= dict.fromkeys([asset.key, *Planner(manifest, asset, {}).aligned], slots)
        return self.planner_over(manifest, asset, self.store.states([asset.key, *asset.deps], windows), window)

    def planner_over(
        self, manifest: Manifest, asset: AssetSpec, states: States, window: Collection[str] | None = None
    ) -> Planner:
        """Make a planner from latests that have been read already."""
        return Planner(manifest, asset, states, window, overrides=self.overrides)

    def place_of(self, name: str) -> str:
        """Hash where a connection that is in use leads."""
        config = self._connections[name].config if name in self._connections else {}
        return hashlib.sha256(ascii(sorted(config.items())).encode()).hexdigest()[:16]

    def history(self, key: str) -> list[Materialization]:
        with self.store.reading() as state:
            return state.versions.history(key)

    def data_prefix(self, key: str, metadata: AssetMetadata | None = None) -> str:
        """Return the text that starts the name of each of an asset's datasets, and of no other's."""
        if metadata is None:
            with self.store.reading() as state:
                metadata = state.versions.metadata(key)
        return self._name_from(metadata.stem or key)

    def _name_from(self, stem: str) -> str:
        tag = dataset_tag(self.environment) if self.environment.base else ""
        slug = re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_")[: 24 - len(tag)]
        return f"{tag}{slug}_{hashlib.sha256(f'{self.environment.id}/{stem}'.encode()).hexdigest()[:12]}_"

    @contextlib.contextmanager
    def lock(
        self, key: str, cancel: threading.Event | None = None, waiting: Callable[[], None] = lambda: None
    ) -> Iterator[AssetLock]:
        """Take an asset's lock, and wait for whoever has it. Past a second, `waiting` is called twice in each."""
        pause, cancel = 0.01, cancel or threading.Event()
        while True:
            with self.try_lock(key) as lock:
                if lock:
                    yield lock
                    return
            if pause == _LONGEST_PAUSE:
                waiting()
            if cancel.wait(pause := min(pause * 1.5, _LONGEST_PAUSE)):
                raise Cancelled("The run was cancelled.")

    @contextlib.contextmanager
    def try_lock(self, key: str) -> Iterator[AssetLock | None]:
        """Take an asset's lock if it is free, or else give None."""
        lock = AssetLock(key) if self._locks.acquire(name := self._name_from(key)) else None
        try:
            yield lock
        finally:
            if lock:
                lock.held = False
                self._locks.release(name)

    @contextlib.contextmanager
    def pin(self, keys: Iterable[str]) -> Iterator[None]:
        """Keep these assets' data from being removed. Pin first, and read their latests after."""
        with self.store.writing() as state:
            number = state.journal.pin(self.owner, sorted(set(keys)))
        try:
            yield
        finally:
            self.deferred.add(lambda state: state.journal.unpin(number))


def whole_inputs(manifest: Manifest, assets: Iterable[AssetSpec]) -> dict[str, Sequence[str]]:
    """Give an empty window to each partitioned upstream that these assets read whole, so that all of it is folded."""
    keys = (key for asset in assets if not asset.partitioned for key in asset.deps)
    return {key: () for key in keys if manifest.by_key[key].partitioned}
