"""A folder that holds deployments by digest, for attempts to run in."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path

import attrs

from puppi.errors import PuppiError
from puppi.project.bundle import unpack
from puppi.spi.executor import Job


@attrs.frozen
class Site:
    """A folder of unpacked deployments. An executor keeps one on each machine that lacks the engine's disk."""

    # The local folder that holds them. It is created when the first is added.
    folder: Path

    def has(self, digest: str) -> bool:
        """Say whether the deployment with this `Job.digest` is stored here."""
        return self.bundle(digest).exists()

    def add(self, digest: str, bundle: bytes, *, unpacked: bool = True) -> None:
        """Store a job's `bundle` under its `digest`, all or nothing. Unless `unpacked`, only the zip is kept."""
        draft = self.folder / uuid.uuid4().hex
        files = {f"project/{name}": content for name, content in unpack(bundle).items()} if unpacked else {}
        try:
            (draft / "project").mkdir(parents=True)
            for name, content in {**files, "bundle.zip": bundle}.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            draft.rename(self._place(digest))
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            if not self.has(digest):
                raise PuppiError(f"Cannot write the bundle to {self.folder}: {error.strerror}.") from None

    def remove(self, digest: str) -> None:
        """Remove a deployment, if it is here."""
        shutil.rmtree(self._place(digest), ignore_errors=True)

    def project(self, digest: str) -> Path:
        """Return the folder with a deployment's unpacked files, in which its attempts run."""
        return self._place(digest) / "project"

    def bundle(self, digest: str) -> Path:
        """Return the path of a deployment's zip."""
        return self._place(digest) / "bundle.zip"

    def moved_here(self, job: Job, scratch: str) -> Job:
        """Return the job with this machine's paths. `scratch` is an empty folder, which the caller removes later."""
        paths = {"project": str(self.project(job.digest)), "bundle": str(self.bundle(job.digest))}
        environment = {**job.payload["environment"], "scratch": scratch}
        if (task := job.payload["task"]).get("crowd"):
            # The others are spread over the cluster, with at most one to a core.
            task = {**task, "crowd": min(task["crowd"], os.cpu_count() or 1)}
        return attrs.evolve(job, payload={**job.payload, **paths, "environment": environment, "task": task})

    def _place(self, digest: str) -> Path:
        return self.folder / digest[:16]
