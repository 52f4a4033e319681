"""The `http` connection: a client for JSON APIs, which other connectors build on."""

from __future__ import annotations

from puppi import adapter, hookimpl
from puppi.plugin import Connector
from puppi_adapter_http.client import Client, HttpError
from puppi_adapter_http.paging import Paging

__all__ = ["Client", "HttpError", "Paging"]


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type="http",
            client=Client,
            client_module=__name__,
            config_schema={
                "base_url": "string|null",
                "headers": "json|null",
                "api_key_header": "string|null",
                "api_key_query": "string|null",
                "timeout_seconds": "float|null",
                "retries": "integer|null",
                "max_wait_seconds": "float|null",
                "max_response_bytes": "integer|null",
            },
            secret_fields=["bearer_token", "api_key", "url"],
            sample_binding={
                "base_url": {"env": "HTTP_BASE_URL", "default": None},
                "bearer_token": {"env": "HTTP_BEARER_TOKEN", "default": None},
                **dict.fromkeys(("headers", "api_key_header", "api_key_query", "api_key", "url")),
                **dict.fromkeys(("timeout_seconds", "retries", "max_wait_seconds", "max_response_bytes")),
            },
        )
    ]
