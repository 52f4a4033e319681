"""The entry point of a worker. An executor keeps one `Worker` in each of its processes."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from puppi.build.code import Code, check_functions, code_of
from puppi.build.project import load_pipeline
from puppi.build.sources import Sources
from puppi.build.tracebacks import causes, describe
from puppi.data.records import dump, load, prepare
from puppi.discovery import Plugins
from puppi.errors import PuppiError, StartOver, TransientError
from puppi.project.bundle import unpack
from puppi.project.manifest import AssetSpec
from puppi.project.modes.whole_copy import CopyPlan
from puppi.protocol.assignments import PROTOCOL, Assignment, AttemptTask, ProbeTask, SiblingsTask
from puppi.protocol.redaction import Redactor
from puppi.protocol.results import Outcome
from puppi.runtime.attempt import Attempt
from puppi.runtime.children import passed_to_children
from puppi.runtime.clients import Clients
from puppi.runtime.imports import missing_imports
from puppi.runtime.reporter import Reporter
from puppi.runtime.secrets import SecretRequests
from puppi.runtime.sql_errors import reword
from puppi.sdk.declarations import Asset
from puppi.sdk.registry import Registry
from puppi.spi.generation import ProjectFiles
from puppi.spi.producer import Siblings
from puppi.spi.secrets import Secrets

_TRANSIENT = (TransientError, ConnectionError, TimeoutError)
_MAX_ERROR = 20_000


class Worker:
    """The runner of jobs in one process. An executor keeps one in each process, and gives it one job at a time.

    It loads the project's code for the first job, and again only when a job comes with another bundle.
    """

    def __init__(self) -> None:
        self._plugins = Plugins()
        self._loaded: tuple[str, Sources, Registry] | None = None
        self._by_key: dict[str, Asset] = {}
        self._files = ProjectFiles()
        self._imports = contextlib.ExitStack()
        prepare([Assignment, AttemptTask, CopyPlan], [Outcome])

    def run(self, payload: dict[str, Any], send: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
        """Carry out a `Job.payload`, and return the result as JSON, for `Executor.run` to return.

        `send` is called with each message for the engine, such as a log line, and must deliver it as `Executor.run`
        describes. A fault in the attempt is part of the result, and is not raised.
        """
        if payload.get("protocol") != PROTOCOL:
            error = "The worker has another release of Puppi than the engine. Install the same one for both."
            return dict(dump(Outcome(error=error)))
        assignment = load(payload, Assignment)
        redactor = Redactor(assignment.connections.values())
        patient = isinstance(assignment.task, AttemptTask)
        with contextlib.closing(SecretRequests(send, redactor, patient=patient)) as requests:
            connections = {name: requests.attach(each) for name, each in assignment.connections.items()}
            return dict(dump(self._carry_out(attrs.evolve(assignment, connections=connections), send, redactor)))

    def _carry_out(self, assignment: Assignment, send: Callable[[dict[str, Any]], Any], redactor: Redactor) -> Outcome:
        task, attempt = assignment.task, None
        try:
            if isinstance(task, AttemptTask):
                attempt = self._attempt(assignment, task, reporter := Reporter(send, redactor))
                send({"kind": "started"})
                with reporter.capturing():
                    outcome = attempt.run()
            elif isinstance(task, ProbeTask):
                declared = self._load(assignment)[1]
                send({"kind": "started"})
                outcome = Outcome(detail=redactor.text(self._probe(assignment, task, declared)))
            elif isinstance(task, SiblingsTask):
                declared = self._load(assignment)[1]
                send({"kind": "started"})
                with Reporter(send, redactor).capturing():
                    said = self._call_producer(assignment, task, declared)
                if task.method == "inspect":
                    facts = {
                        key: {str(name): str(text) for name, text in own.items()} for key, own in (said or {}).items()
                    }
                    outcome = Outcome(facts=redactor.data(facts))
                else:
                    outcome = Outcome(detail=redactor.text(str(said or "")))
            else:
                send({"kind": "started"})
                outcome = Outcome(declared=tuple(asset.key for asset in self._load_and_check(assignment).assets))
        except BaseException as error:
            if attempt and self._loaded and isinstance(task, AttemptTask):
                sources = self._loaded[1]
                reword(error, task.asset, self._code(task.asset, sources), sources, self._by_key)
            wrote = bool(attempt and attempt.began_writing)
            outcome = Outcome(
                error=redactor.text(describe(error, Path(assignment.project)))[:_MAX_ERROR],
                transient=_is_transient(error),
                bad_rows=isinstance(error, StartOver) or (wrote and type(error) is PuppiError and not error.__cause__),
                commits=None if wrote else 0,
            )
        return outcome

    def _attempt(self, assignment: Assignment, task: AttemptTask, reporter: Reporter) -> Attempt:
        sources, declared = self._load(assignment)
        code = self._code(task.asset, sources)
        storages = self._plugins.storages(assignment.connections.__getitem__, assignment.environment)
        clients = self._clients(assignment, declared)
        return Attempt(assignment, code, self._plugins, reporter, storages, clients, self._files)

    def _code(self, spec: AssetSpec, sources: Sources) -> Code:
        """Find an asset's code, with a function or None for each check that runs with it."""
        code = Code(None, None, ()) if spec.generated else code_of(self._declared(spec.key), sources)
        if spec.generated or any(check.owner for check in spec.checks) or len(code.checks) != len(spec.checks):
            functions = (
                None if (at := check.position) is None else check_functions(self._declared(check.owner or spec.key))[at]
                for check in spec.checks
            )
            return attrs.evolve(code, checks=tuple(functions))
        return code

    def _declared(self, key: str) -> Asset:
        if (asset := self._by_key.get(key)) is None:
            raise PuppiError(
                f"The pipeline did not declare {key!r} when the worker loaded it. Make it do so every time."
            )
        return asset

    def _load(self, assignment: Assignment) -> tuple[Sources, Registry]:
        # Each time, since the last producer may have moved.
        os.chdir(assignment.project)
        if self._loaded is None or self._loaded[0] != assignment.bundle:
            self._loaded = None
            self._imports.close()
            sources = Sources(Path(assignment.project), unpack(Path(assignment.bundle).read_bytes()))
            self._imports.enter_context(sources.importable(sources.import_folders(assignment.entry)))
            self._loaded = assignment.bundle, sources, load_pipeline(sources, assignment.entry)
            self._imports.enter_context(passed_to_children(assignment.project, assignment.bundle, assignment.entry))
            self._by_key = {asset.key: asset for asset in self._loaded[2].assets}
            self._files = ProjectFiles(sources.files, sources.root)
        return self._loaded[1:]

    def _load_and_check(self, assignment: Assignment) -> Registry:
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

    def _probe(self, assignment: Assignment, task: ProbeTask, declared: Registry) -> str:
        if task.role:
            storage = self._plugins.storage(assignment.connections[task.connection], task.role, assignment.environment)
            with contextlib.closing(storage):
                return storage.probe()
        with contextlib.closing(self._clients(assignment, declared)) as clients:
            check = getattr(clients.get(task.connection), "check", None)
            return str(check() or "answers") if callable(check) else "has a client, which offers no check()"

    def _call_producer(self, assignment: Assignment, task: SiblingsTask, declared: Registry) -> Any:
        method = getattr(self._plugins.producer(task.producer), task.method, None)
        with contextlib.closing(self._clients(assignment, declared)) as clients:
            siblings = Siblings(
                assets=task.assets,
                environment=assignment.environment,
                connection=task.connection,
                client=clients.get(task.connection),
                leaving=task.leaving,
                dry_run=task.dry_run,
            )
            return method and method(siblings)

    def _clients(self, assignment: Assignment, declared: Registry) -> Clients:
        return Clients(functools.partial(self._client, assignment, declared))

    def _client(self, assignment: Assignment, declared: Registry, name: str) -> Any:
        connection = assignment.connections[name]
        connector = declared.connectors.get(connection.type) or self._plugins.connector(connection.type)
        if connector is None:
            raise PuppiError(
                f"Nothing gives a client for {name!r}, of type {connection.type!r}. "
                f"Install puppi-adapter-{connection.type}, or call adapter() in the pipeline."
            )
        client = connector.client(dict(connection.config), Secrets(connection.secrets))
        if (connection.read_only or assignment.environment.base) and hasattr(client, "read_only"):
            client.read_only = True
        return client


def _is_transient(error: BaseException) -> bool:
    """Say whether to try again. The first of Puppi's own errors in the chain decides, since it knows its cause."""
    for link in causes(error):
        if isinstance(link, _TRANSIENT):
            return True
        if isinstance(link, PuppiError) and link.__cause__ is None:
            return False
    return False
