"""The rules of history models: which upstream versions one has yet to see, and how far a rollback cuts it back."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Sequence

from puppi.data.versions import Consumed, Ref, same_inputs
from puppi.engine.planning.staleness import Planner, was_undone
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.state.records import AssetState, Materialization


def lineage(state: AssetState, history: Sequence[Materialization]) -> list[Materialization]:
    """List the kept versions of an unpartitioned asset that led to its latest, oldest first and that one last."""
    if (latest := state.latests.get(None)) is None:
        return []
    last = latest.materialization
    earlier = [
        found
        for found in history
        if 0 < (found.sequence or 0) < (last.sequence or 0)
        and not (found.partition or found.content.role is Role.DESTINATION)
        and not was_undone(Ref("", found.sequence or 0), state)
    ]
    return [*sorted(earlier, key=lambda found: found.sequence or 0), last]


def unseen(follower: AssetState, upstream: AssetState, history: Sequence[Materialization]) -> list[Materialization]:
    """List the versions of its cursor that a history model has yet to see, oldest first.

    One that has never read it starts with the first that was made while it was declared.
    """
    latest, versions = follower.latests.get(None), lineage(upstream, history)
    if seen := latest and latest.consumed.get(upstream.key):
        return [found for found in versions if (found.sequence or 0) > seen.sequence]
    return [found for found in versions if follower.key in found.content.followers]


def watched(asset: AssetSpec) -> Collection[str]:
    """List the upstreams whose rollback cuts a history model back."""
    return [asset.cursor] if asset.cursor else asset.data_deps


def own_lineage(state: AssetState, history: Sequence[Materialization]) -> list[Materialization]:
    """List the kept versions that a history model's latest has added deltas to, oldest first and that one last."""
    *earlier, last = lineage(state, history)
    deltas = last.table.history
    return [*(found for found in earlier if deltas and deltas.extends(found.table.history)), last]


def cut_point(
    planner: Planner, inputs: Consumed, history: Sequence[Materialization]
) -> tuple[Materialization, Consumed] | None:
    """Find a history model's newest version that owes nothing to a rolled-back one, with the inputs that it read."""

    def stands(consumed: Consumed) -> bool:
        pairs = [(key, consumed[key]) for key in watched(planner.asset) if key in consumed and key in inputs]
        return not any(
            was_undone(ref, planner.states[key]) or ref.sequence > inputs[key].sequence for key, ref in pairs
        )

    for found in reversed(own_lineage(planner.state, history)):
        if standing := list(filter(stands, found.input_sets)):
            return found, next((each for each in standing if same_inputs(each, inputs)), standing[-1])
    return None


def has_its_beginning(state: AssetState, history: Sequence[Materialization]) -> bool:
    """Say whether the version in which a history model got its first rows is still kept."""
    deltas = own_lineage(state, history)[0].table.history
    return sum(high - low + 1 for low, high in (deltas.commits if deltas else ())) <= 1


def cut_points(versions: Sequence[Materialization], upstream: str, places: Collection[int]) -> set[int]:
    """Pick from an `own_lineage` the ids that it may be cut back to, if the upstream keeps versions at these places."""
    readers = [found for found in versions if upstream in found.input_sets[0]]
    read = [found.input_sets[0][upstream].sequence for found in readers]
    ends = (bisect.bisect_right(read, place) for place in {*places, min(places, default=0) - 1})
    return {readers[end - 1].id for end in ends if end}
