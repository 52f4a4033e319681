"""The `github` connection."""

from __future__ import annotations

from puppi import adapter, hookimpl
from puppi.plugin import Connector
from puppi_adapter_github.client import Client
from puppi_adapter_github.sources import resource

__all__ = ["Client", "resource"]


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type="github",
            client=Client,
            client_module=__name__,
            config_schema={"base_url": "string|null"},
            secret_fields=["token"],
            field_notes={
                "base_url": "For Enterprise Server: `https://HOST/api/v3`",
                "token": "Without one, only public data, at a low rate",
            },
            sample_binding={"base_url": None, "token": {"env": "GITHUB_TOKEN", "default": None}},
        )
    ]
