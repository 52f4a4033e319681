"""The `Previews` of a server, through its HTTP API."""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable

from puppi.data.json_text import Json
from puppi.engine.api.protocol import Engine, Previews
from puppi.plugin import Event
from puppi.project.deployment import Deployment
from puppi_cli.remote import ApiClient, RemoteEngine, segment


class RemotePreviews(Previews):
    def __init__(self, client: ApiClient, observe: Callable[[Event], None]) -> None:
        self._client, self._observe = client, observe
        self.cancel = threading.Event()

    def open(
        self, name: str, base: str, deployment: Deployment, *, refresh: bool = False, expires: float | None = None
    ) -> Engine:
        build = {"manifest": deployment.text, "bundle": base64.b64encode(deployment.bundle).decode()}
        self._client.call(
            "POST", f"{_path(base)}/previews", {"name": name, **build, "refresh": refresh, "expires": expires}
        )
        return RemoteEngine(self._client, name, self._observe)

    def base_of(self, name: str) -> str | None:
        found = next((each for each in self._client.fetch_pages("/environments") if each["name"] == name), {})
        return found.get("base")

    def changes(self, name: str, samples: int) -> Json:
        return dict(self._client.call("GET", f"{_path(name)}/changes", samples=samples))

    def promote(self, name: str, *, dry_run: bool = False, deployment: str | None = None) -> Json:
        return dict(self._client.call("POST", f"{_path(name)}/promote", {"dry_run": dry_run, "deployment": deployment}))

    def drop(self, name: str, *, dry_run: bool = False) -> Json:
        return dict(self._client.call("DELETE", _path(name), dry_run=dry_run))


def _path(environment: str) -> str:
    return f"/environments/{segment(environment)}"
