"""The `stripe` connection."""

from __future__ import annotations

from puppi import adapter, hookimpl
from puppi.plugin import Connector
from puppi_adapter_stripe.client import VERSION, Client
from puppi_adapter_stripe.sources import resource

__all__ = ["Client", "resource"]


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type="stripe",
            client=Client,
            client_module=__name__,
            config_schema=dict.fromkeys(("account", "api_version", "base_url"), "string|null"),
            secret_fields=["api_key"],
            field_notes={
                "account": "A connected account's id",
                "api_version": f"Default `{VERSION}`",
                "base_url": "For a stand-in server",
                "api_key": "A secret key, or a restricted one that reads the resource and events",
            },
            sample_binding=dict.fromkeys(("account", "api_version", "base_url")),
        )
    ]
