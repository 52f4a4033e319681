"""Removes the stable names and the datasets of assets that have no versions of their own any more."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterable

from puppi.data.tables import StableName
from puppi.engine.versions.marks import StoredMark, generation_of
from puppi.engine.versions.names import remove_name
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest, stable_name
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage
from puppi.state.records import AssetMetadata


def clear_place(
    workspace: Workspace,
    manifest: Manifest,
    keys: Iterable[str],
    cancel: threading.Event,
    *,
    spares_readers: bool = False,
) -> list[str]:
    """Clear some assets out of an environment's storages, and list the datasets that would not go.

    With `spares_readers`, an asset that is being read, or has been built again meanwhile, keeps its datasets.
    """
    place = {key: index for index, key in enumerate(manifest.by_key)}
    # Downstream first, since the name of a view depends on its inputs' datasets.
    keys, held = sorted(keys, key=lambda key: -place.get(key, len(place))), []
    with workspace.storages(manifest) as storages:
        for removes_names in (True, False):
            for key in keys:
                with workspace.lock(key, cancel):
                    held += _clear(workspace, manifest, storages, key, removes_names, spares_readers)
    return held


def clear_for_drop(
    workspace: Workspace, manifest: Manifest, keys: Iterable[str], cancel: threading.Event, dropped: str
) -> None:
    """Do as `clear_place`, and raise if any dataset stays. `dropped` is what the user asked to drop."""
    if held := clear_place(workspace, manifest, keys, cancel):
        raise PuppiError(
            f"The data in {', '.join(held)} could not be dropped. Something is reading it, or depends on it, as a "
            f"view of your own would. End or drop that, and drop {dropped} again."
        )


def unreachable_notes(workspace: Workspace, manifest: Manifest, storages: Iterable[str]) -> list[str]:
    """Tell of those of some storages that a drop cannot open, and so leaves as they are."""
    unbound = sorted(set(storages) - workspace.bound_connections(manifest))
    return [f"Its data on {name!r} stays, since that is no longer declared or bound." for name in unbound]


def sessions_of(
    workspace: Workspace, manifest: Manifest, storages: Storages, key: str, metadata: AssetMetadata
) -> list[tuple[str, Storage]]:
    """Open a session on each bound connection that has held an asset, for each role that it may keep apart."""
    asset, bound = manifest.by_key.get(key), workspace.bound_connections(manifest)
    names = {*metadata.storages, *([asset.storage] if asset and asset.storage and metadata.mark.count else [])}
    found = {}
    for name, role in itertools.product(sorted(names & bound), Role):
        # A plugin may hold only some roles.
        with contextlib.suppress(*[PuppiError] * (role is not (asset.role if asset else Role.MODEL))):
            storage = storages.get(name, role)
            found[id(storage)] = name, storage
    return list(found.values())


def _own_names(manifest: Manifest, key: str, metadata: AssetMetadata) -> list[StableName]:
    """List an asset's stable name and those that it had, but for any that another asset is declared with."""
    others = {each.stable_name for each in manifest.assets if each.key != key and each.role is not Role.DESTINATION}
    return sorted({stable_name(each) for each in (key, *metadata.former_names)} - others)


def _clear(
    workspace: Workspace, manifest: Manifest, storages: Storages, key: str, removes_name: bool, spares_readers: bool
) -> list[str]:
    with workspace.store.reading() as state:
        metadata = state.versions.metadata(key)
        is_rebuilt = len(state.versions.history(key)) > len(state.versions.held_elsewhere(key))
        if spares_readers and (is_rebuilt or (not removes_name and key in state.journal.pinned())):
            return []
    prefix, held = workspace.data_prefix(key, metadata), []
    for name, storage in sessions_of(workspace, manifest, storages, key, metadata):
        # It raises in a copy of the project, whose original still needs all this.
        metadata = StoredMark(workspace, key, name, storage).claim(metadata, ())
        if removes_name:
            for each in _own_names(manifest, key, metadata):
                remove_name(storage, each)
            continue
        found = [dataset for dataset in storage.datasets() if dataset.startswith(prefix)]
        if ours := {dataset for dataset in found if generation_of(dataset, prefix) == metadata.generation}:
            for dataset in sorted(ours):
                storage.drop(dataset)
            held += [f"{dataset} on {name!r}" for dataset in storage.datasets() if dataset in ours]
    if metadata.name_pending and not removes_name:
        with workspace.store.writing() as state:
            state.versions.update_metadata(key, name_pending=False)
    return held
