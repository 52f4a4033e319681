"""Tells a producer how its assets on one connection stand: after a run, for a report, and at a drop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import attrs

from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.agenda import Results
from puppi.engine.execution.workers import Workers
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec
from puppi.protocol.assignments import SiblingsTask
from puppi.spi.producer import Producer, Sibling
from puppi.state.records import AssetState
from puppi.state.statuses import AttemptStatus, RunStatus

T = TypeVar("T")
_TIMEOUT_SECONDS, _TICK_SECONDS = 3600, 0.25
_PUBLISHED = (AttemptStatus.MATERIALIZED, AttemptStatus.UNCHANGED)


def call_after_run(run: ActiveRun, results: Results, tick: Callable[[], None]) -> None:
    """Have workers call `after_run` for the assets that had a turn, and call `tick` meanwhile."""

    def log(level: str, text: str) -> None:
        run.recorder.log(None, "", text, level)

    def call(task: SiblingsTask) -> None:
        try:
            job = run.workers.job(task, [task.connection], name=task.producer, timeout=_TIMEOUT_SECONDS)
            run.workers.run_unrecorded(run.executor, job, log, run.cancel)
        except PuppiError as error:
            log("warn", f"The producer {task.producer!r} could not finish its work on {task.connection!r}. {error}")

    fresh = {key for key, own in results.items() if any(result.status in _PUBLISHED for result in own)}
    for task in sibling_tasks(run.workers, "after_run", results, fresh):
        ticking(functools.partial(call, task), tick)


def ticking(work: Callable[[], T], tick: Callable[[], object]) -> T:
    """Do some work in another thread, and call `tick` a few times a second meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while wait([future], _TICK_SECONDS).not_done:
            tick()
        return future.result()


def call_retire(workers: Workers, leaving: Collection[str], *, dry_run: bool) -> list[str]:
    """Have workers call `retire` for some assets that are being dropped, and return what there is to say of it."""
    workspace, manifest = workers.workspace, workers.manifest
    states = workspace.store.states(leaving, dict.fromkeys(leaving, ()))
    pairs = {pair for state in states.values() for pair in state.metadata.producers}
    notes = []
    for task in _tasks_of(workers, "retire", pairs, ()):
        if task.connection not in workspace.bound_connections(manifest):
            notes.append(
                f"Anything that {task.producer} has made on {task.connection!r} stays, since that is no longer "
                "declared or bound."
            )
            continue
        going = [
            Sibling(key=key, options={}, state=state.newest.version.state if state.newest else {})
            for key, state in states.items()
            if (task.producer, task.connection) in state.metadata.producers
        ]
        staying = tuple(each for each in task.assets if each.key not in leaving)
        own = attrs.evolve(task, assets=staying, leaving=tuple(going), dry_run=dry_run)
        try:
            with workers.open_executor() as executor:
                job = workers.job(own, [task.connection], name=task.producer, timeout=_TIMEOUT_SECONDS)
                notes += filter(None, [workers.run_unrecorded(executor, job).detail])
        except PuppiError as error:
            raise type(error)(
                f"What {task.producer} has made on {task.connection!r} could not be removed. Put this right, or "
                f"remove that binding to leave it there, and drop again. {error}"
            ) from None
    return notes


def inspected_keys(workers: Workers) -> list[str]:
    """List the assets whose producers have live facts to give."""
    assets = [asset for asset in workers.manifest.assets if asset.connection]
    producers = {name for name in {asset.producer for asset in assets} if _overrides(workers, name, "inspect")}
    return [asset.key for asset in assets if asset.producer in producers]


def sibling_tasks(
    workers: Workers, method: str, keys: Iterable[str], fresh: Collection[str] = ()
) -> list[SiblingsTask]:
    """Build a task for each producer and connection of these assets, if the producer has its own `method`."""
    assets = map(workers.manifest.by_key.__getitem__, keys)
    return _tasks_of(workers, method, {(each.producer, each.connection) for each in assets if each.connection}, fresh)


def _tasks_of(
    workers: Workers, method: str, pairs: Collection[tuple[str, str]], fresh: Collection[str]
) -> list[SiblingsTask]:
    assets, store = workers.manifest.by_key, workers.workspace.store
    groups = {
        pair: [asset for asset in assets.values() if (asset.producer, asset.connection) == pair]
        for pair in sorted(pairs)
        if _overrides(workers, pair[0], method)
    }
    if not groups:
        return []
    # Before the latests, so that an attempt which publishes meanwhile shows in one or the other.
    with store.reading() as state:
        runs = [run["id"] for run in state.journal.active_runs() if run["status"] == RunStatus.RUNNING]
        attempts = [attempt for run in runs for attempt in state.journal.attempts(run)]
    running = {attempt["asset"] for attempt in attempts if attempt["status"] == AttemptStatus.RUNNING}
    states = store.states(asset.key for group in groups.values() for asset in group if not asset.partitioned)

    def sibling(asset: AssetSpec) -> Sibling:
        latest = states.get(asset.key, AssetState(asset.key)).latests.get(None)
        return Sibling(
            key=asset.key,
            options=asset.options,
            state=latest.materialization.version.state if latest else {},
            fresh=asset.key in fresh,
            running=asset.key in running,
        )

    return [
        SiblingsTask(producer=producer, method=method, connection=connection, assets=tuple(map(sibling, group)))
        for (producer, connection), group in groups.items()
    ]


def _overrides(workers: Workers, producer: str, method: str) -> bool:
    try:
        kind = type(workers.workspace.plugins.producer(producer))
    except PuppiError:
        # A plugin may be installed for the workers alone.
        return True
    return getattr(kind, method, None) not in (None, getattr(Producer, method))
