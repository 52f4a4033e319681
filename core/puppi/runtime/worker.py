"""Runs attempts. An executor keeps one `Worker` in each of its processes."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from puppi.build.declarations import code_of
from puppi.build.project import load_pipeline
from puppi.build.sources import Sources
from puppi.build.tracebacks import causes, describe
from puppi.contracts.attempts import PROTOCOL, Assignment, Outcome
from puppi.contracts.bundles import unpack
from puppi.contracts.errors import PuppiError, TransientError
from puppi.contracts.records import dump, load, prepare
from puppi.contracts.redaction import Redactor
from puppi.contracts.storage import Storage
from puppi.discovery import Plugins
from puppi.runtime.attempt import Attempt
from puppi.runtime.context import Clients
from puppi.runtime.imports import missing_imports
from puppi.runtime.reporting import Reporter
from puppi.sdk.assets import Asset
from puppi.sdk.registry import Registry

_TRANSIENT = (TransientError, ConnectionError, TimeoutError)
_MAX_ERROR = 20_000


class Worker:
    """Loads a bundle once, and runs one attempt at a time."""

    def __init__(self) -> None:
        self._plugins = Plugins()
        self._loaded: tuple[str, Sources, Registry] | None = None
        self._by_key: dict[str, Asset] = {}
        self._imports = contextlib.ExitStack()
        prepare(Assignment, Outcome)

    def run(self, payload: dict[str, Any], send: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
        """Carry out a `Job.payload`. A fault in the attempt is part of the result, and is not raised."""
        if payload.get("protocol") != PROTOCOL:
            error = "The worker has another release of Puppi than the engine. Install the same one for both."
            return dict(dump(Outcome(error=error)))
        assignment = load(payload, Assignment)
        redactor = Redactor(assignment.connections.values())
        reporter = Reporter(send, redactor)
        attempt = None
        try:
            if assignment.purpose == "load":
                send({"kind": "started"})
                return dict(dump(Outcome(preview=[{"key": asset.key} for asset in self._admit(assignment).assets])))
            sources, declared = self._load(assignment)
            if assignment.purpose == "probe":
                send({"kind": "started"})
                return dict(dump(Outcome(preview=[{"detail": redactor.text(self._probe(assignment, declared))}])))
            asset = self._by_key.get(assignment.asset.key)
            if asset is None:
                raise PuppiError(
                    "The pipeline did not declare this asset when the worker loaded it. Make it do so every time."
                )
            attempt = Attempt(
                assignment,
                code_of(asset, sources),
                self._plugins,
                reporter,
                lambda name: self._storage(assignment, name),
                lambda name: self._client(assignment, declared, name),
            )
            send({"kind": "started"})
            with reporter.capturing():
                outcome = attempt.run()
        except BaseException as error:
            outcome = Outcome(
                error=redactor.text(describe(error, Path(assignment.project)))[:_MAX_ERROR],
                transient=_is_transient(error),
                bad_rows=bool(attempt and attempt.wrote and type(error) is PuppiError and not error.__cause__),
                commits=None if attempt and attempt.wrote else 0,
            )
        return dict(dump(outcome))

    def _load(self, assignment: Assignment) -> tuple[Sources, Registry]:
        # Each time, since the last producer may have moved.
        os.chdir(assignment.project)
        if self._loaded is None or self._loaded[0] != assignment.bundle:
            self._loaded = None
            self._imports.close()
            sources = Sources(Path(assignment.project), unpack(Path(assignment.bundle).read_bytes()))
            self._imports.enter_context(sources.importable(sources.import_folders(assignment.entry)))
            self._loaded = assignment.bundle, sources, load_pipeline(sources, assignment.entry)
            self._by_key = {asset.key: asset for asset in self._loaded[2].assets}
        return self._loaded[1:]

    def _admit(self, assignment: Assignment) -> Registry:
        remedy = (
            f"The executor's Python is {sys.executable}. Install what it lacks, or set PUPPI_EXECUTOR on the engine."
        )
        try:
            sources, declared = self._load(assignment)
        except PuppiError as error:
            raise PuppiError(f"{error}\n{remedy}" if "ModuleNotFoundError" in str(error) else str(error)) from None
        if missing := missing_imports(sources, assignment.entry):
            raise PuppiError(f"The pipeline imports {', '.join(missing)}, which cannot be found. {remedy}")
        return declared

    def _probe(self, assignment: Assignment, declared: Registry) -> str:
        name = assignment.asset.connection or ""
        if assignment.asset.storage:
            with contextlib.closing(self._storage(assignment, name)) as storage:
                return storage.probe()
        with contextlib.closing(Clients(lambda name: self._client(assignment, declared, name))) as clients:
            check = getattr(clients.get(name), "check", None)
            return str(check() or "answers") if callable(check) else "has a client, which offers no check()"

    def _storage(self, assignment: Assignment, name: str) -> Storage:
        roles = [found.role for found in assignment.inputs.values() if found.version.storage == name]
        role = roles[0] if roles and name != assignment.asset.storage else assignment.asset.role
        return self._plugins.storage(assignment.connections[name], role, assignment.environment)

    def _client(self, assignment: Assignment, declared: Registry, name: str) -> Any:
        connection = assignment.connections[name]
        connector = declared.connectors.get(connection.type) or self._plugins.connector(connection.type)
        if connector is None:
            raise PuppiError(
                f"Nothing gives a client for {name!r}, of type {connection.type!r}. "
                f"Install puppi-adapter-{connection.type}, or call adapter() in the pipeline."
            )
        client = connector.client(dict(connection.config), dict(connection.secrets))
        if connection.read_only and hasattr(client, "read_only"):
            client.read_only = True
        return client


def _is_transient(error: BaseException) -> bool:
    """The first of Puppi's own errors in the chain decides, since it was raised with that in mind."""
    for link in causes(error):
        if isinstance(link, _TRANSIENT):
            return True
        if isinstance(link, PuppiError) and link.__cause__ is None:
            return False
    return False
