"""Removes an environment: its stable names, its data, what its producers hold elsewhere, and last its records."""

from __future__ import annotations

import threading

from puppi.data.json_text import Json
from puppi.engine.execution.siblings import call_retire
from puppi.engine.hosting.deployments import active_deployment
from puppi.engine.hosting.host import Host
from puppi.engine.previews.places import clear_for_drop, sessions_of, unreachable_notes
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.deployment import Deployment
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.spi.storage import Storage
from puppi.state.preview_store import origin_id
from puppi.state.store import Transaction


def remove_environment(host: Host, workspace: Workspace, cancel: threading.Event, *, dry_run: bool = False) -> Json:
    """Remove an environment with its previews, and report what went. After a kill, a second call finishes it."""
    name, number = workspace.environment.name, workspace.environment.id
    with workspace.store.reading() as state:
        previews = [key for key, row in state.overview.records().items() if row["base"] == number]
        report = {"name": name, "previews": previews, **_holdings(state), "dry_run": dry_run}
    report["base"] = workspace.base.environment.name if workspace.base else None
    deployment = active_deployment(host, workspace)
    report["notes"] = _unreachable(workspace, deployment.manifest) if deployment else []
    if dry_run:
        report["notes"] += _retire(host, workspace, deployment, dry_run=True)
        return report
    for each in (workspace, *map(host.workspace, previews)):
        with each.store.reading() as state:
            _expect_idle(state, each)
    with workspace.store.writing() as state:
        # Or a schedule would build it again meanwhile.
        state.settings.set_schedules(dict.fromkeys(state.settings.schedules()))
    for preview in previews:
        remove_environment(host, host.workspace(preview), cancel)
    if deployment:
        # The data first, since that is refused in a copy of the project, whose original needs what producers hold.
        _remove_data(workspace, deployment.manifest, cancel)
        report["notes"] += _retire(host, workspace, deployment, dry_run=False)
    with workspace.store.writing() as state:
        _expect_idle(state, workspace)
        if any(row["base"] == number for row in state.overview.records().values()):
            raise PuppiError(f"A preview of {name} was made meanwhile. Drop {name} again.")
        state.overview.remove_environment(number, origin_id(number))
    return report


def _retire(host: Host, workspace: Workspace, deployment: Deployment | None, *, dry_run: bool) -> list[str]:
    if deployment is None or workspace.is_preview:
        return []
    with workspace.store.reading() as state:
        keys = {*state.versions.keys(), *deployment.manifest.by_key}
    return call_retire(host.workers(workspace, deployment), keys, dry_run=dry_run)


def _holdings(state: Transaction) -> Json:
    assets = []
    for key in state.versions.keys():  # noqa: SIM118 - not a dict
        history, latests = state.versions.history(key), set(state.versions.latest_ids(key).values())
        inherited = state.versions.held_elsewhere(key) if state.settings.environment()["base"] else set()
        if own := [found for found in history if found.id not in inherited]:
            rows = sum(found.version.row_count for found in own if found.id in latests)
            assets.append({"asset": key, "role": str(own[0].content.role), "versions": len(own), "row_count": rows})
    return {
        "assets": assets,
        "secrets": sorted(state.settings.secrets()),
        "deployments": len(state.settings.deployments()),
    }


def _unreachable(workspace: Workspace, manifest: Manifest) -> list[str]:
    with workspace.store.reading() as state:
        used = {name for metadata in state.versions.all_metadata().values() for name in metadata.storages}
    notes = unreachable_notes(workspace, manifest, used)
    delivers = not workspace.base and any(asset.role is Role.DESTINATION for asset in manifest.assets)
    return notes + ["What its destinations have delivered stays in their targets."] * delivers


def _expect_idle(state: Transaction, workspace: Workspace) -> None:
    if active := state.journal.active_runs():
        name, run = workspace.environment.name, active[0]["id"]
        raise PuppiError(f"Run {run} of {name} has not ended. Let it end, or use `puppi cancel {run} --env {name}`.")


def _remove_data(workspace: Workspace, manifest: Manifest, cancel: threading.Event) -> None:
    with workspace.store.reading() as state:
        known = {key: each for key, each in state.versions.all_metadata().items() if each.storages or each.mark.count}
    clear_for_drop(workspace, manifest, known, cancel, workspace.environment.name)
    with workspace.storages(manifest) as storages:
        found = (sessions_of(workspace, manifest, storages, key, metadata) for key, metadata in known.items())
        for storage in {id(each): each for sessions in found for _, each in sessions}.values():
            if isinstance(storage, Storage):
                storage.abandon()
