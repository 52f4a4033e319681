"""Reports what is under way and what has gone wrong, for each asset and for what lies downstream of it."""

from __future__ import annotations

import datetime as dt

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.engine.execution.reports import attempt_report
from puppi.engine.planning.blocks import Fault, blocked_by, period_range
from puppi.engine.versions.renames import states_once_renamed
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.state.records import label_of
from puppi.state.statuses import AttemptStatus


def problems_report(workspace: Workspace, manifest: Manifest) -> dict[str, Json]:
    """Give each asset its `open_problems`, and by partition label the faults upstream that it is `blocked` by.

    An open problem is an attempt that is under way, or a failure or a quarantine that still stands. An asset with no
    partitions also has `gaps`: the faults in partitions upstream that it has since been built in spite of.
    """
    found: dict[str, Json] = {key: {"open_problems": [], "blocked": {}, "gaps": []} for key in manifest.by_key}
    faults: dict[str, dict[str | None, Fault]] = {}
    with workspace.store.reading() as state:
        rows = [row for row in state.activity.open_problems() if row["asset"] in found]
    for row in rows:
        key, label, run = row["asset"], label_of(row["partition"]), str(row["run"])
        found[key]["open_problems"].append({**attempt_report(row), "run": run})
        if row["status"] != AttemptStatus.RUNNING:
            fault = Fault(asset=key, partition=label, status=row["status"], run=run, time=row["started_at"])
            faults.setdefault(key, {})[label] = fault
    states = states_once_renamed(workspace, manifest, manifest.reach(faults, downstream=True)) if faults else {}
    for key, own in blocked_by(manifest, states, faults).items():
        found[key]["blocked"] = {label: dump(fault) for label, fault in own.items()}
    for key, own in faults.items():
        gaps = [dump(fault) for label, fault in own.items() if label is not None]
        for each in manifest.reach([key], downstream=True) if gaps else ():
            if not manifest.by_key[each].partitioned and not found[each]["blocked"]:
                found[each]["gaps"] += gaps
    return found


def periods_report(workspace: Workspace, manifest: Manifest, key: str) -> tuple[str, str]:
    """Return the first and the last period that an asset, which is partitioned by time, has or should have."""
    keys = [each for each in manifest.reach([key], downstream=False) if manifest.by_key[each].partitioned]
    return period_range(manifest, states_once_renamed(workspace, manifest, keys), key, dt.datetime.now(dt.UTC))
