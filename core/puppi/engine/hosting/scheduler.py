"""Queues a run for the assets that are due."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection

from puppi.data.records import dump
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.locks import BEAT_SECONDS
from puppi.engine.planning.requests import Request, Trigger
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.project.schedules import next_fire
from puppi.state.statuses import AttemptStatus
from puppi.state.store import Transaction


def fire_schedules(host: Host) -> list[int]:
    """Queue the runs that are due, and return their ids. Each commits with the next times, so none is repeated."""
    now = host.clock()
    with host.store.reading() as state:
        names = state.overview.due_environments(now.timestamp())
    return [number for name in names if (number := _fire(host, host.workspace(name), now))]


def _fire(host: Host, workspace: Workspace, now: dt.datetime) -> int | None:
    with workspace.store.writing() as state:
        environment = state.settings.environment()
        due = {
            key: row["schedule"] for key, row in state.settings.schedules().items() if row["next_at"] <= now.timestamp()
        }
        if not due or environment["paused_at"]:
            return None
        state.settings.set_schedules({key: (each, next_fire(each, now).timestamp()) for key, each in due.items()})
        manifest = host.deployment(environment["deployment"]).manifest
        busy = _busy(host, state, manifest)
        if not (starts := tuple(key for key in manifest.by_key if key in due and key not in busy)):
            return None
        keys = [key for key in _with_downstream(manifest, starts) if key not in busy]
        return state.journal.add_run(
            environment["deployment"], dump(Request(select=starts, trigger=Trigger.SCHEDULE)), keys, None
        )


def _with_downstream(manifest: Manifest, starts: Collection[str]) -> list[str]:
    chosen = set(starts)
    for key, asset in manifest.by_key.items():
        if not asset.schedule and chosen.intersection(asset.deps):
            chosen.add(key)
    return [key for key in manifest.by_key if key in chosen]


def _busy(host: Host, state: Transaction, manifest: Manifest) -> set[str]:
    """Return the assets that have yet to end their turn in some run."""
    runs, busy = state.journal.active_runs(), set()
    # A run whose engine has just died must not swallow the tick that makes up for it.
    gone = host.locks.dead_owners(state, {run["owner"] for run in runs} - {"", host.owner}, 2 * BEAT_SECONDS)
    for run in (run for run in runs if run["owner"] not in gone):
        last = {attempt["asset"]: attempt["status"] for attempt in state.journal.attempts(run["id"])}
        for key in run["assets"] or ():
            if last.get(key, AttemptStatus.RUNNING) == AttemptStatus.RUNNING or (
                key in manifest.by_key and manifest.by_key[key].partitioned
            ):
                busy.add(key)
    return busy
