"""Moves the asset that a rollback names. `execution/rollback.py` then takes its downstream along."""

from __future__ import annotations

import threading

from puppi.engine.planning.requests import Request
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.walk import Moves, consumed_by, first_moves
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec, Manifest
from puppi.spi.sessions import Storages


def choose_moves(
    workspace: Workspace, storages: Storages, planner: Planner, to: str | None, label: str | None
) -> Moves:
    """Choose the versions to go back to, and refuse any whose data is gone."""
    moves = first_moves(planner.asset, planner.state, workspace.history(planner.asset.key), to, label)
    for found in filter(None, moves.values()):
        if not is_intact(storages, found):
            raise PuppiError(f"The stored data of materialization {found.id} is missing. Choose another with --to.")
    return moves


def roll_back(
    workspace: Workspace,
    manifest: Manifest,
    asset: AssetSpec,
    to: str | None,
    label: str | None,
    cancel: threading.Event,
) -> tuple[Planner, Moves]:
    """Move an asset's latests back. Return the planner from before that, and the moves."""
    with workspace.lock(asset.key, cancel) as lock, workspace.storages(manifest) as storages:
        planner = workspace.planner(manifest, asset)
        moves = choose_moves(workspace, storages, planner, to, label)
        Publisher(workspace, lock, storages, planner.state, asset.role).repoint(
            {
                each: (found, consumed_by(found, planner.unit(each, Request()).inputs)) if found else None
                for each, found in moves.items()
            },
            rolled_back=True,
        )
    return planner, moves
