"""Lists and drops the assets that are no longer declared."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from puppi.data.json_text import Json
from puppi.engine.execution.workers import Workers
from puppi.engine.hosting.host import Host
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.state.records import AssetState


def states_once_renamed(workspace: Workspace, manifest: Manifest, keys: Iterable[str]) -> dict[str, AssetState]:
    return workspace.store.states(keys)


def retired_report(workspace: Workspace, manifest: Manifest) -> list[Json]:
    return []


def drop_asset(host: Host, workers: Workers, key: str, cancel: threading.Event, *, dry_run: bool) -> Json:
    return {}
