"""Takes the turn of an asset with many partitions a window at a time, and only over those that may need work."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Collection, Sequence

from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.turns import Failures, TurnPlan, blocking_cause, failed_labels
from puppi.engine.planning.windows import open_periods, periods_since, settle, still_settled
from puppi.engine.versions.presence import is_all_present
from puppi.project.manifest import AssetSpec
from puppi.spi.sessions import Storages
from puppi.state.records import label_of, scheme_in, scheme_of
from puppi.state.statuses import UNSUCCESSFUL, AttemptStatus

# Up to this many partitions, a turn reads and reports each one.
WINDOW = 500
_WIDEST = 8000
# With more than this pending, the next turn judges all again, which costs little beside their work.
_MAX_PENDING = 5000

# Takes a turn with a planner, and gives its plan and its results.
TakeTurn = Callable[[Planner], tuple[TurnPlan, Sequence[AttemptResult]]]


def take_in_windows(
    run: ActiveRun, asset: AssetSpec, storages: Storages, failures: Failures, take: TakeTurn
) -> list[AttemptResult]:
    """Call `take` for each window of the asset's turn, and return a result that stands for the partitions left out."""
    workspace, manifest, now = run.workspace, run.manifest, dt.datetime.now(dt.UTC)
    if not _has_many(run, asset, now):
        take(workspace.planner(manifest, asset))
        return []
    overview = workspace.planner(manifest, asset, window=())
    if blocking_cause(overview, failures) or (overview.aligned and not overview.upstreams_aligned):
        take(overview)
        return []
    labels = sorted({*_labels(run, overview, storages, now), *failed_labels(overview, failures)})
    pending: set[str] = set()
    reported, judged, start, size = False, 0, 0, WINDOW
    while not start or start < len(labels):
        window = frozenset(labels[start : start + size])
        planner = workspace.planner(manifest, asset, window) if window else overview
        plan, results = take(planner)
        if run.cancel.is_set():
            return []
        # Each window sums up the rest once, and each publish reads its window, so idle ones are best large.
        start, size = start + size, WINDOW if plan.work else min(2 * size, _WIDEST)
        faults = (label_of(result.partition) for result in results if result.status in UNSUCCESSFUL)
        unsettled = [*open_periods(planner), *(unit.label for unit in plan.work if unit.due), *faults]
        pending.update(label for label in unsettled if label is not None)
        reported, judged = reported or bool(results), judged + len(planner.latests)
    if run.request.names_partitions:
        left = 0
    else:
        left = overview.state.folded - judged if overview.aligned and overview.state.scheme == scheme_of(asset) else 0
        if len(pending) <= _MAX_PENDING:
            with workspace.store.writing() as state:
                state.versions.update_metadata(asset.key, settled=settle(overview, pending, now))
    if reported and not left:
        return []
    note = f"{left:,} settled partitions are current" if left else "it has no partitions to build"
    results = [AttemptResult(asset=asset.key, partition="", status=AttemptStatus.SKIPPED, note=note)]
    run.recorder.finish(results)
    return results


def _has_many(run: ActiveRun, asset: AssetSpec, now: dt.datetime) -> bool:
    bare = Planner(run.manifest, asset, {})
    if not asset.partitioned or bare.splits:
        return False
    with run.workspace.store.reading() as state:
        counts = state.versions.counts([asset.key, *bare.aligned])
    return max([len(run.request.labels_if_suited(asset, now)), *counts.values()]) > WINDOW


def _labels(run: ActiveRun, overview: Planner, storages: Storages, now: dt.datetime) -> Collection[str]:
    """List the partitions that may need work, or be skipped."""
    asset, request = overview.asset, run.request

    def stored(keys: Sequence[str], after: int = 0) -> list[str]:
        with run.workspace.store.reading() as state:
            slots = [each for key in keys for each in state.versions.slots(key, after)]
        return [label_of(each) or "" for each in slots if scheme_in(each) == scheme_of(asset)]

    if request.names_partitions:
        moving = any(found.version.storage != asset.storage for found in overview.state.samples)
        return [*request.labels_if_suited(asset, now), *stored([asset.key] if moving else [])]
    settled = still_settled(overview, request)
    if settled and not is_all_present(storages, overview):
        settled = None
    changed = stored([asset.key, *overview.aligned], settled.sequence if settled else 0)
    return [*changed, *(settled.pending if settled else ()), *periods_since(overview, settled, now)]
