"""Has the records and the stable name of an asset follow its `renamed_from`."""

from __future__ import annotations

import contextlib
import difflib
import threading
from collections.abc import Collection, Iterable, Mapping

import attrs

from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.state.records import AssetMetadata, AssetState, Latest
from puppi.state.renames import Renames, with_input_keys, with_keys
from puppi.state.store import Transaction


def pending_renames(state: Transaction, manifest: Manifest) -> dict[str, str]:
    """Give the new key, by the old one, of each asset whose versions are still under its `renamed_from`."""
    pairs = ((asset.renamed_from, asset.key) for asset in manifest.assets if asset.renamed_from)
    return {old: new for old, new in pairs if _is_built(state, old) and not _is_built(state, new)}


def renames_of(workspace: Workspace, manifest: Manifest) -> dict[str, str]:
    """Read the `pending_renames`. A preview has none, since it takes its base's versions under the new keys."""
    if workspace.is_preview or not any(asset.renamed_from for asset in manifest.assets):
        return {}
    with workspace.store.reading() as state:
        return pending_renames(state, manifest)


def expect_renamed(workspace: Workspace, manifest: Manifest) -> None:
    """Refuse a command that moves versions for as long as some of them are under an old key."""
    for old, new in renames_of(workspace, manifest).items():
        raise PuppiError(f"{old} is renamed to {new}, which takes effect with a run. First: `puppi run {new}`.")


def expect_no_misspelling(workspace: Workspace, manifest: Manifest) -> None:
    """Refuse to build an asset from nothing if its `renamed_from` is nearly the key of one that is retired."""
    if not (heirs := [asset for asset in manifest.assets if asset.renamed_from]):
        return
    with (workspace.base or workspace).store.reading() as state:
        known = state.versions.all_metadata()
        taken = {*manifest.by_key, *(asset.renamed_from for asset in heirs)}
        retired = [key for key in known if key not in taken and _is_built(state, key)]
        for asset in heirs:
            near = difflib.get_close_matches(old := asset.renamed_from or "", retired, n=1, cutoff=0.8)
            if near and old not in known and not _is_built(state, asset.key):
                raise PuppiError(
                    f"{asset.location}: {asset.key!r} is renamed from {old!r}, which was never built here. Did you "
                    f"mean {near[0]!r}? If not, remove `renamed_from`, or use `puppi drop {near[0]}`."
                )


def states_once_renamed(workspace: Workspace, manifest: Manifest, keys: Iterable[str]) -> dict[str, AssetState]:
    """Read the latests of some assets, as they will be once the next run has carried out the renames."""
    if not (new_keys := renames_of(workspace, manifest)):
        return workspace.store.states(keys)
    old_keys = {new: old for old, new in new_keys.items()}
    states = workspace.store.states(old_keys.get(key, key) for key in keys)
    return {new_keys.get(key, key): _renamed(state, new_keys) for key, state in states.items()}


def apply_renames(workspace: Workspace, manifest: Manifest, cancel: threading.Event) -> list[str]:
    """Carry out each pending rename, in one transaction, and return what there is to say of them."""
    notes = []
    if new_keys := renames_of(workspace, manifest):
        readers = (child for key in new_keys.values() for child in manifest.children[key])
        with contextlib.ExitStack() as stack:
            for key in sorted({*new_keys, *new_keys.values(), *readers}):
                stack.enter_context(workspace.lock(key, cancel))
            with workspace.store.writing() as state:
                done = rename_in_state(state, manifest, new_keys)
        notes = [_note(manifest.by_key[new]) for new in done.values()]
    return notes + _conflicts(workspace, manifest)


def rename_in_state(state: Transaction, manifest: Manifest, locked: Collection[str]) -> dict[str, str]:
    """Carry out and return the pending renames of some old keys. The stable names are left to `follow_renames`."""
    new_keys = {old: new for old, new in pending_renames(state, manifest).items() if old in locked}
    if new_keys and (unfinished := state.erasures.unfinished()):
        raise PuppiError(
            f"An erasure of {unfinished[0].asset} is unfinished, and {min(new_keys)} cannot be renamed until it has "
            "ended. Put the old key back, and put right what stops the erasure."
        )
    for old, new in new_keys.items():
        Renames(state.connection, state.environment).rename(old, new)
    return new_keys


def follow_renames(workspace: Workspace, manifest: Manifest, known: Mapping[str, AssetMetadata]) -> list[str]:
    """Give renamed assets their new stable names, and remove the old ones. Return a warning for each that stays."""
    warnings, in_use = [], {asset.stable_name for asset in manifest.assets if asset.role is not Role.DESTINATION}
    for key in (key for key, metadata in known.items() if metadata.former_names):
        with workspace.try_lock(key) as lock, workspace.storages(manifest) as storages:
            if not lock:
                continue
            found = workspace.store.states([key], {key: ()})[key]
            role = found.newest.content.role if found.newest else Role.MODEL
            try:
                Publisher(workspace, lock, storages, found, role).follow_rename(in_use)
            except PuppiError as error:
                warnings.append(
                    f"The old stable name of {key} still shows its rows from before the rename, and each run tries "
                    f"to remove it. {workspace.redactor.text(str(error))}"
                )
    return warnings


def _is_built(state: Transaction, key: str) -> bool:
    return state.versions.has_versions(key) or bool(state.versions.metadata(key).partition_set)


def _note(asset: AssetSpec) -> str:
    note = f"{asset.renamed_from} is now {asset.key}."
    if asset.role is Role.DESTINATION and not (asset.table or asset.path):
        return f"{note} Its target is named after its key, so it delivers to a new one, and the old one stays as it is."
    return note


def _conflicts(workspace: Workspace, manifest: Manifest) -> list[str]:
    if workspace.is_preview or not (heirs := [asset for asset in manifest.assets if asset.renamed_from]):
        return []
    with workspace.store.reading() as state:
        return [
            f"{asset.key} has versions of its own, so those of {old} did not follow. To keep it as it is, use "
            f"`puppi drop {old}`. To go on from {old}, declare that again, use `puppi drop {asset.key}`, and rename."
            for asset in heirs
            if _is_built(state, old := asset.renamed_from or "")
        ]


def _renamed(state: AssetState, new_keys: Mapping[str, str]) -> AssetState:
    key = new_keys.get(state.key, state.key)
    latests = {
        label: Latest(
            attrs.evolve(each.materialization, asset=key), with_keys(each.consumed, new_keys), each.checked_at
        )
        for label, each in state.latests.items()
    }
    metadata = attrs.evolve(with_input_keys(state.metadata, new_keys), stem=state.metadata.stem or state.key)
    return AssetState(key, latests, metadata)
