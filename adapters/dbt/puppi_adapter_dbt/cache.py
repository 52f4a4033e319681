"""Keeps the plan and dbt's own manifest between commands, so that a project is parsed once for each change."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

import attrs

from puppi import PuppiError
from puppi_adapter_dbt.files import write_project
from puppi_adapter_dbt.plan import Plan, Settings, digest_of

# How many parses are kept, for runs that overlap with edits.
_KEPT = 4


@attrs.frozen
class Cache:
    """The parses of one project, in a folder of their own."""

    folder: Path

    @classmethod
    def of(cls, cache: Path, prefix: str) -> Cache:
        (folder := cache / "dbt" / prefix / _releases()).mkdir(parents=True, exist_ok=True)
        return cls(folder)

    def plan(self, files: Mapping[str, bytes], settings: Settings) -> Plan:
        """Return the plan of these files, and parse them if need be."""
        hashes = {name: hashlib.sha256(content).hexdigest()[:20] for name, content in sorted(files.items())}
        blank = Plan(settings=settings, files=hashes, digest=digest_of(hashes, attrs.asdict(settings)))
        if (kept := self.read_plan(blank.digest)) and kept.holds_here:
            return kept
        plan = self._parse(files, blank)
        self.write(self.folder / f"{plan.digest}.json", plan.to_json())
        self._prune()
        return plan

    def read_plan(self, digest: str) -> Plan | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return Plan.from_json((self.folder / f"{digest}.json").read_bytes())
        return None

    def manifest_file(self, plan: Plan) -> Path:
        return self.folder / f"{plan.id}.msgpack"

    def findings_file(self, plan: Plan) -> Path:
        return self.folder / f"{plan.id}.findings"

    def newest_plan(self) -> Plan | None:
        """Return the last plan that had no errors."""
        with contextlib.suppress(OSError):
            plans = (self.read_plan(path.stem) for path in self._newest_first("json"))
            return next((plan for plan in plans if plan and not plan.errors), None)
        return None

    def note_build(self, plan: Plan) -> None:
        """Record that a build made this plan in this folder, and so will make another if a variable changes."""
        (self.folder / f"{plan.id}.built").touch()

    def has_built(self, plan: Plan) -> bool:
        return (self.folder / f"{plan.id}.built").exists()

    @staticmethod
    def write(path: Path, content: bytes) -> None:
        # Through a rename, since another command may be reading it.
        (draft := path.with_name(f".{uuid.uuid4().hex}")).write_bytes(content)
        draft.replace(path)

    def _parse(self, files: Mapping[str, bytes], blank: Plan) -> Plan:
        """Parse a copy, so that dbt writes nothing in the user's folder, and in another process, for its globals."""
        if sys.version_info >= (3, 14):
            raise PuppiError("dbt-core 1.11 does not run on Python 3.14 or later. Install Puppi under 3.13.")
        with tempfile.TemporaryDirectory(prefix="puppi-dbt-") as scratch:
            write_project(files, Path(scratch, "project"))
            (exchange := Path(scratch, "plan.json")).write_bytes(blank.to_json())
            command = [sys.executable, "-P", "-m", "puppi_adapter_dbt.describe", scratch, os.fspath(self.folder)]
            ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
            if ended.returncode:
                said = (ended.stderr.strip().splitlines() or ["nothing"])[-1]
                raise PuppiError(f"dbt's parser stopped, saying: {said}. Check that `dbt parse` works on the project.")
            return Plan.from_json(exchange.read_bytes())

    def _prune(self) -> None:
        with contextlib.suppress(OSError):
            for suffix in ("json", "msgpack", "findings", "built"):
                for path in self._newest_first(suffix)[_KEPT:]:
                    path.unlink()

    def _newest_first(self, suffix: str) -> list[Path]:
        return sorted(self.folder.glob(f"*.{suffix}"), key=lambda path: -path.stat().st_mtime)


@functools.cache
def _releases() -> str:
    names = ("dbt-core", "dbt-adapters", "dbt-duckdb", "dbt-postgres", "puppi-adapter-dbt")
    try:
        return digest_of(json.dumps([importlib.metadata.version(name) for name in names]))[:8]
    except importlib.metadata.PackageNotFoundError as error:
        raise PuppiError(f"{error.name} is not installed. Install puppi-adapter-dbt with its dependencies.") from None
