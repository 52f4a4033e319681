"""The engine in this process. A server's routes call it too. What a plain run does not need is imported late."""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.engine.api.protocol import ArrowStream, Engine, RowStream
from puppi.engine.api.reruns import completed
from puppi.engine.execution.probes import preview_asset, probe_connections, read_facts
from puppi.engine.execution.recorder import RESULT
from puppi.engine.execution.reports import full_report, iso_time, run_report
from puppi.engine.execution.run import Run
from puppi.engine.execution.siblings import inspected_keys
from puppi.engine.execution.workers import Workers
from puppi.engine.hosting.deployments import active_deployment, deploy, find_deployment, list_deployments, make_active
from puppi.engine.hosting.erasures import eraser_of, finish_erasures
from puppi.engine.hosting.host import Host
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.reports.plan import asset_report, plan_report
from puppi.engine.reports.versions import log_report, materialization_report
from puppi.engine.versions.lookup import find_run, known_key
from puppi.engine.versions.renames import expect_no_misspelling, expect_renamed, states_once_renamed
from puppi.engine.versions.retention import GarbageCollector
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError
from puppi.project.deployment import Deployment
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.schedules import next_fire
from puppi.protocol.events import Event
from puppi.state.database import StateFull
from puppi.state.statuses import ACTIVE, RunStatus
from puppi.state.store import Transaction

if TYPE_CHECKING:
    from puppi.engine.actions.base import ActionRun, R
    from puppi.engine.versions.rollback import Choice

MAX_QUEUED = 1000


class LocalEngine(Engine):
    """An engine that goes by the code of `deployment`, or with None by the environment's active one.

    What it changes is recorded as `asked_by` a token's name. Each `start_` method records a run and returns it, for the
    caller to carry out.
    """

    def __init__(
        self,
        host: Host,
        workspace: Workspace,
        deployment: Deployment | None,
        observe: Callable[[Event], None] = lambda event: None,
        asked_by: str | None = None,
    ) -> None:
        self._host, self._workspace, self._given, self._observe = host, workspace, deployment, observe
        self._asked_by, self.cancel = asked_by, threading.Event()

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
        report = self._start_run(Run, request, keys).execute()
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
        return deploy(self._host, self._workspace, deployment, activate=activate, asked_by=self._asked_by)

    def deployments(self) -> list[Json]:
        return list_deployments(self._workspace)

    def activate(self, deployment: str) -> Json:
        return self.deploy(find_deployment(self._host, self._workspace, deployment))

    def plan(self, request: Request) -> list[Json]:
        return plan_report(self._workspace, self._manifest, *self._select(request))

    def preview(self, key: str, partition: str | None, limit: int, log: Callable[[str, str], None]) -> Json:
        return preview_asset(self._workers, key, partition, limit, log, self.cancel)

    def start_trial(self, key: str, partition: str | None, limit: int) -> ActionRun:
        from puppi.engine.actions.trial import start_trial

        return start_trial(self._manifest, key, partition, limit, self._start_run)

    def facts(self) -> Json:
        """Ask the producers how their assets stand outside Puppi, as by the lag of a replication slot."""
        return read_facts(self._workers)

    def keys_with_facts(self) -> list[str]:
        return inspected_keys(self._workers)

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
        from puppi.engine.reports.columns import column_lineage

        return column_lineage(self._workspace, self._manifest, key, column)

    def columns(self, key: str, limit: int, whole: str | None = None) -> list[Json]:
        """List an asset's columns, with their descriptions and up to `limit` others each way, or all for `whole`."""
        from puppi.engine.reports.columns import columns_report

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

    def diff(
        self, key: str, ids: Sequence[str], partition: str | None, samples: int, *, why: bool = False, skip: int = 0
    ) -> Json:
        from puppi.engine.reports.causes import causes_report
        from puppi.engine.versions.diff import diff

        found = diff(self._workspace, self._manifest, key, ids, partition, samples, skip)
        return (
            found | {"why": causes_report(self._host, self._workspace, key, found["from"], found["to"])}
            if why
            else found
        )

    def runs(
        self,
        limit: int,
        before: int | None = None,
        status: str | None = None,
        cause: str | None = None,
        asset: str | None = None,
    ) -> list[Json]:
        # A trial changes nothing, and a local one leaves no run.
        without = () if cause else (RunKind.TRY,)
        with self._workspace.store.reading() as state:
            return [full_report(state, run) for run in state.journal.runs(limit, before, status, cause, asset, without)]

    def status(self, run: str | None = None) -> Json:
        with self._workspace.store.reading() as state:
            return full_report(state, find_run(state, run))

    def logs(
        self, run: str | None = None, asset: str | None = None, after: int = 0, limit: int | None = None
    ) -> list[Json]:
        with self._workspace.store.reading() as state:
            return [log_report(line) for line in state.journal.logs(find_run(state, run)["id"], asset, after, limit)]

    def events(self, run: str | None, after: int, limit: int) -> Json:
        """List what a watched run has announced since the cursor `after`. It is `done` once no more will come."""
        with self._workspace.store.reading() as state:
            found = find_run(state, run)
            rows = state.journal.events(found["id"], after, limit)
        done = found["status"] not in ACTIVE and len(rows) < limit
        items = [row["event"] for row in rows if row["event"]["kind"] != RESULT]
        return {"items": items, "next": str(rows[-1]["id"] if rows else after), "done": done}

    def request_cancel(self, run: str | None) -> Json:
        with self._workspace.store.writing() as state:
            if (found := find_run(state, run))["status"] not in ACTIVE:
                raise PuppiError(f"Run {found['id']} has ended already, as {found['status']}.")
            if found["status"] == RunStatus.QUEUED:
                state.journal.finish_run(found["id"], RunStatus.CANCELLED)
            state.journal.request_cancel(found["id"], self._asked_by)
        return self.status(str(found["id"]))

    def result(self, run: str) -> Json:
        """Return what a rollback, a release or a trial that was `watched` has answered, or raise what stopped it."""
        from puppi.engine.actions.base import stored_result

        return stored_result(self._workspace, run)

    def release(self, key: str, materialization: str, *, if_latest: str | None = None) -> Json:
        return self.start_release(key, materialization, if_latest).answer()

    def start_release(self, key: str, materialization: str, if_latest: str | None) -> ActionRun:
        from puppi.engine.actions.release import start_release

        expect_renamed(self._workspace, self._manifest)
        return start_release(self._workspace, self._manifest, key, materialization, if_latest, self._start_run)

    def rollback(
        self,
        key: str,
        to: str | None = None,
        partition: str | None = None,
        *,
        dry_run: bool = False,
        if_latest: str | None = None,
        finish: bool = False,
    ) -> Json:
        from puppi.engine.actions.rollback import preview_rollback
        from puppi.engine.versions.rollback import Choice

        choice = Choice(to, partition, if_latest, finish)
        if not dry_run:
            return self.start_rollback(key, choice).answer()
        expect_renamed(self._workspace, self._manifest)
        return preview_rollback(self._workspace, self._manifest, key, choice)

    def start_rollback(self, key: str, choice: Choice) -> ActionRun:
        from puppi.engine.actions.rollback import start_rollback

        expect_renamed(self._workspace, self._manifest)
        walked = self._manifest.reach([self._manifest.asset(key).key], downstream=True)
        for erasure in finish_erasures(self._host, self._workers, self.cancel):
            if erasure.asset in self._manifest.reach(walked, downstream=False):
                raise PuppiError(
                    f"An erasure of {erasure.asset} is unfinished, and a rollback could bring its rows back. "
                    "Put right what stops it, and try again."
                )
        return start_rollback(self._workers, key, choice, self._start_run)

    def erase(self, key: str, where: str, *, dry_run: bool = False) -> Json:
        from puppi.engine.actions.erasure import erase, reach_previews

        expect_renamed(self._workspace, self._manifest)
        report = erase(
            eraser_of(self._host, self._workers, self._observe, self.cancel, self._asked_by),
            key,
            where,
            dry_run=dry_run,
        )
        return report | {"previews": reach_previews(self._host, self._workspace, self.cancel, report["status"])}

    def retired(self) -> list[Json]:
        from puppi.engine.actions.retired import retired_report

        return retired_report(self._workspace, self._manifest)

    def drop(self, key: str, *, dry_run: bool = False) -> Json:
        from puppi.engine.actions.retired import drop_asset

        record = functools.partial(self._record, Request(kind=RunKind.DROP, select=(key,)))
        return drop_asset(self._host, self._workers, key, self.cancel, record, dry_run=dry_run)

    def gc(self, *, dry_run: bool = False, reclaim: bool = False) -> Json:
        from puppi.engine.hosting.cleanup import collect_everything, removals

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
        report = collect_everything(self._host, collector) | found
        if not dry_run and (removed := removals(report)):
            with contextlib.suppress(StateFull), self._workspace.store.writing() as state:
                self._record(Request(kind=RunKind.GC), state, removed)
        return report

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

    def _start_run(self, kind: Callable[..., R], request: Request, keys: Sequence[str], /, **fields: Any) -> R:
        workers = self._workers
        workers.expect_bound(keys)
        with self._workspace.store.writing() as state:
            number = self._add_run(state, request, keys, self._workspace.owner)
        shared = {"workers": workers, "observe": self._observe, "cancel": self.cancel}
        return kind(number=number, request=request, keys=keys, **shared, **fields)

    def _add_run(self, state: Transaction, request: Request, keys: Sequence[str], owner: str | None) -> int:
        # A local command's code becomes the active deployment only if it is to be run.
        runs_code = keys or request.kind in (RunKind.RUN, RunKind.ROLLBACK)
        deployment = self.deployment.number or (not runs_code and state.settings.environment()["deployment"])
        deployment = deployment or make_active(self._host, state, self.deployment, self._asked_by)
        return state.journal.add_run(deployment, dump(request), keys, owner, self._asked_by)

    def _record(self, request: Request, state: Transaction, said: str) -> None:
        """Leave the record of an action that needed no run, as a run that has ended with one line in its log."""
        number = self._add_run(state, request, (), self._workspace.owner)
        line = {"run": number, "partition": "", "time": time.time(), "level": "info", "message": said}
        state.journal.add_logs([line])
        state.journal.finish_run(number, RunStatus.SUCCEEDED)
