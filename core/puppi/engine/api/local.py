"""The engine in this process. A server's routes call it too. What a plain run does not need is imported late."""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.engine.api.plan import asset_report, plan_report
from puppi.engine.api.protocol import ArrowStream, Engine, RowStream
from puppi.engine.api.reports import log_report, materialization_report
from puppi.engine.api.reruns import completed
from puppi.engine.execution.probes import preview_asset, probe_connections
from puppi.engine.execution.reports import iso_time, run_report
from puppi.engine.execution.run import Run
from puppi.engine.execution.workers import Workers
from puppi.engine.hosting.deployments import active_deployment, deploy, find_deployment, list_deployments, make_active
from puppi.engine.hosting.erasures import eraser_of, finish_erasures
from puppi.engine.hosting.host import Host
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.versions.lookup import find_run, known_key
from puppi.engine.versions.renames import expect_no_misspelling, expect_renamed, states_once_renamed
from puppi.engine.versions.retention import GarbageCollector
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError
from puppi.project.deployment import Deployment
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.schedules import next_fire
from puppi.protocol.events import Event
from puppi.state.statuses import ACTIVE, RunStatus
from puppi.state.store import Transaction

MAX_QUEUED = 1000


class LocalEngine(Engine):
    """An engine that goes by the code of `deployment`, or with None by the environment's active one."""

    def __init__(
        self,
        host: Host,
        workspace: Workspace,
        deployment: Deployment | None,
        observe: Callable[[Event], None] = lambda event: None,
    ) -> None:
        self._host, self._workspace, self._given, self._observe = host, workspace, deployment, observe
        self.cancel = threading.Event()

    @property
    def deployment(self) -> Deployment:
        self._given = self._given or active_deployment(self._host, self._workspace)
        if self._given is None:
            if self._workspace.is_local:
                raise NotFound("Nothing has run here yet. Start with `puppi run`.")
            raise NotFound(f"Nothing is deployed to {self._workspace.environment.name!r} yet. Use `puppi deploy`.")
        return self._given

    @property
    def _manifest(self) -> Manifest:
        return self.deployment.manifest

    @property
    def _workers(self) -> Workers:
        return self._host.workers(self._workspace, self.deployment)

    def run(self, request: Request) -> Json:
        request, keys = self._select(request)
        finish_erasures(self._host, self._workers, self.cancel)
        report = self._start_run(request, keys).execute()
        self._expire_previews()
        return report

    def submit(self, request: Request) -> Json:
        request, keys = self._select(request)
        self._workers.expect_bound(keys)
        with self._workspace.store.writing() as state:
            if len(state.journal.active_runs()) >= MAX_QUEUED:
                raise PuppiError(f"{MAX_QUEUED} runs are waiting, which is the limit. Let some finish, or cancel them.")
            return run_report(state.journal.run(self._add_run(state, request, keys, None)) or {}, ())

    def deploy(self, deployment: Deployment, *, activate: bool = True) -> Json:
        return deploy(self._host, self._workspace, deployment, activate=activate)

    def deployments(self) -> list[Json]:
        return list_deployments(self._workspace)

    def activate(self, deployment: str) -> Json:
        return self.deploy(find_deployment(self._host, self._workspace, deployment))

    def plan(self, request: Request) -> list[Json]:
        return plan_report(self._workspace, self._manifest, *self._select(request))

    def preview(self, key: str, partition: str | None, limit: int, log: Callable[[str, str], None]) -> Json:
        self._workspace.check_variables(self._manifest)
        return preview_asset(self._workers, key, partition, limit, log)

    def doctor(self) -> list[Json]:
        return probe_connections(self._workers)

    def assets(self, key: str | None = None) -> list[Json]:
        manifest = self._manifest
        chosen = [manifest.asset(key)] if key else list(manifest.by_key.values())
        states = states_once_renamed(
            self._workspace, manifest, {each for asset in chosen for each in (asset.key, *asset.deps)}
        )
        with self._workspace.store.reading() as state:
            schedules = state.settings.schedules()

        def next_fire_at(asset: AssetSpec) -> str | None:
            if (held := schedules.get(asset.key)) and held["schedule"] == asset.schedule:
                return iso_time(held["next_at"])
            with contextlib.suppress(PuppiError):
                return iso_time(next_fire(asset.schedule, self._host.clock()).timestamp()) if asset.schedule else None
            return None

        return [
            asset_report(self._workspace.planner_over(manifest, asset, states), detailed=key is not None)
            | {"next_fire_at": next_fire_at(asset)}
            for asset in chosen
        ]

    def declaration(self, key: str) -> Json:
        from puppi.engine.api.activity import declaration

        return declaration(self.deployment, key)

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

    def column_lineage(self, key: str, column: str) -> Json:
        from puppi.engine.api.columns import column_lineage

        return column_lineage(self._workspace, self._manifest, key, column)

    def columns(self, key: str, limit: int, whole: str | None = None) -> list[Json]:
        """List an asset's columns, with their descriptions and up to `limit` others each way, or all for `whole`."""
        from puppi.engine.api.columns import columns_report

        return columns_report(self._workspace, self._manifest, key, limit, whole)

    def history(self, key: str, partition: str | None = None) -> list[Json]:
        known_key(self._workspace, self._manifest, key)
        with self._workspace.store.reading() as state:
            found, latests = state.versions.history(key), set(state.versions.latest_ids(key).values())
        return [materialization_report(m, latest=m.id in latests) for m in found if partition in (None, m.label)]

    def show(
        self, key: str, at: str | None, partition: str | None, limit: int | None
    ) -> AbstractContextManager[RowStream]:
        from puppi.engine.api.queries import show_rows

        return show_rows(self._workspace, self._manifest, key, at, partition, limit)

    def query(self, sql: str, params: Sequence[Any] = ()) -> AbstractContextManager[RowStream]:
        from puppi.engine.api.queries import query_rows

        return query_rows(self._workspace, self._manifest, sql, params)

    def show_arrow(
        self, key: str, at: str | None, partition: str | None, limit: int | None
    ) -> AbstractContextManager[ArrowStream]:
        from puppi.engine.api.queries import show_arrow

        return show_arrow(self._workspace, self._manifest, key, at, partition, limit)

    def query_arrow(self, sql: str, params: Sequence[Any]) -> AbstractContextManager[ArrowStream]:
        from puppi.engine.api.queries import query_arrow

        return query_arrow(self._workspace, self._manifest, sql, params)

    def diff(self, key: str, ids: Sequence[str], partition: str | None, samples: int, *, why: bool = False) -> Json:
        from puppi.engine.api.causes import causes_report
        from puppi.engine.versions.diff import diff

        found = diff(self._workspace, self._manifest, key, ids, partition, samples)
        return (
            found | {"why": causes_report(self._host, self._workspace, key, found["from"], found["to"])}
            if why
            else found
        )

    def runs(self, limit: int, before: int | None = None, status: str | None = None) -> list[Json]:
        with self._workspace.store.reading() as state:
            return [
                run_report(run, state.journal.attempts(run["id"])) for run in state.journal.runs(limit, before, status)
            ]

    def status(self, run: str | None = None) -> Json:
        with self._workspace.store.reading() as state:
            found = find_run(state, run)
            return run_report(found, state.journal.attempts(found["id"]))

    def logs(
        self, run: str | None = None, asset: str | None = None, after: int = 0, limit: int | None = None
    ) -> list[Json]:
        with self._workspace.store.reading() as state:
            return [log_report(line) for line in state.journal.logs(find_run(state, run)["id"], asset, after, limit)]

    def events(self, run: str | None, after: int, limit: int) -> Json:
        """List what a queued run has announced since the cursor `after`. It is `done` once no more will come."""
        with self._workspace.store.reading() as state:
            found = find_run(state, run)
            rows = state.journal.events(found["id"], after, limit)
        done = found["status"] not in ACTIVE and len(rows) < limit
        return {"items": [row["event"] for row in rows], "next": str(rows[-1]["id"] if rows else after), "done": done}

    def request_cancel(self, run: str | None) -> Json:
        with self._workspace.store.writing() as state:
            if (found := find_run(state, run))["status"] not in ACTIVE:
                raise PuppiError(f"Run {found['id']} has ended already, as {found['status']}.")
            if found["status"] == RunStatus.QUEUED:
                state.journal.finish_run(found["id"], RunStatus.CANCELLED)
            state.journal.request_cancel(found["id"])
        return self.status(str(found["id"]))

    def release(self, key: str, materialization: str, *, if_latest: str | None = None) -> Json:
        from puppi.engine.execution.release import ReleaseTurn
        from puppi.engine.planning.seen import LatestMoved
        from puppi.engine.versions.release import release

        asset = self._manifest.asset(key)
        expect_renamed(self._workspace, self._manifest)
        # Read before the wait for the lock, since whoever holds that may be about to publish.
        seen = self.release_tag(key, materialization) if if_latest is None else if_latest
        found = release(self._workspace, self._manifest, asset, materialization, seen, self.cancel)
        if asset.role is Role.DESTINATION:
            run = self._start_run(Request(kind=RunKind.RELEASE, select=(key,)), [key])
            refusals: list[LatestMoved] = []
            report = run.execute(functools.partial(ReleaseTurn, found, seen, refusals))
            if refusals:
                raise refusals[0]
            if report["status"] != RunStatus.SUCCEEDED:
                raise PuppiError(f"{key} was not delivered. {report['attempts'][-1]['error']}")
        latest = self._workspace.store.states([key])[key].latests[found.label]
        return {"asset": key, **materialization_report(latest.materialization, latest=True)}

    def release_tag(self, key: str, materialization: str) -> str:
        """Return the `if_latest` that a release of this materialization needs as things stand."""
        from puppi.engine.versions.release import release_tag

        return release_tag(self._workspace, key, materialization)

    def rollback(
        self,
        key: str,
        to: str | None = None,
        partition: str | None = None,
        *,
        dry_run: bool = False,
        if_latest: str | None = None,
    ) -> Json:
        from puppi.engine.api.rollback import execute_rollback, preview_rollback
        from puppi.engine.versions.rollback import Choice

        expect_renamed(self._workspace, self._manifest)
        choice = Choice(to, partition, if_latest)
        if dry_run:
            return preview_rollback(self._workspace, self._manifest, key, choice)
        walked = self._manifest.reach([self._manifest.asset(key).key], downstream=True)
        for erasure in finish_erasures(self._host, self._workers, self.cancel):
            if erasure.asset in self._manifest.reach(walked, downstream=False):
                raise PuppiError(
                    f"An erasure of {erasure.asset} is unfinished, and a rollback could bring its rows back. "
                    "Put right what stops it, and try again."
                )
        return execute_rollback(self._workers, key, choice, self.cancel, self._start_run)

    def erase(self, key: str, where: str, *, dry_run: bool = False) -> Json:
        from puppi.engine.api.erasure import erase, reach_previews

        expect_renamed(self._workspace, self._manifest)
        report = erase(eraser_of(self._host, self._workers, self._observe, self.cancel), key, where, dry_run=dry_run)
        return report | {"previews": reach_previews(self._host, self._workspace, self.cancel, report["status"])}

    def retired(self) -> list[Json]:
        from puppi.engine.api.retired import retired_report

        return retired_report(self._workspace, self._manifest)

    def drop(self, key: str, *, dry_run: bool = False) -> Json:
        from puppi.engine.api.retired import drop_asset

        return drop_asset(self._host, self._workers, key, self.cancel, dry_run=dry_run)

    def gc(self, *, dry_run: bool = False, reclaim: bool = False) -> Json:
        from puppi.engine.hosting.cleanup import collect_everything

        collector = functools.partial(
            GarbageCollector, self._workspace, self._manifest, thorough=True, dry_run=dry_run, reclaim=reclaim
        )
        # It has to work on a full disk, where no erasure can. Its report names any that is left.
        with contextlib.suppress(PuppiError):
            if not dry_run:
                finish_erasures(self._host, self._workers, self.cancel)
        with self._workspace.store.reading() as state:
            unfinished = [erasure.asset for erasure in state.erasures.unfinished()]
        # First, since an expired preview lets go of the versions that it read.
        found = {"unfinished_erasures": unfinished, "expired_previews": self._expire_previews(dry_run=dry_run)}
        return collect_everything(self._host, collector) | found

    def _expire_previews(self, *, dry_run: bool = False) -> list[str]:
        with self._workspace.store.reading() as state:
            if not any(row["base"] == state.environment for row in state.overview.records().values()):
                return []
        from puppi.engine.hosting.previews import expire_previews

        return expire_previews(self._host, self._workspace, dry_run=dry_run)

    def _select(self, request: Request) -> tuple[Request, list[str]]:
        """Validate a request, and return it as it is to be recorded, with the assets that are to have a turn."""
        self._workspace.check_variables(self._manifest)
        expect_no_misspelling(self._workspace, self._manifest)
        request = completed(self._workspace, self._manifest, request)
        return request, request.selected_keys(self._manifest, dt.datetime.now(dt.UTC))

    def _start_run(self, request: Request, keys: Sequence[str]) -> Run:
        workers = self._workers
        workers.expect_bound(keys)
        with self._workspace.store.writing() as state:
            number = self._add_run(state, request, keys, self._workspace.owner)
        return Run(
            workers=workers, number=number, request=request, keys=keys, observe=self._observe, cancel=self.cancel
        )

    def _add_run(self, state: Transaction, request: Request, keys: Sequence[str], owner: str | None) -> int:
        deployment = self.deployment.number or make_active(self._host, state, self.deployment)
        return state.journal.add_run(deployment, dump(request), keys, owner)
