"""The service for looking into an environment: its troubles, its runs in detail, and its deployments' code."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from puppi.contracts.bundles import unpack
from puppi.contracts.records import dump
from puppi.contracts.service import Deployment
from puppi.engine import deployments
from puppi.engine.reading import find_run
from puppi.engine.reports import attempt_report, log_report, run_report
from puppi.engine.workspace import Workspace

Json = dict[str, Any]
_MAX_SPANS = 2000


class Insight:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, workspace.store

    def pulse(self) -> str:
        """Cheap to ask for, and different once there is something new to see."""
        with self._store.reading() as state:
            return hashlib.sha256(ascii(state.activity.pulse()).encode()).hexdigest()[:16]

    def troubles(self, key: str | None = None) -> dict[str, list[Json]]:
        """By asset: its attempts under way, and the failures and quarantines that still stand."""
        found: dict[str, list[Json]] = {}
        with self._store.reading() as state:
            for row in state.activity.troubles(key):
                found.setdefault(row["asset"], []).append({**attempt_report(row), "run": str(row["run"])})
        return found

    def work(self, key: str, limit: int) -> list[Json]:
        with self._store.reading() as state:
            return [{**attempt_report(row), "run": str(row["run"])} for row in state.activity.work(key, limit)]

    def runs(
        self, limit: int, before: int | None, status: str | None, cause: str | None, asset: str | None
    ) -> list[Json]:
        """With a `tally` in place of their attempts."""
        with self._store.reading() as state:
            found = state.journal.runs(limit, before, status, cause, asset)
            tallies = state.activity.tallies([run["id"] for run in found])
        return [run_report(run, ()) | {"tally": tallies[run["id"]]} for run in found]

    def run(self, run: str) -> Json:
        """Its report, with every try as `tries`."""
        with self._store.reading() as state:
            found = find_run(state, run)
            tries = state.journal.attempts(found["id"])
        return run_report(found, tries) | {
            "tries": list(map(attempt_report, tries)),
            "request": found["request"],
            "planned": found["assets"] or [],
            "cancel_requested": found["cancel_requested"],
        }

    def spans(self, run: str, attempts: Sequence[str]) -> list[Json]:
        with self._store.reading() as state:
            return list(map(log_report, state.activity.traces(int(run), list(map(int, attempts)), _MAX_SPANS)))

    def tail(self, run: str, asset: str | None, levels: Sequence[str], before: int | None, limit: int) -> list[Json]:
        with self._store.reading() as state:
            return list(map(log_report, state.activity.tail(int(run), asset, levels, before, limit)))

    def changes(self, before: str | None, after: str) -> Json:
        """The assets that differ between two deployments."""
        old = deployments.find(self._workspace, before).manifest if before else None
        return deployments.changes(old, deployments.find(self._workspace, after).manifest)

    def files(self, deployment: str) -> dict[str, str]:
        return files_of(deployments.find(self._workspace, deployment))


def files_of(deployment: Deployment) -> dict[str, str]:
    return {name: content.decode("utf-8-sig", "replace") for name, content in unpack(deployment.bundle).items()}


def declaration(deployment: Deployment, key: str) -> Json:
    """All that the manifest says of an asset, with the text of the files that it is written in."""
    asset, files = deployment.manifest.asset(key), files_of(deployment)
    names = {place.rpartition(":")[0] for place in (asset.location, *asset.code)}
    return {**dump(asset), "files": {name: files[name] for name in names if name in files}}
