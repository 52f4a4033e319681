"""Finds the latests that a rollback restores when it goes back across a change of partitioning."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.data.versions import Consumed, same_inputs
from puppi.engine.planning.staleness import Planner
from puppi.project.enums import Role
from puppi.state.records import AssetState, Materialization

Restored = Sequence[tuple[Materialization, Consumed]]


def former_latests(state: AssetState, history: Sequence[Materialization]) -> list[Materialization]:
    """List the latests that the last change of scheme displaced, or none unless all of them are kept."""
    ids = set(state.metadata.former.ids if state.metadata.former else ())
    found = [each for each in history if each.id in ids and each.content.role is not Role.DESTINATION]
    return found if len(found) == len(ids) else []


def former_inputs(planner: Planner, found: Materialization) -> Consumed:
    """Return what a version would read now, if the asset were still partitioned as it was then."""
    refs = {
        key: planner.states[key].ref(found.label if planner.states[key].scheme == found.scheme else None)
        for key in planner.asset.deps
    }
    return {key: ref for key, ref in refs.items() if ref}


def matching_former(planner: Planner, history: Sequence[Materialization]) -> Restored:
    """Return the former latests with their inputs, if each was made from exactly those that it would read now."""
    pairs = [(found, former_inputs(planner, found)) for found in former_latests(planner.state, history)]
    fits = all(any(same_inputs(each, inputs) for each in found.input_sets) for found, inputs in pairs)
    return pairs if fits else ()
