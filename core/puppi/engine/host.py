"""What all the environments of one engine's process share: the state, the locks and the plugins."""

from __future__ import annotations

import collections
import contextlib
import datetime as dt
import functools
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

import attrs

from puppi.contracts.errors import NotFound, PuppiError
from puppi.contracts.executors import Executor
from puppi.contracts.manifest import Manifest
from puppi.contracts.service import Deployment
from puppi.discovery import Plugins
from puppi.engine.locks import FileLocks, LeasedLocks, Locks
from puppi.engine.sealing import Sealer
from puppi.sdk.bindings import Bindings
from puppi.state.database import Database
from puppi.state.statements import Record
from puppi.state.store import Store, Transaction

STATE_FILE = "state.db"


@attrs.define(kw_only=True)
class Host:
    # Holds locks and temporary files, and the state unless `state` gives its URL.
    home: Path
    # Relative paths in bindings start here.
    folder: Path
    plugins: Plugins
    state: str | None = attrs.field(default=None, repr=False)
    # The environment of the project in `folder`, with its bindings. Any other's are in the state.
    local: tuple[str, Bindings] | None = None
    secret_key: str | None = attrs.field(default=None, repr=False)
    executor: str = "local"
    executor_options: dict[str, str] = attrs.field(factory=dict)
    # One for `folder` that is already warm, which the first run there takes over.
    spare: Executor | None = attrs.field(init=False, default=None)
    clock: Callable[[], dt.datetime] = lambda: dt.datetime.now(dt.UTC)

    owner: str = attrs.field(init=False, factory=lambda: uuid.uuid4().hex)
    database: Database = attrs.field(init=False)
    store: Store = attrs.field(init=False)
    locks: Locks = attrs.field(init=False)
    sealer: Sealer = attrs.field(init=False)
    scratch: Path = attrs.field(init=False)
    deployment: Callable[[int], Deployment] = attrs.field(init=False)
    # Whether attempts run on other machines.
    remote: bool = attrs.field(init=False)
    _owed: collections.deque[Callable[[Transaction], None]] = attrs.field(init=False, factory=collections.deque)

    def __attrs_post_init__(self) -> None:
        with contextlib.closing(
            self.plugins.executor(self.executor, str(self.folder), self.executor_options)
        ) as executor:
            self.remote = executor.remote
        self.scratch = self.home / "tmp" / self.owner
        self.sealer = Sealer(self.secret_key, self.home / "secret.key")
        self.deployment = functools.lru_cache(8)(self._load_deployment)
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            self.database = Database(self.state or self.home / STATE_FILE)
            self.store = Store(self.database)
            if self.database.shared:
                self.locks = LeasedLocks(self.store, self.owner)
            else:
                self.locks = FileLocks(self.database.file.with_name("locks"), self.owner)
            self.scratch.mkdir(parents=True)
        except OSError as error:
            raise PuppiError(
                f"Cannot write to {self.home}: {error.strerror}. Check its disk and permissions."
            ) from None

    def open_executor(self, project: Path) -> Executor:
        if self.spare and project == self.folder:
            spare, self.spare = self.spare, None
            return spare
        return self.plugins.executor(self.executor, str(project), self.executor_options)

    def bury_the_dead(self) -> list[Record]:
        """Close what killed engines left open, and give their runs."""
        folders = {folder.name for folder in self.scratch.parent.iterdir()}
        with self.store.reading() as state:
            dead = self.locks.dead(state, (state.overview.owners() | folders) - {self.owner})
        runs: list[Record] = []
        for owner in dead:
            with self.store.writing() as state:
                if owner not in self.locks.dead(state, [owner]):
                    continue
                runs += state.overview.bury(owner)
                self.locks.forget(state, owner)
            shutil.rmtree(self.scratch.with_name(owner), ignore_errors=True)
        return runs

    def eventually(self, change: Callable[[Transaction], None]) -> None:
        """Make a change now, or if the state is out of reach, at a later `settle`."""
        self._owed.append(change)
        self.settle()

    def settle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                change = self._owed.popleft()
                try:
                    with self.store.writing() as state:
                        change(state)
                except PuppiError:
                    self._owed.append(change)
                    return

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.locks.close()
        self.database.close()

    def _load_deployment(self, number: int) -> Deployment:
        with self.store.reading() as state:
            if (found := state.overview.deployment(number)) is None:
                raise NotFound("That deployment has expired. Deploy it again.")
        deployment = Deployment(Manifest.from_json(found["manifest"]), found["bundle"], number)
        vars(deployment).update(text=found["manifest"], digest=found["digest"])
        return deployment
