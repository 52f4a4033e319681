"""Test a pipeline, or a plugin. Only the suites and the `puppi_project` fixture need pytest."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from puppi.protocol.results import CheckOutcome
from puppi.testing.assets import AssetResult, run_asset
from puppi.testing.projects import CommandResult, Project
from puppi.testing.web import FakeRequest, FakeServer

if TYPE_CHECKING:
    from puppi.testing.connectors import connector_suite
    from puppi.testing.fixtures import puppi_project
    from puppi.testing.storages import storage_suite
    from puppi.testing.targets import target_suite

_LATE = {
    "connector_suite": "puppi.testing.connectors",
    "puppi_project": "puppi.testing.fixtures",
    "storage_suite": "puppi.testing.storages",
    "target_suite": "puppi.testing.targets",
}

__all__ = [
    "AssetResult",
    "CheckOutcome",
    "CommandResult",
    "FakeRequest",
    "FakeServer",
    "Project",
    "connector_suite",
    "puppi_project",
    "run_asset",
    "storage_suite",
    "target_suite",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(f"module 'puppi.testing' has no attribute {name!r}")
        return getattr(importlib.import_module(_LATE[name]), name)
