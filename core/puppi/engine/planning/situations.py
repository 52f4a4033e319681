"""Describes a unit of work to the strategy of its mode."""

from __future__ import annotations

import hashlib
from collections.abc import Collection

from puppi.data.versions import Version
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.staleness import Planner, WorkUnit
from puppi.project.changes import Built, refusal
from puppi.project.modes import strategy_of
from puppi.project.modes.append import AppendPlan
from puppi.project.modes.base import Baseline, DeltaPlan, Followed, Situation, WritePlan


def situation_of(
    planner: Planner, unit: WorkUnit, request: Request, missing: Collection[str | None], read: Version | None = None
) -> Situation:
    """Gather what a strategy needs to plan a unit.

    `missing` has the labels of the latests whose data is gone. `read` is the version that a model `last_read`.
    """
    manifest, latests = planner.manifest, planner.latests

    def baseline(label: str | None) -> Baseline:
        content = latests[label].materialization.content
        return Baseline(
            version=content.version,
            code_version=planner.stamped(content.code_version),
            consumed=latests[label].consumed,
            missing=label in missing,
            cleaned=content.cleaned,
            outdated=bool(planner.changed_in(content.version)),
        )

    partitions = None
    if planner.splits and unit.due:
        in_commit_order = sorted(latests, key=lambda label: latests[label].materialization.sequence or 0)
        partitions = {label or "": baseline(label) for label in in_commit_order}
    readers = (manifest.by_key[key] for key in manifest.children[planner.asset.key])
    cursor = planner.asset.cursor
    upstream = planner.states[cursor].newest if cursor in planner.asset.deps and cursor else None
    return Situation(
        asset=planner.asset,
        manifest=manifest,
        latest=baseline(unit.label) if unit.label in latests else None,
        partitions=partitions,
        inputs=unit.inputs,
        reasons=unit.reasons,
        forced=request.forced,
        full_refresh=request.refreshes(planner.asset) or unit.starts_over,
        starts_over=unit.starts_over,
        skip_checks=request.kind is RunKind.RELEASE,
        keep_superseded=any(strategy_of(reader).needs_every_delta for reader in readers),
        followed=Followed(version=upstream.version, made_at=upstream.created_at, read=read) if upstream else None,
        erasing=request.kind is RunKind.ERASE,
        since=request.since if request.rereads(planner.asset) else None,
    )


def declaration_refusal(planner: Planner, request: Request) -> str | None:
    """Say why a changed declaration keeps the asset from running, if it does."""
    state = planner.state
    key, heir = planner.asset.key, state.metadata.renamed_to
    if heir and heir not in planner.manifest.by_key and not request.refreshes(planner.asset):
        return (
            f"It was renamed to {heir}, which has its history. To take that back, give it renamed_from={heir!r}. To "
            f"start from nothing, use `puppi run {key} --full-refresh`."
        )
    if request.refreshes(planner.asset) or state.newest is None:
        return None
    content, scheme = state.newest.content, state.newest.scheme
    was = Built(
        role=content.role,
        mode=content.mode,
        cursor=content.cursor,
        primary_key=content.primary_key,
        grain=None if scheme.startswith("key:") else scheme or None,
        storages={found.version.storage for found in state.samples},
        types={found.content.types for found in state.samples},
        columns={column for found in state.samples for column in found.table.columns},
    )
    return refusal(planner.asset, was, follows_clock=planner.follows_clock)


def checkpoint_token(planner: Planner, unit: WorkUnit, plan: WritePlan) -> str:
    """Hash what two attempts must share for one to resume from the other's checkpoint. The hash is stored."""
    found = planner.latests.values() if planner.splits else filter(None, [planner.latests.get(unit.label)])
    start = sorted(latest.materialization.id for latest in found)
    inputs = sorted((key, ref.id) for key, ref in unit.inputs.items())
    spelled = ascii((planner.asset.code_version, inputs, start, plan.full_refresh, plan.extends))
    spelled += " rebuilds" * (isinstance(plan, DeltaPlan) and plan.rebuilds)
    spelled += planner.vars.spelled() + (f" {plan.since}" if isinstance(plan, AppendPlan) and plan.since else "")
    return hashlib.sha256(spelled.encode()).hexdigest()


def standing_cause(planner: Planner, request: Request, label: str | None = None) -> str | None:
    """Say why an asset runs even if its code and its inputs are as they were, if it does."""
    if request.forced:
        return "forced"
    if planner.asset.is_source:
        return "it is new or has changed" if request.spares(planner.asset) else "a source always runs"
    if changed := planner.changed_variables(label):
        return f"the variable{'s' * (len(changed) > 1)} {', '.join(changed)} changed"
    return planner.unrepeatable and f"it always runs, since {planner.unrepeatable}"
