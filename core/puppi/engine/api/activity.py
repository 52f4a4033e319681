"""The reports that only the console needs: open problems, runs in detail, and deployments' code."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.engine.api.reports import log_report
from puppi.engine.execution.reports import attempt_report, run_report
from puppi.engine.hosting.deployments import find_deployment, manifest_changes
from puppi.engine.hosting.host import Host
from puppi.engine.versions.lookup import find_run
from puppi.engine.versions.workspace import Workspace
from puppi.project.bundle import unpack
from puppi.project.deployment import Deployment

_MAX_SPANS = 2000


class ActivityReports:
    def __init__(self, host: Host, workspace: Workspace) -> None:
        self._store, self._find = workspace.store, functools.partial(find_deployment, host, workspace)

    def change_token(self) -> str:
        """Return a short hash that is cheap to ask for, and differs once there is something new to see."""
        with self._store.reading() as state:
            return hashlib.sha256(ascii(state.activity.change_markers()).encode()).hexdigest()[:16]

    def open_problems(self, key: str | None = None) -> dict[str, list[Json]]:
        """List, by asset, the attempts under way, and the failures and quarantines that still stand."""
        found: dict[str, list[Json]] = {}
        with self._store.reading() as state:
            for row in state.activity.open_problems(key):
                found.setdefault(row["asset"], []).append({**attempt_report(row), "run": str(row["run"])})
        return found

    def recent_work(self, key: str, limit: int) -> list[Json]:
        with self._store.reading() as state:
            return [{**attempt_report(row), "run": str(row["run"])} for row in state.activity.recent_work(key, limit)]

    def runs(
        self, limit: int, before: int | None, status: str | None, cause: str | None, asset: str | None
    ) -> list[Json]:
        """List runs, each with a `tally` of statuses in place of its attempts."""
        with self._store.reading() as state:
            found = state.journal.runs(limit, before, status, cause, asset)
            tallies = state.activity.status_counts([run["id"] for run in found])
        return [run_report(run, ()) | {"tally": tallies[run["id"]]} for run in found]

    def run(self, run: str) -> Json:
        """Report a run, with every try as `tries`."""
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
            return list(map(log_report, state.activity.spans(int(run), list(map(int, attempts)), _MAX_SPANS)))

    def tail(self, run: str, asset: str | None, levels: Sequence[str], before: int | None, limit: int) -> list[Json]:
        with self._store.reading() as state:
            return list(map(log_report, state.activity.tail(int(run), asset, levels, before, limit)))

    def changes(self, before: str | None, after: str) -> Json:
        """List the assets that differ between two deployments."""
        old = self._find(before).manifest if before else None
        return manifest_changes(old, self._find(after).manifest)

    def files(self, deployment: str) -> dict[str, str]:
        return files_of(self._find(deployment))


def files_of(deployment: Deployment) -> dict[str, str]:
    return {name: content.decode("utf-8-sig", "replace") for name, content in unpack(deployment.bundle).items()}


def declaration(deployment: Deployment, key: str) -> Json:
    """Return all that the manifest says of an asset, with the text of the files that it is written in."""
    asset, files = deployment.manifest.asset(key), files_of(deployment)
    names = {place.rpartition(":")[0] for place in (asset.location, *asset.code)}
    return {**dump(asset), "files": {name: files[name] for name in names if name in files}}
