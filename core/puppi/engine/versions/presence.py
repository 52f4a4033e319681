"""Checks that the data which the state names is still where the bindings point."""

from __future__ import annotations

import contextlib

from puppi.engine.planning.staleness import Planner
from puppi.engine.versions.workspace import Workspace
from puppi.project.enums import Role
from puppi.spi.sessions import Storages
from puppi.spi.target import address_of
from puppi.state.records import Materialization


def is_intact(storages: Storages, found: Materialization) -> bool:
    """Say whether all of a materialization's data is still stored."""
    return storages.get(found.version.storage, found.content.role).exists(list(found.table.stored_parts()))


def missing_latests(workspace: Workspace, storages: Storages, planner: Planner) -> set[str | None]:
    """Return the labels of an asset's latests whose data is gone from its storage, or from its target."""
    asset, latests = planner.asset, planner.latests
    if not latests:
        return set()
    if asset.role is Role.DESTINATION:
        return set() if _is_delivered(workspace, planner, latests[None].materialization) else {None}
    storage = storages.get(asset.storage, asset.role)

    def is_present(found: Materialization) -> bool:
        ours = found.version.storage == asset.storage and found.content.role is not Role.DESTINATION
        return ours and storage.exists(list(found.table.stored_parts()))

    if len(latests) > 1 and {latest.materialization.version.storage for latest in latests.values()} == {asset.storage}:
        whole = planner.state.input().version.table
        if whole and storage.exists(whole.parts):
            return set()
    return {label for label, latest in latests.items() if not is_present(latest.materialization)}


def _is_delivered(workspace: Workspace, planner: Planner, latest: Materialization) -> bool:
    asset, environment = planner.asset, workspace.environment
    if latest.content.role is not Role.DESTINATION:
        return False
    connection = workspace.connection(planner.manifest, asset.connection or "")
    target = workspace.plugins.target(connection, address_of(asset, environment.name), environment)
    with contextlib.closing(target):
        receipt = target.receipt()
    # A receipt that the state never heard of is from a delivery whose engine died.
    return receipt is not None and receipt.attempt == latest.version.state.get("receipt")
