"""The one interface to an engine. It takes plain values, and gives JSON."""

from __future__ import annotations

import contextlib
import datetime as dt
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from puppi.contracts.errors import NotFound, PuppiError
from puppi.contracts.events import Event
from puppi.contracts.manifest import AssetSpec, Manifest
from puppi.contracts.records import dump
from puppi.contracts.schedules import next_fire
from puppi.contracts.service import Deployment, Rows
from puppi.engine import deployments, insight, reading, trials, verdicts
from puppi.engine.release import release
from puppi.engine.reports import log_report, materialization_report, moment, run_report
from puppi.engine.requests import Request
from puppi.engine.retention import Collector
from puppi.engine.rollback import Rollback
from puppi.engine.runs import Run, expect_bound
from puppi.engine.staleness import Judge
from puppi.engine.workspace import Workspace
from puppi.state.journal import ACTIVE

Json = dict[str, Any]
MAX_QUEUED = 1000


class Engine:
    """`deployment` is the code that verdicts and runs go by. With None, that is the active one."""

    def __init__(
        self, workspace: Workspace, deployment: Deployment | None, observe: Callable[[Event], None] = lambda event: None
    ) -> None:
        self._workspace, self._given, self._observe = workspace, deployment, observe
        # Set it, from any thread or a signal handler, to stop the run under way.
        self.cancel = threading.Event()

    @property
    def deployment(self) -> Deployment:
        self._given = self._given or deployments.active(self._workspace)
        if self._given is None:
            if self._workspace.is_local:
                raise NotFound("Nothing has run here yet. Start with `puppi run`.")
            raise NotFound(f"Nothing is deployed to {self._workspace.environment.name!r} yet. Use `puppi deploy`.")
        return self._given

    @property
    def _manifest(self) -> Manifest:
        return self.deployment.manifest

    def run(self, request: Request) -> Json:
        return self._new_run(request, request.plan(self._manifest, dt.datetime.now(dt.UTC))).execute()

    def submit(self, request: Request) -> Json:
        """Queue a run, for a server to carry out."""
        workspace, keys = self._workspace, request.plan(self._manifest, dt.datetime.now(dt.UTC))
        expect_bound(workspace, self._manifest, keys)
        with workspace.store.writing() as state:
            if len(state.journal.active_runs()) >= MAX_QUEUED:
                raise PuppiError(f"{MAX_QUEUED} runs are waiting, which is the limit. Let some finish, or cancel them.")
            deployment = self.deployment.number or deployments.make_active(workspace, state, self.deployment)
            return run_report(state.journal.run(state.journal.add_run(deployment, dump(request), keys, None)) or {}, ())

    def deploy(self, deployment: Deployment, *, activate: bool = True) -> Json:
        return deployments.deploy(self._workspace, deployment, activate=activate)

    def deployments(self) -> list[Json]:
        return deployments.listing(self._workspace)

    def activate(self, deployment: str) -> Json:
        return self.deploy(deployments.find(self._workspace, deployment))

    def plan(self, request: Request) -> list[Json]:
        return verdicts.plan(self._workspace, self._manifest, request)

    def preview(self, key: str, partition: str | None, limit: int, log: trials.Log) -> Json:
        return trials.preview(self._workspace, self.deployment, key, partition, limit, log)

    def doctor(self) -> list[Json]:
        return trials.doctor(self._workspace, self.deployment)

    def assets(self, key: str | None = None) -> list[Json]:
        manifest = self._manifest
        chosen = [manifest.asset(key)] if key else list(manifest.by_key.values())
        states = self._workspace.store.states({each for asset in chosen for each in (asset.key, *asset.deps)})
        with self._workspace.store.reading() as state:
            schedules = state.settings.schedules()

        def next_fire_at(asset: AssetSpec) -> str | None:
            if (held := schedules.get(asset.key)) and held["schedule"] == asset.schedule:
                return moment(held["next_at"])
            with contextlib.suppress(PuppiError):
                return (
                    moment(next_fire(asset.schedule, self._workspace.host.clock()).timestamp())
                    if asset.schedule
                    else None
                )
            return None

        return [
            verdicts.asset_report(Judge(manifest, asset, states), detailed=key is not None)
            | {"next_fire_at": next_fire_at(asset)}
            for asset in chosen
        ]

    def declaration(self, key: str) -> Json:
        return insight.declaration(self.deployment, key)

    def is_public(self, key: str) -> bool:
        return key in self._manifest.by_key and self._manifest.by_key[key].visibility == "public"

    def lineage(self, key: str | None = None) -> list[Json]:
        manifest, keys = self._manifest, set(self._manifest.by_key)
        if key is not None:
            start = [manifest.asset(key).key]
            keys = {*manifest.reach(start, downstream=False), *manifest.reach(start, downstream=True)}
        return [
            {
                "key": asset.key,
                "role": asset.role,
                "group": asset.group,
                "deps": list(asset.deps),
                "downstream": manifest.children[asset.key],
            }
            for asset in manifest.by_key.values()
            if asset.key in keys
        ]

    def history(self, key: str, partition: str | None = None) -> list[Json]:
        reading.known_key(self._workspace, self._manifest, key)
        with self._workspace.store.reading() as state:
            found, latests = state.versions.history(key), set(state.versions.latest_ids(key).values())
        return [materialization_report(m, latest=m.id in latests) for m in found if partition in (None, m.label)]

    def show(self, key: str, at: str | None, partition: str | None, limit: int | None) -> AbstractContextManager[Rows]:
        return reading.show(self._workspace, self._manifest, key, at, partition, limit)

    def query(self, sql: str) -> AbstractContextManager[Rows]:
        return reading.query(self._workspace, self._manifest, sql)

    def diff(self, key: str, ids: Sequence[str], partition: str | None, samples: int) -> Json:
        from puppi.engine.diffing import diff

        return diff(self._workspace, self._manifest, key, ids, partition, samples)

    def runs(self, limit: int, before: int | None = None, status: str | None = None) -> list[Json]:
        with self._workspace.store.reading() as state:
            return [
                run_report(run, state.journal.attempts(run["id"])) for run in state.journal.runs(limit, before, status)
            ]

    def status(self, run: str | None = None) -> Json:
        with self._workspace.store.reading() as state:
            found = reading.find_run(state, run)
            return run_report(found, state.journal.attempts(found["id"]))

    def logs(
        self, run: str | None = None, asset: str | None = None, after: int = 0, limit: int | None = None
    ) -> list[Json]:
        with self._workspace.store.reading() as state:
            return [
                log_report(line) for line in state.journal.logs(reading.find_run(state, run)["id"], asset, after, limit)
            ]

    def events(self, run: str | None, after: int, limit: int) -> Json:
        """What a queued run has announced since the cursor `after`. It is `done` once no more will come."""
        with self._workspace.store.reading() as state:
            found = reading.find_run(state, run)
            rows = state.journal.events(found["id"], after, limit)
        done = found["status"] not in ACTIVE and len(rows) < limit
        return {"items": [row["event"] for row in rows], "next": str(rows[-1]["id"] if rows else after), "done": done}

    def request_cancel(self, run: str | None) -> Json:
        with self._workspace.store.writing() as state:
            if (found := reading.find_run(state, run))["status"] not in ACTIVE:
                raise PuppiError(f"Run {found['id']} has ended already, as {found['status']}.")
            if found["status"] == "queued":
                state.journal.finish_run(found["id"], "cancelled")
            state.journal.request_cancel(found["id"])
        return self.status(str(found["id"]))

    def release(self, key: str, materialization: str) -> Json:
        return release(self._workspace, self._manifest, key, materialization, self._new_run)

    def rollback(self, key: str, to: str | None = None, partition: str | None = None, *, dry_run: bool = False) -> Json:
        rollback = Rollback(self._workspace, self.deployment, key, to, partition)
        return rollback.preview() if dry_run else rollback.execute(self._new_run)

    def gc(self, *, dry_run: bool = False) -> Json:
        with self._workspace.store.reading() as state:
            keys = state.versions.keys()
        collector = Collector(self._workspace, self._manifest, thorough=True, dry_run=dry_run)
        collector.collect(keys)
        totals = {
            name: sum(report[name] for report in collector.reports)
            for name in ("versions", "datasets", "pieces", "compacted")
        }
        assets = sorted(collector.reports, key=lambda report: report["asset"])
        return {"dry_run": dry_run, **totals, "runs": collector.expire_runs(), "assets": assets}

    def _new_run(self, request: Request, keys: Sequence[str]) -> Run:
        expect_bound(self._workspace, self._manifest, keys)
        return Run(self._workspace, self.deployment, request, keys, self._observe, self.cancel)
