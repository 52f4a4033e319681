"""Opens the right kind of engine for an environment."""

from __future__ import annotations

from collections.abc import Callable

from puppi.engine.api.local import LocalEngine
from puppi.engine.hosting.host import Host
from puppi.engine.versions.workspace import Workspace
from puppi.project.deployment import Deployment
from puppi.protocol.events import Event


def engine_for(
    host: Host,
    workspace: Workspace,
    deployment: Deployment | None,
    observe: Callable[[Event], None] = lambda event: None,
    asked_by: str | None = None,
) -> LocalEngine:
    if not workspace.is_preview:
        return LocalEngine(host, workspace, deployment, observe, asked_by)
    from puppi.engine.api.preview_engine import PreviewEngine

    return PreviewEngine(host, workspace, deployment, observe, asked_by)
