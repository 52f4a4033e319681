"""Checks that the data which the state names is still where the bindings point."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.data.tables import union
from puppi.data.versions import Version
from puppi.engine.planning.staleness import Planner
from puppi.engine.versions.workspace import Workspace
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.spi.removals import may_have_lost_rows
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage
from puppi.spi.target import drift_of
from puppi.state.records import Materialization, storages_of


def is_intact(storages: Storages, found: Materialization) -> bool:
    """Say whether all of a materialization's data is still stored."""
    return _holds(storages.get(found.version.storage, found.content.role), found)


def _holds(storage: Storage, found: Materialization) -> bool:
    parts = [*found.table.stored_parts(), *found.version.ledger]
    return storage.exists(parts) and not may_have_lost_rows(storage, found.table)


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
        return ours and _holds(storage, found)

    if len(latests) > 1:
        versions = [latest.materialization.version for latest in latests.values()]
        if _are_stored(storages, planner.asset, versions):
            return set()
    return {label for label, latest in latests.items() if not is_present(latest.materialization)}


def is_all_present(storages: Storages, planner: Planner) -> bool:
    """Say whether the data of all of an asset's partitions, folded or not, is on its own storage."""
    return _are_stored(storages, planner.asset, [content.version for content in planner.state.contents.values()])


def _are_stored(storages: Storages, asset: AssetSpec, versions: Sequence[Version]) -> bool:
    if storages_of(versions) != [asset.storage]:
        return False
    whole = union([version.table for version in versions if version.table])
    return storages.get(asset.storage, asset.role).exists(whole.parts)


def _is_delivered(workspace: Workspace, planner: Planner, latest: Materialization) -> bool:
    if latest.content.role is not Role.DESTINATION:
        return False
    with workspace.open_target(planner.manifest, planner.asset) as target:
        receipt = target.receipt()
        # A receipt that the state never heard of is from a delivery whose engine died.
        is_known = receipt is not None and receipt.attempt == latest.version.state.get("receipt")
        return is_known and not drift_of(target, latest.table.columns)
