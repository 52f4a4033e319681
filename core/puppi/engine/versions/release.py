"""Publishes a quarantined materialization on purpose."""

from __future__ import annotations

from puppi.engine.planning.release import release_refusal
from puppi.engine.planning.seen import expect_unmoved, replaced_by, tag_of
from puppi.engine.versions.candidates import Candidate
from puppi.engine.versions.lookup import find_materialization
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import AssetLock, Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec, Manifest
from puppi.state.records import AssetState, Materialization


def release_tag(workspace: Workspace, key: str, number: str) -> str:
    """Return the tag of the latests that releasing a version would replace."""
    state = workspace.store.states([key])[key]
    return tag_of(replaced_by(state, find_materialization(workspace, key, number)))


def releasable(workspace: Workspace, asset: AssetSpec, number: str, seen: str) -> tuple[Materialization, AssetState]:
    """Read a version and its asset's latests. Raise unless it can take the place of those that `seen` tags."""
    found, state = find_materialization(workspace, asset.key, number), workspace.store.states([asset.key])[asset.key]
    expect_unmoved(asset.key, replaced_by(state, found), seen, "released")
    if refusal := release_refusal(asset, state, found):
        raise PuppiError(refusal)
    return found, state


def publish_quarantined(
    workspace: Workspace, manifest: Manifest, lock: AssetLock, number: str, seen: str, run: int
) -> AssetState:
    """Make a quarantined version the latest in place of those that `seen` tags, and return the state from before."""
    asset = manifest.asset(lock.key)
    found, state = releasable(workspace, asset, number, seen)
    with workspace.storages(manifest) as storages:
        if not is_intact(storages, found):
            raise PuppiError(f"The stored data of {number} is missing. Run {asset.key} again.")
        candidate = Candidate(
            label=found.label,
            content=found.content,
            consumed=found.input_sets[-1],
            run=found.run,
            checked_at=found.created_at,
            recorded_as=found.id,
            built_alone=found.label is not None and asset.partitioning.by == "time",
        )
        Publisher(workspace, lock, storages, state, asset.role, moves_of=run).publish(found.scheme, [candidate])
    return state
