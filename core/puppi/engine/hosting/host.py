"""What all the environments of one engine's process share: the state, the locks and the plugins."""

from __future__ import annotations

import contextlib
import datetime as dt
import errno
import functools
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

import attrs

from puppi.discovery import Plugins
from puppi.engine.execution.workers import Workers
from puppi.engine.hosting.locks import FileLocks, LeasedLocks, Locks
from puppi.engine.hosting.reserve import Reserve
from puppi.engine.hosting.rotations import StoredRotation
from puppi.engine.hosting.secrets import SecretCipher, StoredSecrets, change_key
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError, suggest
from puppi.project.deployment import Deployment
from puppi.project.manifest import Manifest
from puppi.protocol.redaction import Redactor
from puppi.sdk.bindings import Bindings
from puppi.spi.connector import Environment
from puppi.spi.executor import Executor
from puppi.state.database import Database
from puppi.state.preview_store import PreviewStore
from puppi.state.statements import Record
from puppi.state.store import DeferredWrites, Store

STATE_FILE = "state.db"


def check_name(name: str) -> None:
    """Raise unless this can be the name of an environment."""
    if not re.fullmatch(r"(?!pg(_|$))[a-z][a-z0-9_]{0,21}", name):
        raise PuppiError(
            f"{name!r} cannot name an environment, since it starts the names of schemas and folders. "
            "Use up to 22 lower-case letters, digits and '_', starting with a letter."
        )


@attrs.define(kw_only=True)
class Host:
    """The state, locks, plugins and executor settings of one engine's process."""

    # Holds locks and temporary files, and the state unless `state` gives its URL.
    home: Path
    # Relative paths in bindings start here.
    folder: Path
    plugins: Plugins
    state: str | None = attrs.field(default=None, repr=False)
    # The environment of the project in `folder`, with its bindings. Any other's are in the state.
    local: tuple[str, Bindings] | None = None
    secret_key: str | None = attrs.field(default=None, repr=False)
    # What is still encrypted with this is encrypted again with the key, as the state is opened.
    old_secret_key: str | None = attrs.field(default=None, repr=False)
    executor: str = "local"
    executor_options: dict[str, str] = attrs.field(factory=dict)
    # One for `folder` that is already warm, which the first run there takes over.
    spare: Executor | None = attrs.field(init=False, default=None)
    clock: Callable[[], dt.datetime] = lambda: dt.datetime.now(dt.UTC)
    # Whether it is opened for gc, and so has to start on a full disk.
    makes_room: bool = False

    owner: str = attrs.field(init=False, factory=lambda: uuid.uuid4().hex)
    database: Database = attrs.field(init=False)
    store: Store = attrs.field(init=False)
    locks: Locks = attrs.field(init=False)
    cipher: SecretCipher = attrs.field(init=False)
    scratch: Path = attrs.field(init=False)
    reserve: Reserve = attrs.field(init=False)
    deployment: Callable[[int], Deployment] = attrs.field(init=False)
    # Whether attempts run on other machines.
    remote: bool = attrs.field(init=False)
    deferred: DeferredWrites = attrs.field(init=False)
    _redactor: Redactor = attrs.field(init=False, factory=lambda: Redactor(()))

    def __attrs_post_init__(self) -> None:
        with contextlib.closing(
            self.plugins.executor(self.executor, str(self.folder), self.executor_options)
        ) as executor:
            self.remote = executor.remote
        self.scratch = self.home / "tmp" / self.owner
        self.cipher = SecretCipher(self.secret_key, self.home / "secret.key")
        self.deployment = functools.lru_cache(8)(self._load_deployment)
        self.reserve = Reserve(self.home / "reserve")
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            (self.reserve.release if self.makes_room else self.reserve.set_aside)()
            self.database = Database(self.state or self.home / STATE_FILE)
            self.store = Store(self.database)
            self.deferred = DeferredWrites(self.store)
            if self.database.shared:
                self.locks = LeasedLocks(self.store, self.owner)
            else:
                self.locks = FileLocks(self.database.file.with_name("locks"), self.owner)
            with contextlib.suppress(*[OSError] * self.makes_room):
                self.scratch.mkdir(parents=True)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "Free some space on its disk, as `puppi gc` does." if full else "Check its disk and permissions."
            raise PuppiError(f"Cannot write to {self.home}: {error.strerror}. {remedy}") from None
        if self.old_secret_key:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.close)
                change_key(self.store, SecretCipher(self.old_secret_key, self.cipher.file), self.cipher)
                on_failure.pop_all()

    def workspace(self, name: str) -> Workspace:
        """Open an environment. The project's own is created on first use."""
        with self.store.reading() as state:
            known = state.overview.records()
        if name not in known:
            if not (self.local and self.local[0] == name):
                raise NotFound(
                    f"There is no environment {name!r}. Create it with `puppi env create`, or choose one with "
                    f"--env.{suggest(name, known)}"
                )
            return self._open(name, self.create_environment(name), name)
        if (found := known[name])["base"] is None:
            return self._open(name, found["id"], name)
        base = self._open(next(key for key, row in known.items() if row["id"] == found["base"]), found["base"], name)
        environment = Environment(name, found["id"], str(self.scratch), base.environment)
        return base.as_base_of(environment, PreviewStore(self.database, found["id"], found["base"]))

    def _open(self, name: str, number: str, asked_for: str) -> Workspace:
        """Open an ordinary environment. It has the project's bindings if it has, or the preview `asked_for` has."""
        local = self.local[1] if self.local and self.local[0] in (name, asked_for) else None
        environment, store = Environment(name, number, str(self.scratch)), Store(self.database, number)
        return Workspace(
            environment=environment,
            store=store,
            plugins=self.plugins,
            owner=self.owner,
            is_local=local is not None,
            deferred=self.deferred,
            redactor=self._redactor if local else Redactor(()),
            locks=self.locks,
            read_bindings=lambda: local or self._stored_bindings(environment, store),
            open_rotation=lambda bound, refs: StoredRotation(
                bound, refs, environment.id, store, self.deferred, self.cipher, self.locks
            ),
        )

    def redact(self, text: str) -> str:
        """Mask the secrets that the workspaces of the project's own environments have resolved."""
        return self._redactor.text(text)

    def create_environment(self, name: str) -> str:
        """Create an environment unless it exists, and return its id."""
        check_name(name)
        with self.store.writing() as state:
            return state.overview.create_environment(name)

    def workers(self, workspace: Workspace, deployment: Deployment) -> Workers:
        return Workers(
            workspace=workspace,
            deployment=deployment,
            scratch=self.scratch,
            folder=self.folder,
            remote=self.remote,
            make_executor=self._make_executor,
        )

    def _stored_bindings(self, environment: Environment, store: Store) -> Bindings:
        with store.reading() as state:
            stored, rows = state.settings.environment()["bindings"] or {}, state.settings.secrets()
        secrets = StoredSecrets(self.cipher, environment.id, {name: row["sealed"] for name, row in rows.items()})
        return Bindings.stored(environment.name, self.folder, stored, secrets)

    def _make_executor(self, project: Path) -> Executor:
        if self.spare and project == self.folder:
            spare, self.spare = self.spare, None
            return spare
        return self.plugins.executor(self.executor, str(project), self.executor_options)

    def dead_owners(self) -> set[str]:
        """List the engines that have gone for good, and left a run, a pin or temporary files behind."""
        return set() if self.database.shared else self._silent_owners()

    def _silent_owners(self) -> set[str]:
        folders = {folder.name for folder in self.scratch.parent.glob("*")}
        with self.store.reading() as state:
            return self.locks.dead_owners(state, (state.overview.owners() | folders) - {self.owner})

    def fail_orphaned_runs(self) -> list[Record]:
        """Fail and return the runs of engines that were killed, and remove their locks and temporary files."""
        dead = self._silent_owners()
        # Their files first, which may be what fills the disk. On a shared state, one may yet turn out to be alive.
        for owner in () if self.database.shared else dead:
            shutil.rmtree(self.scratch.with_name(owner), ignore_errors=True)
        runs: list[Record] = []
        for owner in dead:
            with self.store.writing() as state:
                if owner not in self.locks.dead_owners(state, [owner]):
                    continue
                runs += state.overview.fail_runs_of(owner)
                self.locks.forget(state, owner)
            shutil.rmtree(self.scratch.with_name(owner), ignore_errors=True)
        return runs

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
