"""Completes a request from what the state knows of earlier runs."""

from __future__ import annotations

from puppi.engine.planning.requests import Request
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest


def completed(workspace: Workspace, manifest: Manifest, request: Request) -> Request:
    return request
