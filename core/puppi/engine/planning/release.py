"""Judges whether a quarantined version can be released, and what that would replace."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.data.versions import same_inputs
from puppi.engine.planning.requests import Request
from puppi.engine.planning.seen import replaced_by
from puppi.engine.planning.staleness import Planner
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.state.records import AssetState, Materialization, scheme_of


def release_refusal(asset: AssetSpec, state: AssetState, found: Materialization) -> str | None:
    """Say why a version cannot be released, if it cannot."""
    if found.published:
        return f"{found.id} is already published. To go back to it: `puppi rollback {asset.key} --to {found.id}`."
    if found.content.fault:
        return f"{found.id} cannot be published. {found.content.fault}"
    latest = state.latests.get(found.label)
    if found.content.delta and found.parent != (latest.materialization.id if latest else None):
        return (
            f"{found.id} is a delta on {found.parent}, which is no longer latest, so publishing it would lose or "
            f"double rows. Run {asset.key} again."
        )
    if found.content.role is not asset.role or found.scheme != scheme_of(asset):
        return f"{found.id} is from when {asset.key} was partitioned or declared differently. Run it again."
    return None


def delivery_refusal(planner: Planner, found: Materialization) -> str | None:
    """Say why a destination can no longer deliver the rows of a quarantined version, if it cannot."""
    is_same = same_inputs(found.input_sets[-1], planner.unit(None, Request()).inputs)
    if is_same and found.content.code_version == planner.asset.code_version:
        return None
    return f"Its upstream or its declaration has changed since {found.id} was quarantined. Run it again."


def delivered_as(found: Materialization, history: Sequence[Materialization]) -> Materialization | None:
    """Find the later version in which a destination delivered the rows of a quarantined one, as a release does."""
    if found.published or found.content.role is not Role.DESTINATION:
        return None
    later = (each for each in reversed(history) if each.published and each.id > found.id)
    return next(
        (each for each in later if any(same_inputs(read, found.input_sets[-1]) for read in each.input_sets)), None
    )


def newer_latest(state: AssetState, found: Materialization) -> Materialization | None:
    """Return a latest that was written after a version, and that releasing the version would replace."""
    return next((each for each in replaced_by(state, found) if each.id > found.id), None)
