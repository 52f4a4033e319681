"""Checks, stores and activates deployments."""

from __future__ import annotations

import base64
import datetime as dt
from typing import Any

from puppi.engine.execution.probes import expect_loadable
from puppi.engine.execution.reports import deployment_id, iso_time
from puppi.engine.hosting.host import Host
from puppi.engine.planning.previews import renames_in
from puppi.engine.versions.renames import expect_no_misspelling, states_once_renamed
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError, suggest
from puppi.project.bundle import unpack
from puppi.project.deployment import Deployment
from puppi.project.manifest import Manifest
from puppi.project.schedules import next_fire, read_schedule, zone_of
from puppi.state.store import Transaction


def read_deployment(manifest: str, bundle: str) -> Deployment:
    """Read a deployment from a manifest's text and a bundle in base64, and take neither on trust."""
    try:
        deployment = Deployment(Manifest.from_json(manifest), base64.b64decode(bundle, validate=True))
        found = deployment.manifest
        used = {name for asset in found.by_key.values() for name in asset.needed_connections}
        if not used <= found.connections.keys() or "\\u0000" in deployment.text or not deployment.digest:
            raise ValueError
    except PuppiError:
        raise
    except Exception:
        raise PuppiError("The manifest or the bundle is not one that `puppi build` wrote. Build it again.") from None
    if found.entry not in unpack(deployment.bundle):
        raise PuppiError(f"The bundle lacks its entry, {found.entry}. Build it again.")
    return deployment


def check_schedules(manifest: Manifest) -> None:
    for asset in manifest.assets:
        try:
            if asset.schedule:
                zone_of(read_schedule(asset.schedule))
        except PuppiError as error:
            raise PuppiError(f"{asset.location}: {asset.key!r}: {error}") from None


def make_active(host: Host, state: Transaction, deployment: Deployment, asked_by: str | None = None) -> int:
    """Store a deployment and make it the active one. A schedule that is new, or edited, counts from now.

    A preview has no schedules.
    """
    number = state.settings.store_deployment(deployment.digest, deployment.text, deployment.bundle)
    if state.settings.environment()["deployment"] != number:
        check_schedules(deployment.manifest)
        state.settings.activate(number, asked_by)
        if state.settings.environment()["base"]:
            return number
        now, held = host.clock(), state.settings.schedules()
        wanted = {asset.key: asset.schedule for asset in deployment.manifest.assets if asset.schedule}
        changed = {key: new for key, new in wanted.items() if key not in held or held[key]["schedule"] != new}
        state.settings.set_schedules(dict.fromkeys(held.keys() - wanted.keys()))
        state.settings.set_schedules({key: (new, next_fire(new, now).timestamp()) for key, new in changed.items()})
    return number


def active_deployment(host: Host, workspace: Workspace) -> Deployment | None:
    with workspace.store.reading() as state:
        number = state.settings.environment()["deployment"]
    return host.deployment(number) if number else None


def find_deployment(host: Host, workspace: Workspace, prefix: str) -> Deployment:
    with workspace.store.reading() as state:
        found = [row["id"] for row in state.settings.deployments() if row["digest"].startswith(prefix)]
    if len(found) != 1 or len(prefix) < 4:
        raise NotFound(f"{prefix!r} is not the id of one deployment. `puppi deployments` lists them.")
    return host.deployment(found[0])


def list_deployments(workspace: Workspace) -> list[dict[str, Any]]:
    with workspace.store.reading() as state:
        rows, current = state.settings.deployments(), state.settings.environment()["deployment"]
        activated = {row["deployment"]: row["time"] for row in reversed(state.settings.activations())}
    return [
        {
            "id": deployment_id(row["digest"]),
            "active": row["id"] == current,
            "created_at": iso_time(row["created_at"]),
            "activated_at": iso_time(activated.get(row["id"])),
        }
        for row in rows
    ]


def deploy(
    host: Host, workspace: Workspace, deployment: Deployment, *, activate: bool, asked_by: str | None
) -> dict[str, Any]:
    """Check a deployment, store it, and report what it changes. If it is refused, nothing changes."""
    manifest, before = deployment.manifest, active_deployment(host, workspace)
    check_schedules(manifest)
    for name, spec in manifest.connections.items():
        if spec.config_schema is None or spec.secret_fields is None:
            raise PuppiError(
                f"Nothing describes the fields of connection {name!r}. Install puppi-adapter-{spec.type} and build "
                "again, or set both `config_schema` and `secret_fields`."
            )
    if activate:
        workspace.check_variables(manifest)
        expect_no_misspelling(workspace, manifest)
    expect_loadable(host.workers(workspace, deployment))
    warnings = _check_bindings(workspace, manifest, strictly=activate and not workspace.is_local)
    with workspace.store.writing() as state:
        number = state.settings.store_deployment(deployment.digest, deployment.text, deployment.bundle)
        if activate:
            make_active(host, state, deployment, asked_by)
        is_active = state.settings.environment()["deployment"] == number
    states = states_once_renamed(workspace, manifest, manifest.by_key)
    now = dt.datetime.now(dt.UTC)
    verdicts = {
        key: workspace.planner_over(manifest, asset, states).verdict(now)[1] for key, asset in manifest.by_key.items()
    }
    return {
        "id": deployment_id(deployment.digest),
        "environment": workspace.environment.name,
        "active": is_active,
        **manifest_changes(before.manifest if before else None, manifest),
        "stale": [{"asset": key, "reasons": list(map(str, reasons))} for key, reasons in verdicts.items() if reasons],
        "warnings": warnings,
    }


def manifest_changes(before: Manifest | None, after: Manifest) -> dict[str, Any]:
    old, new = before.by_key if before else {}, after.by_key
    renames = renames_in(after, old)
    both = [key for key in new if key in old]
    return {
        "added": [key for key in new if key not in old and key not in renames],
        "removed": [key for key in old if key not in new and key not in renames.values()],
        "renamed": [{"from": was, "to": key} for key, was in renames.items()],
        "changed": [key for key in both if old[key].code_version != new[key].code_version],
        "rescheduled": [key for key in both if old[key].schedule != new[key].schedule],
    }


def _check_bindings(workspace: Workspace, manifest: Manifest, *, strictly: bool) -> list[str]:
    used = {name for asset in manifest.assets for name in asset.needed_connections}
    warnings = []
    for name in sorted(used | {entry.connection for entry in manifest.notify}):
        try:
            workspace.connection(manifest, name)
        except PuppiError as error:
            if strictly and name in workspace.bindings.bindings:
                workspace.bindings.check(name, manifest.connections[name])
            warnings.append(str(error))
    for name in sorted(workspace.overrides.keys() - manifest.vars.keys()):
        warnings.append(f"The variable {name!r} is set here, and is not declared.{suggest(name, manifest.vars)}")
    return warnings
