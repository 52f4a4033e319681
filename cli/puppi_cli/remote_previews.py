"""The `Previews` of a server, through its HTTP API."""

from __future__ import annotations

from collections.abc import Callable

from puppi.data.json_text import Json
from puppi.engine.api.protocol import Engine, Previews
from puppi.plugin import Event
from puppi.project.deployment import Deployment
from puppi_cli.remote import ApiClient, RemoteEngine, deployment_fields, environment_path


class RemotePreviews(Previews):
    def __init__(self, client: ApiClient, observe: Callable[[Event], None]) -> None:
        self._client, self._observe = client, observe

    def open(
        self, name: str, base: str, deployment: Deployment, *, refresh: bool = False, expires: float | None = None
    ) -> Engine:
        body = {"name": name, **deployment_fields(deployment), "refresh": refresh, "expires": expires}
        self._client.call("POST", f"{environment_path(base)}/previews", body)
        return RemoteEngine(self._client, name, self._observe)

    def base_of(self, name: str) -> str | None:
        found = next((each for each in self._client.fetch_pages("/environments") if each["name"] == name), {})
        return found.get("base")

    def changes(self, name: str, samples: int) -> Json:
        return dict(self._client.call("GET", f"{environment_path(name)}/changes", samples=samples))

    def promote(self, name: str, *, dry_run: bool = False, deployment: str | None = None) -> Json:
        body = {"dry_run": dry_run, "deployment": deployment}
        return dict(self._client.call("POST", f"{environment_path(name)}/promote", body))

    def drop(self, name: str, *, dry_run: bool = False) -> Json:
        return dict(self._client.call("DELETE", environment_path(name), dry_run=dry_run))
