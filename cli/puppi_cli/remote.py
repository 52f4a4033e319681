"""The `Engine` and `Administration` of a server, through its HTTP API."""

from __future__ import annotations

import base64
import contextlib
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import httpx

from puppi import PuppiError, TransientError
from puppi.data.json_text import Json
from puppi.data.parameters import spell_parameter
from puppi.data.records import dump, load
from puppi.engine.api.protocol import TYPES_HEADER, Administration, ArrowStream, Engine, RowStream
from puppi.errors import NotFound
from puppi.plugin import Event
from puppi.project.deployment import Deployment
from puppi_cli.credentials import LOOPBACK, find_token

if TYPE_CHECKING:
    from puppi.engine.planning.requests import Request

_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 60


class ApiClient:
    """An HTTP client for a server. `hint` says why this one was chosen, for when it cannot be reached."""

    def __init__(self, url: str, hint: str = "", token: str | None = None) -> None:
        try:
            base = httpx.URL(url)
            if base.scheme not in ("http", "https") or not base.host:
                raise httpx.InvalidURL("")
            token = token or find_token(url)
            self._http = httpx.Client(
                base_url=base.copy_with(path=f"{base.path.rstrip('/')}/api/v1"),
                headers={b"Authorization": f"Bearer {token}".encode("ascii")} if token else {},
                timeout=httpx.Timeout(None, connect=10),
                # Loading certificates is slow, and a proxy has no business with loopback.
                verify=base.scheme == "https",
                trust_env=base.host not in LOOPBACK,
            )
        except httpx.InvalidURL:
            raise PuppiError("The engine's URL is not valid. Write it like https://puppi.example.com.") from None
        except UnicodeError:
            raise PuppiError("PUPPI_API_TOKEN holds characters that no token has. Correct it.") from None
        self.name, self._hint = str(base.copy_with(userinfo=b"", query=None)), hint

    @contextlib.contextmanager
    def stream(self, method: str, path: str, body: Any = None, **params: Any) -> Iterator[httpx.Response]:
        given = {name: value for name, value in params.items() if value is not None}
        content = None if body is None else json.dumps(body)
        try:
            with self._http.stream(
                method, path, params=given, content=content, headers={"Content-Type": "application/json"}
            ) as response:
                if not response.is_success:
                    raise self._error_of(response)
                yield response
        except httpx.HTTPError as error:
            reason = (
                "the token is malformed"
                if isinstance(error, httpx.LocalProtocolError)
                else str(error) or type(error).__name__
            )
            raise TransientError(
                f"Cannot reach the engine at {self.name}: {reason}. {self._hint or 'Check that it is up.'}"
            ) from None
        except (ValueError, httpx.InvalidURL):
            raise PuppiError(
                f"A request to {self.name} or its answer made no sense. Check the URL, and the arguments."
            ) from None

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        with self.stream(method, path, body, **params) as response:
            return json.loads(response.read())

    def fetch_pages(self, path: str, most: int | None = None, size: int = 5000, **params: Any) -> list[Json]:
        items: list[Json] = []
        cursor = "0"
        while cursor and (most is None or len(items) < most):
            found = self.call("GET", path, cursor=cursor, limit=min(size, (most or 2**62) - len(items)), **params)
            items, cursor = items + found["items"], found["next"]
        return items

    def close(self) -> None:
        self._http.close()

    def _error_of(self, response: httpx.Response) -> PuppiError:
        try:
            message = str(json.loads(response.read())["error"])
        except (ValueError, LookupError, TypeError):
            message = (
                f"{self.name} answered {response.status_code} {response.reason_phrase}. Check that it is a Puppi "
                "engine."
            )
        kinds = {404: NotFound, **dict.fromkeys((502, 503, 504), TransientError)}
        return kinds.get(response.status_code, PuppiError)(message)


def segment(name: str) -> str:
    """Escape a name as one segment of a URL's path. Dots are escaped too, or `..` would climb the path."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%20"


def environment_path(name: str) -> str:
    return f"/environments/{segment(name)}"


def deployment_fields(deployment: Deployment) -> Json:
    return {"manifest": deployment.text, "bundle": base64.b64encode(deployment.bundle).decode()}


class RemoteAdministration(Administration):
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    def _call(self, method: str, path: str, body: Any = None) -> Json:
        return dict(self._client.call(method, path, body))

    def environments(self) -> list[Json]:
        return self._client.fetch_pages("/environments")

    def create_environment(self, name: str) -> Json:
        return self._call("POST", "/environments", {"name": name})

    def environment(self, name: str) -> Json:
        return self._call("GET", environment_path(name))

    def pause(self, name: str, paused: bool) -> Json:
        return self._call("POST", f"{environment_path(name)}/{'pause' if paused else 'resume'}")

    def configure(self, name: str, bindings: Mapping[str, Json | None], values: Mapping[str, str | None]) -> Json:
        return self._call("PATCH", environment_path(name), {"bindings": bindings, "secrets": values})

    def set_variables(self, name: str, values: Mapping[str, Any]) -> Json:
        return self._call("PATCH", f"{environment_path(name)}/variables", {"variables": values})

    def tokens(self) -> list[Json]:
        return self._client.fetch_pages("/tokens")

    def create_token(self, name: str | None, scope: str) -> Json:
        return self._call("POST", "/tokens", {"name": name, "scope": scope})

    def revoke_token(self, name: str) -> Json:
        return self._call("DELETE", f"/tokens/{segment(name)}")


class RemoteEngine(Engine):
    def __init__(self, client: ApiClient, environment: str, observe: Callable[[Event], None]) -> None:
        self._client, self._environment, self._observe = client, environment, observe
        self._base = environment_path(environment)
        self.cancel = threading.Event()

    def _post(self, path: str, body: Any = None) -> Json:
        return dict(self._client.call("POST", self._base + path, body))

    def _get(self, path: str, **params: Any) -> Json:
        return dict(self._client.call("GET", self._base + path, **params))

    def submit(self, request: Request) -> Json:
        return self._post("/runs", self._body(request))

    def _body(self, request: Request) -> Json:
        if request.exclude or request.failed or request.since is not None:
            self._expect_upgraded("--exclude, --failed and --since")
        return dict(dump(request))

    def _expect_upgraded(self, options: str) -> None:
        """Refuse a server of release 0.1.0, which would pass over these options in silence."""
        if "base" not in self._get(""):
            raise PuppiError(f"The server at {self._client.name} is too old for {options}. Upgrade it.")

    def run(self, request: Request) -> Json:
        return self._follow(self.submit(request)["id"], self._observe)

    def _follow(self, run: str, observe: Callable[[Event], None]) -> Json:
        """Pass a run's events on until it ends, and return its report."""
        cursor, cancelled, heard = "0", False, time.monotonic()
        while True:
            try:
                if self.cancel.is_set() and not cancelled:
                    cancelled = True
                    with contextlib.suppress(PuppiError):
                        self.request_cancel(run)
                found = self._get(f"/runs/{run}/events", cursor=cursor)
                for event in found["items"]:
                    observe(load(event, Event))
                cursor, heard = found["next"], time.monotonic()
                if found["done"]:
                    report = self.status(run)
                    observe(Event(kind="run_finished", run=run, environment=self._environment, data=report))
                    return report
            except TransientError as error:
                if cancelled or time.monotonic() - heard > _OUTAGE_SECONDS:
                    raise PuppiError(f"{error} To see how the run went: `puppi status {run}`.") from None
            time.sleep(_POLL_SECONDS)

    def _act(self, starts: str, waits: str, body: Json, observe: Callable[[Event], None]) -> Json:
        """Start an action as a run, and return its result. A server of release 0.1.0 has only a route that `waits`."""
        try:
            run = self._post(starts, body)["id"]
        except NotFound:
            return self._post(waits, body)
        self._follow(run, observe)
        return self._get(f"/runs/{run}/result")

    def plan(self, request: Request) -> list[Json]:
        return list(self._client.call("POST", f"{self._base}/plan", self._body(request)))

    def preview(self, key: str, partition: str | None, limit: int, log: Callable[[str, str], None]) -> Json:
        def observe(event: Event) -> None:
            if event.kind == "log":
                log(event.data["level"], event.data["message"])

        report = self._act("/trials", "/preview", {"key": key, "partition": partition, "limit": limit}, observe)
        for line in report.pop("logs", ()):
            log(line["level"], line["message"])
        return report

    def doctor(self) -> list[Json]:
        return list(self._client.call("POST", f"{self._base}/doctor"))

    def deploy(self, deployment: Deployment, *, activate: bool = True) -> Json:
        return self._post("/deployments", {**deployment_fields(deployment), "activate": activate})

    def deployments(self) -> list[Json]:
        return self._client.fetch_pages(f"{self._base}/deployments")

    def activate(self, deployment: str) -> Json:
        return self._post(f"/deployments/{segment(deployment)}/activate")

    def assets(self, key: str | None = None) -> list[Json]:
        return [self._get(f"/assets/{segment(key)}")] if key else self._client.fetch_pages(f"{self._base}/assets")

    def lineage(self, key: str | None = None) -> list[Json]:
        return self._client.fetch_pages(f"{self._base}/lineage", key=key)

    def column_lineage(self, key: str, column: str) -> Json:
        return self._get(f"/lineage/{segment(key)}", column=column)

    def history(self, key: str, partition: str | None = None) -> list[Json]:
        return self._client.fetch_pages(f"{self._base}/history/{segment(key)}", partition=partition)

    def show(
        self, key: str, at: str | None, partition: str | None, limit: int | None
    ) -> contextlib.AbstractContextManager[RowStream]:
        return self._rows("GET", f"/rows/{segment(key)}", at=at, partition=partition, limit=limit)

    def query(self, sql: str) -> contextlib.AbstractContextManager[RowStream]:
        return self._rows("POST", "/query", {"sql": sql})

    def show_arrow(
        self, key: str, at: str | None, partition: str | None, limit: int | None
    ) -> contextlib.AbstractContextManager[ArrowStream]:
        return self._arrow("GET", f"/rows/{segment(key)}", at=at, partition=partition, limit=limit)

    def query_arrow(self, sql: str, params: Sequence[Any]) -> contextlib.AbstractContextManager[ArrowStream]:
        return self._arrow("POST", "/query", {"sql": sql, "params": spell_parameter(list(params))})

    def diff(self, key: str, ids: Sequence[str], partition: str | None, samples: int, *, why: bool = False) -> Json:
        pair = dict(zip("ab", ids, strict=False))
        return self._get(f"/diff/{segment(key)}", **pair, partition=partition, samples=samples, why=why or None)

    def runs(self, limit: int) -> list[Json]:
        return self._client.fetch_pages(f"{self._base}/runs", limit, 200)

    def status(self, run: str | None = None) -> Json:
        return self._get(f"/runs/{segment(run or 'latest')}")

    def logs(self, run: str | None = None, asset: str | None = None) -> list[Json]:
        return self._client.fetch_pages(f"{self._base}/runs/{segment(run or self.status()['id'])}/logs", asset=asset)

    def request_cancel(self, run: str) -> Json:
        return self._post(f"/runs/{segment(run)}/cancel")

    def release(self, key: str, materialization: str, *, if_latest: str | None = None) -> Json:
        body = {"key": key, "materialization": materialization, "if_latest": if_latest}
        return self._act("/releases", "/release", body, self._observe)

    def rollback(
        self,
        key: str,
        to: str | None = None,
        partition: str | None = None,
        *,
        dry_run: bool = False,
        if_latest: str | None = None,
        finish: bool = False,
    ) -> Json:
        if finish:
            self._expect_upgraded("--finish")
        body = {
            "key": key,
            "to": to,
            "partition": partition,
            "if_latest": if_latest,
            "finish": finish,
            "dry_run": dry_run,
        }
        return self._post("/rollback", body) if dry_run else self._act("/rollbacks", "/rollback", body, self._observe)

    def erase(self, key: str, where: str, *, dry_run: bool = False) -> Json:
        # In the body, since a URL is logged.
        return self._post("/erase", {"key": key, "where": where, "dry_run": dry_run})

    def retired(self) -> list[Json]:
        return self._client.fetch_pages(f"{self._base}/retired")

    def drop(self, key: str, *, dry_run: bool = False) -> Json:
        return self._post("/drop", {"key": key, "dry_run": dry_run})

    def gc(self, *, dry_run: bool = False, reclaim: bool = False) -> Json:
        return self._post("/gc", {"dry_run": dry_run} | ({"reclaim": True} if reclaim else {}))

    @contextlib.contextmanager
    def _arrow(self, method: str, path: str, body: Any = None, **params: Any) -> Iterator[ArrowStream]:
        import pyarrow as pa

        with tempfile.TemporaryFile() as file:
            # Whole before any is read, since Arrow takes a stream that is cut between two batches for a shorter one.
            with self._client.stream(method, self._base + path, body, format="arrow", **params) as response:
                if TYPES_HEADER not in response.headers:
                    raise PuppiError(f"The server at {self._client.name} is too old to send Arrow. Upgrade it.")
                file.writelines(response.iter_bytes())
            file.seek(0)
            yield ArrowStream(pa.ipc.open_stream(file), response.headers[TYPES_HEADER] == "native")

    @contextlib.contextmanager
    def _rows(self, method: str, path: str, body: Any = None, **params: Any) -> Iterator[RowStream]:
        with self._client.stream(method, self._base + path, body, **params) as response:
            lines = response.iter_lines()

            def rows() -> Iterator[Json]:
                for line in lines:
                    if line.startswith("]"):
                        if fault := json.loads(f'{{"rows": [{line}').get("error"):
                            raise PuppiError(fault)
                        return
                    yield json.loads(line.removeprefix(","))
                raise PuppiError("The engine's answer was cut short. Try again.")

            yield RowStream(json.loads(next(lines, "") + "]}")["columns"], rows())
