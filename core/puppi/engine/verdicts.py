"""Says what is stale and what a run would do, without running anything."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import Any

from puppi.contracts.errors import PuppiError
from puppi.contracts.manifest import Manifest
from puppi.contracts.records import dump
from puppi.engine.assigning import resume_fault, vanished
from puppi.engine.reports import latest_report, materialization_report
from puppi.engine.requests import Request
from puppi.engine.staleness import REASONS, Judge, Unit, full_rebuild_cause
from puppi.engine.workspace import Storages, Workspace


def _reasons(units: Sequence[Unit]) -> list[str]:
    return [reason for reason in REASONS if any(reason in unit.reasons for unit in units)]


def asset_report(judge: Judge, *, detailed: bool) -> dict[str, Any]:
    asset, state = judge.asset, judge.states[judge.asset.key]
    try:
        units = judge.units(Request(), dt.datetime.now(dt.UTC))
    except PuppiError:
        units = [judge.unit(label, Request()) for label in judge.latests]
    reasons = _reasons(units) or (["rollback_unfinished"] if judge.orphans() and not asset.is_source else [])
    report = {
        **{
            name: getattr(asset, name)
            for name in ("key", "role", "mode", "code_version", "storage", "group", "visibility", "description")
        },
        "stale": bool(reasons),
        "reasons": reasons,
        "deps": list(asset.deps),
        "schedule": asset.schedule,
        "location": asset.location,
        "checks": [check.name for check in asset.checks],
        "latest": latest_report(state),
        "partitions": None,
    }
    if asset.partitioned:
        labels = sorted(label for label in judge.latests if label is not None)
        stale = {
            label: list(unit.reasons)
            for unit in units
            for label in (labels if judge.splits else [unit.label])
            if unit.reasons and label is not None
        }
        report["partitions"] = summary = {
            **dump(asset.partitioning),
            "count": len(labels),
            "stale": len(stale),
            "first": labels[0] if labels else None,
            "last": labels[-1] if labels else None,
        }
        if detailed:
            summary["list"] = [
                {
                    "partition": label,
                    "stale": label in stale,
                    "reasons": stale.get(label, []),
                    "latest": materialization_report(judge.latests[label].materialization, latest=True)
                    if label in judge.latests
                    else None,
                }
                for label in sorted({*labels, *stale})
            ]
    return report


def plan(workspace: Workspace, manifest: Manifest, request: Request) -> list[dict[str, Any]]:
    """`action` is run, skip, or maybe: it is current now, and runs if an upstream in this plan brings something new."""
    now = dt.datetime.now(dt.UTC)
    keys, states = request.plan(manifest, now), workspace.store.states(manifest.by_key)
    steps: dict[str, dict[str, Any]] = {}
    with Storages(workspace, manifest) as storages:
        for key in keys:
            judge = Judge(manifest, manifest.by_key[key], states)
            units, notes = judge.units(request, now), []
            try:
                gone = vanished(workspace, storages, judge)
            except PuppiError as error:
                gone = set()
                notes.append(f"its data could not be checked: {workspace.redactor.text(str(error))}")
            due = [unit for unit in units if unit.due or unit.label in gone]
            moving = [dep for dep in judge.asset.deps if dep in steps and steps[dep]["action"] != "skip"]
            action = "run" if due or gone else "maybe" if moving else "skip"
            notes += _notes(judge, units, request, moving, gone=bool(gone))
            if action == "maybe":
                notes.insert(0, f"if {' or '.join(moving)} changes")
            partitions = [unit.label for unit in due if unit.label is not None] if judge.asset.partitioned else None
            steps[key] = {
                "asset": key,
                "action": action,
                "reasons": _reasons(units),
                "note": "; ".join(notes) or None,
                "partitions": partitions,
            }
    return list(steps.values())


def _notes(judge: Judge, units: Sequence[Unit], request: Request, moving: Sequence[str], *, gone: bool) -> list[str]:
    asset, latest = judge.asset, judge.latests.get(None)
    if asset.is_source and latest and not request.full_refresh and (fault := resume_fault(asset, latest, missing=gone)):
        return [f"it will fail. {fault}"]
    notes = (
        ["forced"]
        if request.forced
        else ["a source always runs"]
        if asset.is_source and any(u.due for u in units)
        else []
    )
    if gone and "definition_changed" not in _reasons(units):
        notes.append("its stored data is missing")
    if asset.mode == "incremental" and latest:
        cause = full_rebuild_cause(asset, latest, units[0], request)
        cursor = judge.manifest.by_key[asset.cursor or ""]
        if not cause and cursor.key in moving and not cursor.yields_deltas:
            cause = f"{cursor.key} yields whole copies, and not deltas"
        notes += [f"a full rebuild, since {cause}"] if cause else []
    return notes
