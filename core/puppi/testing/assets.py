"""Runs one producer and its checks in this process, on a storage that vanishes afterwards."""

from __future__ import annotations

import contextlib
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import attrs

from puppi.build.code import Code, code_of
from puppi.build.context import ProjectContext
from puppi.build.declarations import Declaration, read_types
from puppi.build.problems import Problems
from puppi.build.project import declared_vars, load_config
from puppi.build.sources import Sources
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.enums import Mode, Role, Types
from puppi.project.manifest import AssetSpec, Partitioning
from puppi.project.modes import strategy_of
from puppi.project.modes.base import Situation
from puppi.project.variables import Variables, expect_declared
from puppi.protocol.assignments import Allocation, Assignment, AttemptTask, Input
from puppi.protocol.redaction import Redactor
from puppi.protocol.results import CheckOutcome, Output
from puppi.runtime.attempt import Attempt
from puppi.runtime.clients import Clients
from puppi.runtime.reporter import Reporter
from puppi.sdk.config import CONFIG_FILE
from puppi.sdk.declarations import Asset, Key, declared_by, key_of
from puppi.spi.connector import Environment
from puppi.spi.queries import all_rows
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage

_STORAGE = "scratch"


@attrs.frozen
class AssetResult:
    """What `run_asset` gives: the rows that the producer made, the checks' verdicts, and the log."""

    # The rows that the asset would hold, as dicts.
    rows: list[dict[str, Any]]
    # The verdict of each of its checks.
    checks: list[CheckOutcome]
    # The messages that the attempt logged, in order.
    logs: list[str]

    @property
    def passed(self) -> bool:
        """Whether a run would publish these rows."""
        return not any(check.blocks for check in self.checks)


def run_asset(
    asset: Key,
    inputs: Mapping[Any, Any] | None = None,
    connections: Mapping[str, Any] | None = None,
    *,
    partition: str | None = None,
    vars: Mapping[str, Any] | None = None,
) -> AssetResult:
    """Run one asset's producer and checks in this process, and raise what the producer raises.

    `asset` is the decorated function or the declaration, and not the key. `inputs` maps each asset that is read to
    anything that `ctx.emit` takes, and `connections` each name to a stand-in for its client. An input that is given as
    its declaration, and not its key, has its schema applied. `partition` is the one to build, which an asset that is
    partitioned by time needs. `vars` overrides some of the project's variables.
    """
    if isinstance(asset, str):
        raise PuppiError(f"run_asset needs the decorated function or the declaration of {asset!r}, and not its key.")
    key_of(asset)
    plugins = Plugins()
    spec, code, defaults = _describe(declared_by(asset)[0], plugins)
    for name in vars or ():
        expect_declared(name, defaults or vars or {})
    variables = Variables(dict(defaults or vars or {}), dict(vars or {}))
    if spec.role is Role.DESTINATION:
        raise PuppiError(f"{spec.key!r} is a destination, and has no producer of yours. Test it with a Project.")
    if spec.partitioned and spec.partitioning.by == "time" and partition is None:
        raise PuppiError(f"{spec.key!r} is partitioned {spec.partitioning}. Give run_asset a `partition`.")
    given = {key_of(key): (key, rows) for key, rows in (inputs or {}).items()}
    if missing := [key for key in spec.deps if key not in given and key != spec.key]:
        reader = f"A check of {spec.key!r}" if missing[0] in spec.check_deps else repr(spec.key)
        raise PuppiError(f"{reader} reads {missing[0]!r}. Add its rows to `inputs`.")
    with contextlib.closing(plugins.scratch_storage()) as storage:
        sandbox = _Sandbox(plugins, storage, connections or {}, spec.types)
        pinned = {name: sandbox.load(*pair) for name, pair in given.items()}
        whole = spec if partition is not None else attrs.evolve(spec, partitioning=Partitioning())
        output = sandbox.attempt(whole, code, inputs=pinned, partition=partition, variables=variables)
        assert output.version.table
        return AssetResult(all_rows(storage, storage.select(output.version.table)), list(output.checks), sandbox.logs)


def _describe(asset: Asset, plugins: Plugins) -> tuple[AssetSpec, Code, dict[str, Any]]:
    folders = [folder for file, _ in asset._origin[:1] for folder in Path(file).resolve().parents]
    sources = Sources(next((folder for folder in folders if (folder / CONFIG_FILE).exists()), Path.cwd()))
    problems, (types, defaults) = Problems(), _settings_of(sources.root)
    spec = Declaration(asset, ProjectContext(sources, plugins, problems, types=types)).spec
    problems.stop_if_any()
    return spec, code_of(asset, sources), defaults


def _settings_of(root: Path) -> tuple[Types | None, dict[str, Any]]:
    """Read the project's `types` and `vars`. A config that needs more than a test has must not fail the test."""
    try:
        config = load_config(root) if (root / CONFIG_FILE).exists() else None
    except PuppiError as error:
        warnings.warn(f"run_asset goes without the project's `types` and `vars`. {error}", stacklevel=4)
        config = None
    if config is None:
        return None, {}
    return None if config.types is None else read_types(config.types), declared_vars(config)


@attrs.frozen
class _BorrowedStorage:
    """A storage that outlasts the attempts which use it."""

    _storage: Storage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    def close(self) -> None:
        pass


@attrs.frozen
class _Sandbox:
    plugins: Plugins
    storage: Storage
    clients: Mapping[str, Any]
    # For an input that is given by its key.
    types: Types | None
    logs: list[str] = attrs.field(factory=list)

    def load(self, key: Key, rows: Any) -> Input:
        declared = None if isinstance(key, str) else _describe(declared_by(key)[0], self.plugins)[0]
        schema, types = (declared.schema, declared.types) if declared else (None, self.types)
        spec = AssetSpec(key=key_of(key), role=Role.SOURCE, mode=Mode.FULL_REFRESH, schema=schema, types=types)
        return Input(role=Role.SOURCE, version=self.attempt(spec, Code(lambda ctx: ctx.emit(rows), None, ())).version)

    def attempt(self, spec: AssetSpec, code: Code, **fields: Any) -> Output:
        name, spec = f"t{uuid.uuid4().hex[:12]}_", attrs.evolve(spec, storage=_STORAGE)
        allocation = Allocation(attempt=1, data_prefix=name, data_name=name, commit=1)
        task = AttemptTask(
            asset=spec, allocation=allocation, plan=strategy_of(spec).plan(Situation(asset=spec)), **fields
        )
        assignment = Assignment(task=task, environment=Environment("test", "test"), project="", bundle="", entry="")
        borrowed, reporter = cast(Storage, _BorrowedStorage(self.storage)), Reporter(self._receive, Redactor(()))
        storages = Storages(lambda name, role: borrowed, lambda name: False)
        return Attempt(assignment, code, self.plugins, reporter, storages, Clients(self._client)).run().outputs[0]

    def _client(self, name: str) -> Any:
        if name not in self.clients:
            raise PuppiError(f"The producer uses the connection {name!r}. Add a stand-in for it to `connections`.")
        return self.clients[name]

    def _receive(self, message: dict[str, Any]) -> None:
        if message["kind"] == "log" and not message.get("trace"):
            self.logs.append(message["message"])
