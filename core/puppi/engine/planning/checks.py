"""Decides what checks that read other assets add to a unit of work: which run again, which wait, and when alone."""

from __future__ import annotations

from collections.abc import Collection

from puppi.engine.planning.staleness import Planner, WorkUnit
from puppi.project.enums import Reason, Role
from puppi.project.modes.base import Situation


def changed_inputs(planner: Planner, unit: WorkUnit, label: str | None) -> set[str]:
    """List the unit's inputs that are not those with which the latest of `label` was checked."""
    consumed = planner.latests[label].consumed if label in planner.latests else {}
    return {key for key, ref in unit.inputs.items() if key not in consumed or consumed[key].id != ref.id}


def rechecks(planner: Planner, unit: WorkUnit) -> dict[str, tuple[str, ...]]:
    """Name the checks that must judge all rows, be they unchanged. They are by label, which is empty for none."""
    asset = planner.asset
    if not unit.due or not any(check.reads for check in asset.checks):
        return {}
    # These may have waited while earlier attempts published, so no record tells what they last saw.
    always = {*waiting_for_cursor(planner), *waiting_for_partitions(planner)}
    if Reason.DEFINITION_CHANGED in unit.reasons:
        # A destination may have nothing to send, and so no batch for them to run with.
        always |= {check.name for check in asset.checks if check.owner}
    found = {}
    for label in planner.latests if planner.splits else [unit.label]:
        changed = changed_inputs(planner, unit, label)
        found[label or ""] = tuple(c.name for c in asset.checks if c.name in always or changed.intersection(c.reads))
    return found


def needs_only_checks(planner: Planner, unit: WorkUnit, situation: Situation) -> bool:
    """Say whether a model is stale only for what its checks read, so that its producer has nothing to do."""
    asset = planner.asset
    if not (unit.due and asset.check_deps and asset.role is Role.MODEL) or planner.splits or planner.unrepeatable:
        return False
    if situation.forced or situation.full_refresh or situation.erasing or Reason.DEFINITION_CHANGED in unit.reasons:
        return False
    changed, latest = changed_inputs(planner, unit, unit.label), situation.latest
    return bool(latest and situation.is_comparable(latest) and changed and changed.issubset(asset.check_deps))


def waiting_for_partitions(planner: Planner) -> Collection[str]:
    """Name the moved checks that judge all of a host's partitions together, and so wait for the last of its turn."""
    if not planner.asset.partitioned or planner.splits:
        return ()
    alike = {*planner.aligned, *planner.paired}
    return [check.name for check in planner.asset.checks if check.owner and check.owner not in alike]


def waiting_for_cursor(planner: Planner) -> Collection[str]:
    """Name the moved checks that wait until a history model has caught up, since they read others as they are now."""
    asset = planner.asset
    if not (asset.is_history_model and asset.cursor):
        return ()
    return [check.name for check in asset.checks if check.owner and check.reads != (asset.cursor,)]
