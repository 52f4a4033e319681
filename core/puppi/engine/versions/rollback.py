"""Moves the asset that a rollback names. `execution/rollback.py` then takes its downstream along."""

from __future__ import annotations

import attrs

from puppi.engine.planning.former import former_inputs
from puppi.engine.planning.requests import Request
from puppi.engine.planning.seen import expect_unmoved, tag_of
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.walk import (
    Moves,
    consumed_by,
    crosses,
    emptied,
    expect_rolled_back,
    first_moves,
    leaving_latests,
)
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import AssetLock, Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import Manifest
from puppi.spi.sessions import Storages


@attrs.frozen
class Choice:
    """What a caller asks of a rollback. With `if_latest`, it is refused unless that tags the latests that go."""

    to: str | None = None
    label: str | None = None
    if_latest: str | None = None
    # Whether the asset has moved already, and only its downstream is left.
    finish: bool = False


def choose_moves(workspace: Workspace, storages: Storages, planner: Planner, choice: Choice) -> tuple[Moves, str]:
    """Choose the versions to go back to, and refuse any whose data is gone. Return the tag of those that go too."""
    if choice.finish:
        if choice.to is not None or choice.label is not None:
            raise PuppiError("--finish moves only the downstream. Leave out --to and --partition.")
        expect_rolled_back(planner.state)
        return {}, tag_of(())
    asset, history = planner.asset, workspace.history(planner.asset.key)
    leaving = leaving_latests(planner.state, history, choice.to, choice.label)
    if choice.if_latest is not None:
        expect_unmoved(asset.key, leaving, choice.if_latest, "rolled back")
    moves = first_moves(asset, planner.state, history, choice.to, choice.label)
    for found in filter(None, moves.values()):
        if not is_intact(storages, found):
            raise PuppiError(f"The stored data of materialization {found.id} is missing. Choose another with --to.")
    return moves, tag_of(leaving)


def roll_back(
    workspace: Workspace, manifest: Manifest, lock: AssetLock, choice: Choice, run: int
) -> tuple[Planner, Moves]:
    """Move an asset's latests back, and record that as the run's. Return the planner from before, and the moves."""
    asset = manifest.asset(lock.key)
    with workspace.storages(manifest) as storages:
        planner = workspace.planner(manifest, asset)
        moves, _ = choose_moves(workspace, storages, planner, choice)
        publisher = Publisher(workspace, lock, storages, planner.state, asset.role, moves_of=run)
        if crosses(planner.state, moves):
            former = filter(None, moves.values())
            publisher.restore_former([(found, consumed_by(found, former_inputs(planner, found))) for found in former])
        else:
            publisher.repoint(
                {
                    each: (found, consumed_by(found, planner.unit(each, Request()).inputs)) if found else None
                    for each, found in moves.items()
                },
                rolled_back=True,
                partition_set=emptied(planner, moves),
            )
    return planner, moves
