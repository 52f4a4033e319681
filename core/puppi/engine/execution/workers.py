"""Prepares a deployment's code and jobs for the executor's workers."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import attrs

from puppi.data.records import dump, load
from puppi.engine.execution.secrets import JobSecrets
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.deployment import Deployment
from puppi.project.manifest import Manifest
from puppi.protocol.assignments import Assignment, AttemptTask, Task
from puppi.protocol.results import Outcome
from puppi.spi.connector import Connection
from puppi.spi.executor import Executor, Job
from puppi.spi.site import Site


@attrs.frozen(kw_only=True, eq=False, slots=False)
class Workers:
    """What it takes to send one deployment's tasks to workers, in one environment."""

    workspace: Workspace
    deployment: Deployment
    # This process's folder for temporary files.
    scratch: Path
    # The project's own folder, where a local environment's attempts run.
    folder: Path
    # Whether attempts run on other machines.
    remote: bool
    _make_executor: Callable[[Path], Executor]

    @property
    def manifest(self) -> Manifest:
        return self.deployment.manifest

    def open_executor(self) -> contextlib.closing[Executor]:
        """Open an executor for this deployment alone, so that no two ever share a worker."""
        return contextlib.closing(self._make_executor(self._unpacked[0]))

    def expect_bound(self, keys: Iterable[str]) -> None:
        """Raise unless every connection that these assets need is bound, and within the workers' reach."""
        self._connections(sorted({name for key in keys for name in self.manifest.by_key[key].needed_connections}))

    def job(
        self, task: Task, connections: Iterable[str], *, name: str, timeout: float | None, scratch: Path | None = None
    ) -> Job:
        """Build the job for a task, with the named connections bound. `scratch` is a folder for the job alone."""
        (project, bundle), environment = self._unpacked, self.workspace.environment
        assignment = Assignment(
            task=task,
            environment=attrs.evolve(environment, scratch=str(scratch)) if scratch else environment,
            connections=self._connections(sorted(connections)),
            project=str(project),
            bundle=str(bundle),
            entry=self.manifest.entry,
        )
        deployment = self.deployment
        return Job(
            asset=name, payload=dump(assignment), timeout=timeout, digest=deployment.digest, bundle=deployment.bundle
        )

    def attempt_job(self, task: AttemptTask, scratch: Path | None = None) -> Job:
        """Build the job for an attempt, with the connections of its asset and of its inputs' storages."""
        storages = filter(
            None, (found.version.storage for found in (*task.inputs.values(), *task.whole_inputs.values()))
        )
        names = {*task.asset.needed_connections, *storages}
        for name in set(task.plan.optional_storages) - names:
            with contextlib.suppress(PuppiError):
                names |= self._connections([name]).keys()
        return self.job(task, names, name=task.asset.key, timeout=task.asset.timeout, scratch=scratch)

    def run(
        self, executor: Executor, job: Job, receive: Callable[[dict[str, Any]], None], cancel: threading.Event
    ) -> dict[str, Any]:
        """Run a job. What its worker asks about secrets is answered here, and its other messages go to `receive`."""
        with contextlib.closing(JobSecrets(self.workspace, job, receive, cancel)) as secrets:
            return executor.run(job, secrets.receive, secrets.cancel)

    def run_unrecorded(
        self,
        executor: Executor,
        job: Job,
        log: Callable[[str, str], None] = lambda level, text: None,
        cancel: threading.Event | None = None,
    ) -> Outcome:
        """Run a job that is no recorded attempt, and raise its error if it has one."""

        def receive(message: dict[str, Any]) -> None:
            if message["kind"] == "log" and not message.get("trace"):
                log(message["level"], self.workspace.redactor.text(message["message"]))

        outcome = load(self.run(executor, job, receive, cancel or threading.Event()), Outcome)
        if outcome.error is not None:
            raise PuppiError(outcome.error)
        return outcome

    @functools.cached_property
    def _unpacked(self) -> tuple[Path, Path]:
        """The folder that attempts run in, and the file of the bundle. Each is written on first use."""
        is_local, digest = self.workspace.is_local, self.deployment.digest
        site = Site(self.scratch / ("local" if is_local else ""))
        if not site.has(digest):
            site.add(digest, self.deployment.bundle, unpacked=not is_local)
        return self.folder if is_local else site.project(digest), site.bundle(digest)

    def _connections(self, names: Iterable[str]) -> dict[str, Connection]:
        workspace, found = self.workspace, {}
        for name in names:
            found[name] = connection = workspace.fresh_connection(self.manifest, name)
            fields = self.manifest.connections[name].path_fields if self.remote else ()
            paths = [path for path in map(connection.config.get, fields) if path and "://" not in str(path)]
            if paths and not workspace.bindings.bindings[name].get("shared"):
                how = 'add "shared": true to its binding' if workspace.is_local else "bind it with --shared"
                raise PuppiError(
                    f"Connection {name!r} uses {paths[0]}, and a cluster's workers do not see this machine's disk. "
                    f"Use Postgres or S3. Or, if every worker has that same path mounted, {how}."
                )
        return found
