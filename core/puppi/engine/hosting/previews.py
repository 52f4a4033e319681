"""Makes previews, finds those of an environment, and removes the idle ones."""

from __future__ import annotations

import logging
import threading
import time

import attrs

from puppi.data.records import dump
from puppi.engine.execution.run import Run
from puppi.engine.hosting.deployments import active_deployment
from puppi.engine.hosting.host import Host, check_name
from puppi.engine.hosting.removal import remove_environment
from puppi.engine.planning.previews import keys_to_preview
from puppi.engine.planning.requests import Request
from puppi.engine.previews.preview import Preview
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import Manifest
from puppi.state.preview_store import PreviewRecord
from puppi.state.previews import Previews
from puppi.state.statements import Record

MAX_PREVIEWS = 100
_log = logging.getLogger("puppi")


def start_preview(host: Host, name: str, base: Workspace, **settings: float | str | None) -> Workspace:
    """Open the preview `name` of an environment, and make it if need be. `settings` go into its record."""
    check_name(name)
    base_name, given = base.environment.name, {field: value for field, value in settings.items() if value is not None}
    if base.base:
        raise PuppiError(f"{base_name!r} is a preview itself. Give its base, {base.base.environment.name!r}.")
    with base.store.writing() as state:
        known = state.overview.records()
        if (found := known.get(name)) is None:
            if len(_previews_among(known, base)) >= MAX_PREVIEWS:
                raise PuppiError(f"{base_name!r} has {MAX_PREVIEWS} previews, the limit. Use `puppi env drop` on one.")
            record = PreviewRecord(deployment=state.settings.active_digest())
            previews = Previews.create(state.connection, name, base.environment.id, record)
        elif found["base"] is None:
            raise PuppiError(f"{name!r} is an ordinary environment, and not a preview. Choose another name.")
        elif found["base"] != base.environment.id:
            other = next(key for key, row in known.items() if row["id"] == found["base"])
            raise PuppiError(f"{name!r} is a preview of {other!r}. Give that as --base, or choose another name.")
        else:
            previews = Previews(state.connection, found["id"], found["base"])
        previews.save(attrs.evolve(previews.record(), **given))  # type: ignore[arg-type]
    return host.workspace(name)


def previews_of(host: Host, base: Workspace, cancel: threading.Event) -> list[Preview]:
    with host.store.reading() as state:
        names = _previews_among(state.overview.records(), base)
    return [as_preview(host, host.workspace(name), cancel) for name in names]


def as_preview(host: Host, workspace: Workspace, cancel: threading.Event) -> Preview:
    """Pair a preview with its active deployment, or with its base's if it has none yet."""
    assert workspace.base
    deployment = active_deployment(host, workspace) or active_deployment(host, workspace.base)
    return Preview(
        workspace, deployment.manifest if deployment else Manifest(entry="", assets=(), connections={}), cancel
    )


def rebuild_models(host: Host, preview: Preview) -> None:
    """Build the models of a preview's change again, and read no source."""
    workspace, manifest, request = preview.workspace, preview.manifest, Request(spares_unchanged=True)
    if (deployment := active_deployment(host, workspace)) is None:
        return
    preview.follow_code()
    keys = [k for k in keys_to_preview(manifest, request, (), preview.roots()) if not manifest.by_key[k].is_source]
    workers = host.workers(workspace, deployment)
    workers.expect_bound(keys)
    with workspace.store.writing() as state:
        number = state.journal.add_run(deployment.number or 0, dump(request), keys, host.owner)
    Run(
        workers=workers, number=number, request=request, keys=keys, observe=lambda _: None, cancel=preview.cancel
    ).execute()


def expires_at(record: Record) -> float:
    return float(record["used_at"] + record["preview"]["expires"])


def expire_previews(host: Host, base: Workspace | None = None, *, dry_run: bool = False) -> list[str]:
    """Remove and name the previews that have been idle too long: those of one environment, or with None of all."""
    with host.store.reading() as state:
        known = state.overview.records()
    names = _previews_among(known, base) if base else [name for name, row in known.items() if row["base"]]
    expired = []
    for name in (name for name in names if expires_at(known[name]) < time.time()):
        try:
            if not dry_run:
                remove_environment(host, host.workspace(name), threading.Event())
            expired.append(name)
        except PuppiError as error:
            _log.warning("The preview %s has expired, and could not be removed. %s", name, error)
    return expired


def _previews_among(known: dict[str, Record], base: Workspace) -> list[str]:
    return [name for name, row in known.items() if row["base"] == base.environment.id]
