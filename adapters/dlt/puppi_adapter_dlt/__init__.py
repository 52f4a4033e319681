"""dlt resources as Puppi sources, and the `dlt` connection, which holds their settings."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from puppi import adapter, hookimpl
from puppi.plugin import Connector
from puppi_adapter_dlt.client import Client
from puppi_adapter_dlt.example import PIPELINE

if TYPE_CHECKING:
    from puppi_adapter_dlt.declarations import resource, source

__all__ = ["Client", "resource", "source"]

# For the dlt code that a pipeline runs as it is imported, which no context of ours surrounds.
os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
if "dlt" in sys.modules:
    importlib.import_module("puppi_adapter_dlt.import_time")


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type="dlt",
            client=Client,
            client_module=__name__,
            config_schema={"config": "json|null"},
            secret_fields=["secrets"],
            field_notes={
                "config": "What `config.toml` would hold, as a JSON object",
                "secrets": "What `secrets.toml` would hold, as JSON or TOML text",
            },
            sample_binding={"config": {}, "secrets": {"env": "DLT_SECRETS", "default": None}},
        )
    ]


@hookimpl
def puppi_example(type: str) -> str | None:
    return PIPELINE if type == "dlt" else None


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # These import dlt, which describing the connector must not.
        if name not in ("resource", "source"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("puppi_adapter_dlt.declarations"), name)
