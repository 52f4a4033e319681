"""Publishes a quarantined materialization on purpose."""

from __future__ import annotations

import logging
import threading

from puppi.engine.planning.seen import expect_unmoved, replaced_by, tag_of
from puppi.engine.versions.candidates import Candidate
from puppi.engine.versions.comments import update_comments
from puppi.engine.versions.lookup import find_materialization
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.state.records import AssetState, Materialization, scheme_of


def release_tag(workspace: Workspace, key: str, number: str) -> str:
    """Return the tag of the latests that releasing a version would replace."""
    state = workspace.store.states([key])[key]
    return tag_of(replaced_by(state, find_materialization(workspace, key, number)))


def release(
    workspace: Workspace, manifest: Manifest, asset: AssetSpec, number: str, seen: str, cancel: threading.Event
) -> Materialization:
    """Make a quarantined version the latest in place of those that `seen` tags, and return it.

    A destination's is only checked: it must be delivered.
    """
    key = asset.key
    with workspace.lock(key, cancel) as lock, workspace.storages(manifest) as storages:
        found, state = find_materialization(workspace, key, number), workspace.store.states([key])[key]
        expect_unmoved(key, replaced_by(state, found), seen, "released")
        _expect_releasable(found, state)
        if found.content.role is not asset.role or found.scheme != scheme_of(asset):
            raise PuppiError(f"{number} is from when {key} was partitioned or declared differently. Run it again.")
        if asset.role is Role.DESTINATION:
            return found
        if not is_intact(storages, found):
            raise PuppiError(f"The stored data of {number} is missing. Run {key} again.")
        candidate = Candidate(
            label=found.label,
            content=found.content,
            consumed=found.input_sets[-1],
            run=found.run,
            checked_at=found.created_at,
            recorded_as=found.id,
            built_alone=found.label is not None and asset.partitioning.by == "time",
        )
        Publisher(workspace, lock, storages, state, asset.role).publish(found.scheme, [candidate])
    for warning in update_comments(workspace, manifest, [key], {key: state.metadata}):
        logging.getLogger("puppi").warning("%s", warning)
    return found


def _expect_releasable(found: Materialization, state: AssetState) -> None:
    if found.published:
        raise PuppiError(
            f"{found.id} is already published. To go back to it: `puppi rollback {found.asset} --to {found.id}`."
        )
    if found.content.fault:
        raise PuppiError(f"{found.id} cannot be published. {found.content.fault}")
    latest = state.latests.get(found.label)
    if found.content.delta and found.parent != (latest.materialization.id if latest else None):
        raise PuppiError(
            f"{found.id} is a delta on {found.parent}, which is no longer latest, so publishing it would lose or "
            f"double rows. Run {found.asset} again."
        )
