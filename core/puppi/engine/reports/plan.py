"""Reports what is stale and what a run would do, without running anything."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Sequence
from typing import Any

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.data.versions import Version
from puppi.engine.planning.requests import Request
from puppi.engine.planning.situations import declaration_refusal, situation_of, standing_cause
from puppi.engine.planning.staleness import Planner, WorkUnit, reasons_of
from puppi.engine.planning.turns import missing_cause, units_of_turn
from puppi.engine.reports.versions import latest_report, materialization_report
from puppi.engine.versions.holds import last_read
from puppi.engine.versions.presence import missing_latests
from puppi.engine.versions.renames import renames_of, states_once_renamed
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Reason
from puppi.project.manifest import Manifest
from puppi.project.modes import strategy_of


def asset_report(planner: Planner, *, detailed: bool) -> dict[str, Any]:
    """Report an asset's verdict and latest. A `detailed` report lists each partition."""
    asset, (units, reasons) = planner.asset, planner.verdict(dt.datetime.now(dt.UTC))
    behind = _behind(planner, units)
    report: Json = {
        "key": asset.key,
        "role": asset.role.value,
        "mode": asset.mode and asset.mode.value,
        **{name: getattr(asset, name) for name in ("code_version", "storage", "group", "visibility", "description")},
        "stale": bool(reasons),
        "reasons": list(map(str, reasons)),
        "behind": len(behind),
        "catch_up": _catch_up(asset.key, behind),
        "deps": list(asset.deps),
        "tags": list(asset.tags),
        "always": asset.always,
        "changed_variables": planner.changed_variables(),
        "schedule": asset.schedule,
        "location": asset.location,
        "checks": [check.name for check in asset.checks],
        "latest": latest_report(planner.state),
        "partitions": None,
    }
    if asset.partitioned:
        labels = sorted(label for label in planner.latests if label is not None)
        stale = {
            label: list(map(str, unit.reasons))
            for unit in units
            for label in (labels if planner.splits else [unit.label])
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
            late = set(behind)
            summary["list"] = [
                {
                    "partition": label,
                    "stale": label in stale,
                    "behind": label in late,
                    "reasons": stale.get(label, []),
                    "latest": materialization_report(planner.latests[label].materialization, latest=True)
                    if label in planner.latests
                    else None,
                }
                for label in sorted({*labels, *stale})
            ]
    return report


def _behind(planner: Planner, units: Sequence[WorkUnit]) -> list[str]:
    return planner.behind({*(unit.label for unit in units if unit.reasons), *planner.orphans()})


def _catch_up(key: str, behind: Sequence[str]) -> str | None:
    return f"puppi run {key}+ --from {behind[0]} --to {behind[-1]}" if behind else None


def plan_report(
    workspace: Workspace, manifest: Manifest, request: Request, keys: Sequence[str]
) -> list[dict[str, Any]]:
    """Report each selected asset's `action`: run, skip, or maybe if an upstream in this plan brings something new."""
    now = dt.datetime.now(dt.UTC)
    states = states_once_renamed(workspace, manifest, manifest.by_key)
    steps: dict[str, dict[str, Any]] = {}
    with workspace.store.reading() as state:
        erased = [erasure.asset for erasure in state.erasures.unfinished() if erasure.asset in manifest.by_key]
    erasing = set(manifest.reach(erased, downstream=True))
    old_keys = {new: old for old, new in renames_of(workspace, manifest).items()}
    with workspace.storages(manifest) as storages:
        for key in keys:
            planner = workspace.planner_over(manifest, manifest.by_key[key], states)
            units, notes, read = planner.units(request, now), [], None
            try:
                missing, read = missing_latests(workspace, storages, planner), last_read(workspace, storages, planner)
            except PuppiError as error:
                missing = set()
                notes.append(f"its data could not be checked: {workspace.redactor.text(str(error))}")
            due = [unit for unit in units_of_turn(planner, request, now, missing, {}) if unit.due]
            changing = [dep for dep in planner.asset.deps if dep in steps and steps[dep]["action"] != "skip"]
            action = "run" if due or missing else "maybe" if changing else "skip"
            notes += _notes(planner, units, request, changing, missing, read)
            notes += ["an unfinished erasure reaches it, and a run tries that first"] * (key in erasing)
            notes += [f"it takes over the history of {old_keys[key]}"] if key in old_keys else []
            if action == "maybe":
                notes.insert(0, f"if {' or '.join(changing)} changes")
            partitions = [unit.label for unit in due if unit.label is not None] if planner.asset.partitioned else None
            steps[key] = {
                "asset": key,
                "action": action,
                "reasons": list(map(str, reasons_of(units))),
                "note": "; ".join(notes) or None,
                "partitions": partitions,
            }
    return list(steps.values())


def _notes(
    planner: Planner,
    units: Sequence[WorkUnit],
    request: Request,
    changing: Sequence[str],
    missing: Collection[str | None],
    read: Version | None,
) -> list[str]:
    asset, strategy = planner.asset, strategy_of(planner.asset)
    if refusal := declaration_refusal(planner, request):
        return [f"it will fail. {refusal}"]
    forecast = None
    if None in planner.latests:
        situation = situation_of(planner, units[0], request, missing, read)
        if refusal := strategy.refusal(situation):
            return [f"it will fail. {refusal}"]
        forecast = strategy.forecast(situation, [planner.manifest.by_key[key] for key in changing])
    cause = standing_cause(planner, request) if request.forced or any(unit.due for unit in units) else None
    lost = missing and Reason.DEFINITION_CHANGED not in reasons_of(units)
    notes = [cause, missing_cause(planner) if lost else None, forecast, asset.code_note]
    if behind := _behind(planner, units):
        periods = f"{len(behind):,} closed period{'s are' if len(behind) > 1 else ' is'}"
        notes.append(f"{periods} behind, until `{_catch_up(asset.key, behind)}`")
    return list(filter(None, notes))
