"""Lists and drops the assets that are no longer declared."""

from __future__ import annotations

import threading
from collections.abc import Callable

from puppi.data.json_text import Json
from puppi.engine.execution.siblings import call_retire
from puppi.engine.execution.workers import Workers
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.previews import previews_of
from puppi.engine.previews.places import clear_for_drop, unreachable_notes
from puppi.engine.previews.preview import Preview
from puppi.engine.reports.versions import latest_report
from puppi.engine.versions.renames import expect_renamed, renames_of
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError, suggest
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.state.renames import Renames
from puppi.state.store import Transaction


def retired_report(workspace: Workspace, manifest: Manifest) -> list[Json]:
    renames = renames_of(workspace, manifest)
    with workspace.store.reading() as state:
        known = state.versions.keys()
        keys = [key for key in known if key not in manifest.by_key and key not in renames]
        states, histories = state.versions.assets(keys), {key: state.versions.history(key) for key in keys}
    return [
        {
            "key": key,
            "role": str(histories[key][0].content.role) if histories[key] else None,
            "versions": len(histories[key]),
            "latest": latest_report(states[key]),
        }
        for key in keys
    ]


def drop_asset(
    host: Host,
    workers: Workers,
    key: str,
    cancel: threading.Event,
    record: Callable[[Transaction, str], None],
    *,
    dry_run: bool,
) -> Json:
    """Remove a retired asset, and report what went. Its records go last, so after a kill a second call finishes it.

    `record` notes the drop in that same transaction.
    """
    workspace, manifest = workers.workspace, workers.manifest
    if key in manifest.by_key:
        deploy = "" if workspace.is_local else ", and deploy"
        raise PuppiError(f"{key} is still declared, at {manifest.by_key[key].location}. First remove that{deploy}.")
    if key in renames_of(workspace, manifest):
        expect_renamed(workspace, manifest)
    retired = {each["key"]: each for each in retired_report(workspace, manifest)}
    if key not in retired:
        raise NotFound(f"There is no retired asset {key!r}.{suggest(key, retired)}")
    previews = previews_of(host, workspace, cancel)
    with workspace.store.reading() as state:
        _expect_unused(workspace, manifest, state, previews, key)
        storages = state.versions.metadata(key).storages
    notes = unreachable_notes(workspace, manifest, storages)
    notes += ["What it has delivered stays in its target."] * (retired[key]["role"] == Role.DESTINATION)
    if not dry_run:
        clear_for_drop(workspace, manifest, [key], cancel, key)
    notes += call_retire(workers, [key], dry_run=dry_run)
    if not dry_run:
        for preview in previews:
            preview.let_go([key])
        with workspace.lock(key, cancel), workspace.store.writing() as state:
            # No erasure could find them afterwards. They go first, while its former keys are on record.
            state.quotes.clear(key, lambda row: False)
            Renames(state.connection, state.environment).forget(key)
            state.quotes.forget_keys(key)
            record(state, f"Versions removed: {retired[key]['versions']:,}.")
    return retired[key] | {"notes": notes, "dry_run": dry_run}


def _expect_unused(
    workspace: Workspace, manifest: Manifest, state: Transaction, previews: list[Preview], key: str
) -> None:
    for preview in previews:
        if any(key in (asset.key, asset.renamed_from) for asset in preview.manifest.assets):
            raise PuppiError(
                f"The preview {preview.name} still uses {key}. Preview it again with the present code, or use "
                f"`puppi env drop {preview.name}`."
            )
    if key in state.journal.pinned():
        raise PuppiError(f"{key} is being read, or an unfinished erasure needs it. Let that end, and drop it again.")
    for found, is_latest in state.versions.borrowers(workspace.data_prefix(key, state.versions.metadata(key))):
        is_declared = found.asset in manifest.by_key
        if is_latest and found.asset != key and (is_declared or found.content.role is not Role.DESTINATION):
            raise PuppiError(
                f"The latest of {found.asset} still reads the data of {key}. First: "
                f"`puppi {'run' if is_declared else 'drop'} {found.asset}`."
            )
