"""The reports that only the console needs: runs in detail, and the history of deployments."""

from __future__ import annotations

import datetime as dt
import functools
import hashlib
from collections import Counter
from collections.abc import Sequence

from puppi.data.json_text import Json
from puppi.data.records import load
from puppi.engine.execution.reports import attempt_report, deployment_id, iso_time, run_report
from puppi.engine.hosting.deployments import find_deployment, manifest_changes
from puppi.engine.hosting.host import Host
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.reruns import repeat_of
from puppi.engine.planning.staleness import Planner
from puppi.engine.reports.code import files_of
from puppi.engine.reports.versions import log_report
from puppi.engine.versions.lookup import find_run
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import Manifest
from puppi.state.statements import Record
from puppi.state.statuses import AttemptStatus, RunStatus

_MAX_SPANS = 2000


class ActivityReports:
    def __init__(self, host: Host, workspace: Workspace) -> None:
        self._host, self._store = host, workspace.store
        self._find = functools.partial(find_deployment, host, workspace)

    def change_token(self) -> str:
        """Return a short hash that is cheap to ask for, and differs once there is something new to see."""
        with self._store.reading() as state:
            return hashlib.sha256(ascii(state.activity.change_markers()).encode()).hexdigest()[:16]

    def recent_work(self, key: str, limit: int) -> list[Json]:
        with self._store.reading() as state:
            return [{**attempt_report(row), "run": str(row["run"])} for row in state.activity.recent_work(key, limit)]

    def runs(
        self, limit: int, before: int | None, status: str | None, cause: str | None, asset: str | None
    ) -> list[Json]:
        """List runs, each with its `request`, and a `tally` of statuses in place of its attempts."""
        with self._store.reading() as state:
            found = state.journal.runs(limit, before, status, cause, asset)
            tallies = state.activity.status_counts([run["id"] for run in found])
            moves = {run["id"]: state.moves.of_run(run["id"]) for run in found if run["request"]["kind"] != RunKind.RUN}
        return [
            run_report(run, (), moves.get(run["id"], ()))
            | {"tally": tallies[run["id"]], "request": load(run["request"], Request)}
            for run in found
        ]

    def run(self, run: str) -> Json:
        """Report a run, with every try as `tries`, its `progress`, and the runs that it is queued `behind`."""
        with self._store.reading() as state:
            found = find_run(state, run)
            tries, moves = state.journal.attempts(found["id"]), state.moves.of_run(found["id"])
            ahead = state.overview.ahead_of(found["id"]) if found["status"] == RunStatus.QUEUED else ()
        report, request = run_report(found, tries, moves), load(found["request"], Request)
        begun = {attempt["asset"] for attempt in report["attempts"]}
        return report | {
            "tries": list(map(attempt_report, tries)),
            "request": request,
            "cancel_requested": found["cancel_requested"],
            "unbegun": [key for key in found["assets"] or () if key not in begun],
            "progress": self._progress(found, request, report["attempts"]) if request.names_partitions else [],
            "behind": [
                {"run": str(each["id"]), "environment": each["name"], "status": each["status"]} for each in ahead
            ],
        }

    def _progress(self, run: Record, request: Request, attempts: Sequence[Json]) -> list[Json]:
        """Count, for each asset of a backfill, the partitions that it names, and how those that have begun stand."""
        manifest, then = (
            self._host.deployment(run["deployment"]).manifest,
            dt.datetime.fromtimestamp(run["started_at"], dt.UTC),
        )
        found = []
        for asset in (manifest.by_key[key] for key in run["assets"] or ()):
            if asset.partitioned and not Planner(manifest, asset, {}).splits:
                labels = set(request.labels_if_suited(asset, then))
                tally = Counter(a["status"] for a in attempts if a["asset"] == asset.key and a["partition"] in labels)
                done = tally.total() - tally[AttemptStatus.RUNNING] - tally[AttemptStatus.CANCELLED]
                unit = asset.partitioning.grain or "partition"
                found.append({"asset": asset.key, "unit": unit, "total": len(labels), "done": done, "tally": tally})
        return [each for each in found if each["total"]]

    def repeat(self, run: str, manifest: Manifest) -> Request:
        """Build the request that does what a plain run did."""
        with self._store.reading() as state:
            found = find_run(state, run)
        if (request := load(found["request"], Request)).kind is not RunKind.RUN:
            raise PuppiError(f"Run {run} is no plain run, so it cannot be planned again.")
        return repeat_of(manifest, request, found["assets"] or ())

    def spans(self, run: str, attempts: Sequence[str]) -> list[Json]:
        with self._store.reading() as state:
            return list(map(log_report, state.activity.spans(int(run), list(map(int, attempts)), _MAX_SPANS)))

    def tail(self, run: str, asset: str | None, levels: Sequence[str], before: int | None, limit: int) -> list[Json]:
        with self._store.reading() as state:
            return list(map(log_report, state.activity.tail(int(run), asset, levels, before, limit)))

    def activations(self) -> list[Json]:
        """List the times that a deployment became active, newest first, each with the one that it replaced."""
        with self._store.reading() as state:
            ids = {row["id"]: deployment_id(row["digest"]) for row in state.settings.deployments()}
            rows = state.settings.activations()
        return [
            {
                "id": ids[row["deployment"]],
                "previous": ids.get(row["previous"]),
                "asked_by": row["asked_by"],
                "time": iso_time(row["time"]),
            }
            for row in rows
        ]

    def changes(self, before: str | None, after: str) -> Json:
        """List the assets that differ between two deployments."""
        old = self._find(before).manifest if before else None
        return manifest_changes(old, self._find(after).manifest)

    def files(self, deployment: str) -> dict[str, str]:
        return files_of(self._find(deployment))
