"""`puppi gc`: a thorough collection of every asset, which also works on a full disk."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable

from puppi.data.json_text import Json
from puppi.engine.hosting.dispatcher import fail_orphaned_runs
from puppi.engine.hosting.host import Host
from puppi.engine.versions.retention import GarbageCollector
from puppi.state.database import StateFull

_WORK = ("versions", "datasets", "pieces", "compacted", "replaced_rows")
_log = logging.getLogger("puppi")


def collect_everything(host: Host, make_collector: Callable[..., GarbageCollector]) -> Json:
    """Collect the garbage of one environment, and report it. What fails is tried again once the rest has made room."""
    host.reserve.release()
    try:
        collector = make_collector(dead_owners=host.dead_owners())
        with collector.workspace.store.reading() as state:
            keys = state.versions.keys()
        collector.collect(keys)
        reports = {report["asset"]: report for report in collector.reports}
        if not collector.dry_run:
            with contextlib.suppress(StateFull):
                fail_orphaned_runs(host)
            again = make_collector(dead_owners=host.dead_owners())
            again.collect([key for key in keys if reports[key]["error"]])
            for report in again.reports:
                before = reports[report["asset"]]
                reports[report["asset"]] = report | {name: before[name] + report[name] for name in _WORK}
        runs = _expire_runs(collector)
    finally:
        host.reserve.set_aside()
    assets = [reports[key] for key in sorted(reports)]
    totals = {name: sum(report[name] for report in assets) for name in (*_WORK, "left_alone")}
    return {"dry_run": collector.dry_run, **totals, "runs": runs, "assets": assets}


def removals(report: Json) -> str:
    """Say what data a collection has removed, or return nothing if it removed none."""
    counts = {"versions": report["versions"], "datasets": report["datasets"], "replaced rows": report["replaced_rows"]}
    return " ".join(f"{what.capitalize()} removed: {count:,}." for what, count in counts.items() if count)


def _expire_runs(collector: GarbageCollector) -> int:
    try:
        return collector.expire_runs()
    except StateFull:
        _log.warning("Old runs were left in place, since the state's disk is still too full to remove them.")
        return 0
