"""Works out, between runs, what standing failures hold up, and which periods are due."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping

import attrs

from puppi.engine.planning.staleness import Planner, States
from puppi.project.manifest import Manifest
from puppi.project.partitions import period_label


@attrs.frozen(kw_only=True)
class Fault:
    """A failure or a quarantine that no later attempt has put right. `time` is when its attempt began."""

    asset: str
    partition: str | None
    status: str
    run: str
    time: float


# By key, and then by partition label. None stands for the whole asset.
Faults = Mapping[str, Mapping[str | None, Fault]]


def blocked_by(manifest: Manifest, states: States, faults: Faults) -> dict[str, dict[str | None, Fault]]:
    """Find the fault upstream that holds up each asset or partition. One that has run since is not held up."""
    blocked: dict[str, dict[str | None, Fault]] = {}
    for key in manifest.reach(faults.keys() & manifest.by_key.keys(), downstream=True):
        planner = Planner(manifest, manifest.by_key[key], states)
        checked = {label: latest.checked_at for label, latest in planner.latests.items()}
        checked[None] = max(checked.values(), default=0)
        for dep in planner.asset.deps:
            is_aligned = dep in planner.by_partition
            for label, fault in {**blocked.get(dep, {}), **faults.get(dep, {})}.items():
                if checked.get(own := label if is_aligned else None, 0) < fault.time:
                    blocked.setdefault(key, {})[own] = fault
    return blocked


def period_range(manifest: Manifest, states: States, key: str, now: dt.datetime) -> tuple[str, str]:
    """Return the first and the last period of an asset: those that it or its aligned upstreams have, or are due."""
    current = period_label(now, manifest.by_key[key].partitioning.grain)
    labels, todo, seen = [current], [key], set()
    while todo:
        seen.add((planner := Planner(manifest, manifest.by_key[todo.pop()], states)).asset.key)
        labels += filter(None, [planner.first_period(), *planner.latests])
        todo += set(planner.aligned) - seen
    return min(labels), current
