"""Decides what an asset's turn in a run does with each unit: block it, skip it, or send it to a worker."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Mapping, Sequence

import attrs

from puppi.engine.planning.requests import Request
from puppi.engine.planning.staleness import Planner, WorkUnit
from puppi.project.enums import Reason, Role
from puppi.state.statuses import AttemptStatus

# For each upstream that did not succeed in this run: how, by partition label. None stands for the whole asset.
Failures = Mapping[str, Mapping[str | None, AttemptStatus]]


@attrs.frozen
class Blocked:
    label: str | None
    cause: str
    reasons: tuple[Reason, ...] = ()


@attrs.frozen(kw_only=True)
class TurnPlan:
    blocked: Sequence[Blocked] = ()
    # The labels of the latests that are skipped.
    current: Sequence[str | None] = ()
    # The units that need a worker, to build them or only to run the checks that always run.
    work: Sequence[WorkUnit] = ()
    # Whether the turn had no unit of any of those kinds.
    has_no_partitions: bool = False


def units_of_turn(
    planner: Planner, request: Request, now: dt.datetime, missing: Collection[str | None], failures: Failures
) -> list[WorkUnit]:
    """List the request's units, and those whose data is `missing` or whose upstream partition failed.

    A unit that is due only since its data is missing has a `note` that says so.
    """
    units = {unit.label: unit for unit in planner.units(request, now)}
    if planner.follows_clock and not request.names_partitions:
        units |= {label: planner.unit(label, request) for label in missing}
    # Partitions on two storages cannot be read together, so a move takes them all, whichever are named.
    unmoved = set() if planner.splits else set(planner.unmoved()) - set(planner.orphans())
    for label in [*sorted(unmoved), *planner.in_window(failed_labels(planner, failures))]:
        units.setdefault(label, planner.unit(label, request))
    note = missing_cause(planner)
    return [
        attrs.evolve(unit, due=True, note=note)
        if (unit.label in missing or (planner.splits and missing)) and Reason.DEFINITION_CHANGED not in unit.reasons
        else unit
        for unit in units.values()
    ]


def missing_cause(planner: Planner) -> str:
    """Say why an asset's data is not where the asset keeps it."""
    if planner.asset.role is Role.DESTINATION:
        return "its target does not hold the last delivery"
    moved = any(found.version.storage != planner.asset.storage for found in planner.state.samples)
    return "its storage has changed" if moved else "its stored data is missing"


def failed_labels(planner: Planner, failures: Failures) -> list[str]:
    """List the partitions that an aligned upstream did not succeed in."""
    return [label for key in planner.aligned for label in failures.get(key, ()) if label is not None]


def plan_turn(planner: Planner, units: Sequence[WorkUnit], failures: Failures) -> TurnPlan:
    """Sort units into blocked, current and needing a worker. This is the one rule for what is skipped."""
    asset = planner.asset
    verifies = any(check.always for check in asset.checks) and asset.role is not Role.DESTINATION
    blocked: list[Blocked] = []
    current: list[str | None] = []
    work: list[WorkUnit] = []
    for unit in units:
        labels = list(planner.latests) if planner.splits else [unit.label]
        if cause := blocking_cause(planner, failures, unit):
            blocked.append(Blocked(unit.label, cause, unit.reasons))
        elif unit.due:
            work.append(unit)
        elif verifies and not planner.ran_since_closing(unit.label):
            work += [attrs.evolve(unit, label=label) for label in labels]
        else:
            current += labels
    idle = planner.window is None and not (blocked or current or work)
    return TurnPlan(blocked=blocked, current=current, work=work, has_no_partitions=idle)


def blocking_cause(planner: Planner, failures: Failures, unit: WorkUnit | None = None) -> str | None:
    """Say why a unit cannot run, or with no unit, why none of the asset's can."""
    for key in planner.asset.deps:
        for label, status in failures.get(key, {}).items():
            if label is None or key not in planner.by_partition or (unit and unit.label == label):
                verb = "failed" if status is AttemptStatus.FAILED else f"was {status}"
                return f"Its upstream {key}{'' if label is None else f' [{label}]'} {verb}."
    if unit and unit.lacking:
        part = "" if unit.label is None or unit.lacking[0] not in planner.by_partition else f" for {unit.label}"
        # A plain run may not go back as far as this period.
        flag = f" --partition {unit.label}" if part and planner.asset.partitioning.by == "time" else ""
        command = f"puppi run +{planner.asset.key}{flag}"
        return f"Its upstream {unit.lacking[0]} has no data{part} yet. Include it: `{command}`."
    return None
