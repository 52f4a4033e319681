"""A web server on loopback that answers as a test tells it to."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import attrs


@attrs.frozen
class FakeRequest:
    """A request that a `FakeServer` received."""

    # Such as `GET`.
    method: str
    # The server's own URL, for links.
    base: str
    # The path, without the query.
    path: str
    # The query's parameters, decoded. One that is repeated has its last value, and one that is empty is left out.
    query: dict[str, str]
    # The headers, by their names in any case.
    headers: Message
    body: bytes
    # When it came, as `time.time()` gives it.
    time: float
    # The path and the query, exactly as they were sent.
    target: str = ""

    def json(self) -> Any:
        """Parse the body as JSON."""
        return json.loads(self.body)

    def form(self) -> dict[str, str]:
        """Parse the body as a form, such as a request for an OAuth2 token."""
        return dict(parse_qsl(self.body.decode()))


class FakeServer:
    """A web server on loopback for tests. Use it in a `with`.

    `answer(request)` returns a body, or a tuple of a status, a body and perhaps headers. None drops the connection.
    A body is bytes, or else is sent as JSON.
    """

    def __init__(self, answer: Callable[[FakeRequest], Any] | None = None) -> None:
        # The function that answers, which a test may replace. With none, each answer is an empty 200.
        self.answer: Callable[[FakeRequest], Any] | None = answer
        # The requests so far, in order.
        self.requests: list[FakeRequest] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *arguments: _Handler(self, *arguments))
        # Where it listens, such as `http://127.0.0.1:40123`.
        self.url: str = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, fake: FakeServer, *arguments: Any) -> None:
        self._fake = fake
        super().__init__(*arguments)

    def _respond(self) -> None:
        fake, parts, body = self._fake, urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        query = dict(parse_qsl(parts.query))
        request = FakeRequest(self.command, fake.url, parts.path, query, self.headers, body, time.time(), self.path)
        fake.requests.append(request)
        if (answer := fake.answer(request) if fake.answer else b"") is None:
            return
        parted: Any = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        status, content, headers = parted
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(content), "Date": self.date_time_string(), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_HEAD = do_PUT = do_PATCH = do_DELETE = _respond
