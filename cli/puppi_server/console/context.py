"""The handling of a visit to a console page: who it is from, whether it is allowed, and what it asks for."""

from __future__ import annotations

import functools
import hashlib
import hmac
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import anyio
from litestar import Request, Response, route
from litestar.handlers import HTTPRouteHandler

from puppi import PuppiError
from puppi.engine.api.administration import SCOPES
from puppi.engine.api.engines import engine_for
from puppi.engine.api.local import LocalEngine
from puppi.engine.reports.activity import ActivityReports
from puppi.engine.versions.lookup import is_id
from puppi.engine.versions.workspace import Workspace
from puppi_server.backend import Backend
from puppi_server.console.labels import read_partition, spell_partition
from puppi_server.console.responses import HEADERS, redirect, render
from puppi_server.endpoints import InjectedBackend, status_of

ENVIRONMENT = "/env/{environment:str}"
Json = dict[str, Any]
Page = Response[Any]


class PageContext:
    """One request to the console, with its session, its fields and its environment's engine."""

    def __init__(self, request: Request[Any, Any, Any], backend: Backend, body: bytes) -> None:
        self.request, self.administration = request, backend.administration
        self.is_action = request.method == "POST"
        self._fields = parse_qs((body if self.is_action else request.scope["query_string"]).decode(errors="replace"))
        self.environment: str = request.path_params.get("environment", "")
        self.key: str = request.path_params.get("key", "").removeprefix("/")
        # A browser shares cookies among a host's ports, where other engines may be.
        self.cookie = f"puppi_session_{''.join(filter(str.isdigit, request.headers.get('host', '').split(':')[-1]))}"
        self.secret = request.cookies.get(self.cookie, "")
        self.session = self.administration.session(self.secret) if self.secret else None
        self.backend = backend.acting_for(self.session["name"] if self.session else None)
        self.change_token = ""

    def get(self, name: str) -> str | None:
        """Return a field of the query, or of an action's form. An empty one counts as absent."""
        return self._fields.get(name, [None])[0]

    def get_all(self, name: str) -> list[str]:
        return self._fields.get(name, [])

    @property
    def partition(self) -> str | None:
        """The label of the partition that the request names. It may be empty text."""
        return None if (text := self.get("partition")) is None else read_partition(text)

    def number(self, name: str) -> int | None:
        if (text := self.get(name)) is not None and not is_id(text):
            raise PuppiError(f"`{name}` must be a whole number.")
        return None if text is None else int(text)

    @property
    def is_admin(self) -> bool:
        return bool(self.session and self.session["scope"] == "admin")

    @property
    def csrf_token(self) -> str:
        """The token that goes in each form. Another site can neither read nor compute it."""
        return hmac.new(self.secret.encode(errors="replace"), b"form", hashlib.sha256).hexdigest()

    @functools.cached_property
    def workspace(self) -> Workspace:
        return self.backend.host.workspace(self.environment)

    @functools.cached_property
    def engine(self) -> LocalEngine:
        return engine_for(self.backend.host, self.workspace, None, self.backend.observe, self.backend.asked_by)

    @functools.cached_property
    def activity(self) -> ActivityReports:
        return ActivityReports(self.backend.host, self.workspace)

    @functools.cached_property
    def settings(self) -> Json:
        return self.administration.environment(self.environment)

    def url(self, *parts: str, **query: Any) -> str:
        """Build the URL of a page in this environment."""
        given = self.pairs(query)
        return quote("/".join(["/env", self.environment, *parts])) + (f"?{urlencode(given)}" if given else "")

    @staticmethod
    def pairs(fields: Json) -> list[tuple[str, Any]]:
        """Spell the fields of a link or a form. None is left out, and a list repeats its field."""
        listed = [
            (name, each) for name, value in fields.items() for each in (value if isinstance(value, list) else [value])
        ]
        return [
            (name, spell_partition(each) if name == "partition" else each) for name, each in listed if each is not None
        ]

    def current_url(self, **changes: Any) -> str:
        """Build the URL of this page, with some of its query fields changed or removed."""
        given = {name: value for name, value in (self._fields | changes).items() if value}
        return quote(self.request.scope["path"]) + (f"?{urlencode(given, doseq=True)}" if given else "")

    def render(self, template: str, status: int = 200, /, **values: Any) -> Page:
        return render(template, status, context=self, url=self.url, **values)

    def refuse(self, status: int, message: str) -> Page:
        return self.render("fault", status, status=status, message=message)


def page(
    path: str, scope: str | None = "read", method: str = "GET", *, live: bool = False
) -> Callable[[Callable[[PageContext], Page]], HTTPRouteHandler]:
    """Declare a console route, which needs a session with `scope` unless that is None.

    A `live` page answers a poll with 204 while nothing has changed.
    """

    def declare(function: Callable[[PageContext], Page]) -> HTTPRouteHandler:
        async def handle(request: Request[Any, Any, Any], backend: InjectedBackend) -> Response[Any]:
            body = await request.body() if method == "POST" else b""
            raw = request.scope["raw_path"] + request.scope["query_string"] + body
            if b"%00" in raw or b"\0" in raw:
                raise PuppiError("The request holds a NUL character. Remove it.")
            return await anyio.to_thread.run_sync(
                lambda: _answer(PageContext(request, backend, body), function, scope, live)
            )

        options: Any = {"opt": {"scope": None, "console_scope": scope}, "include_in_schema": False}
        return route(path, http_method=method, name=function.__name__, **options)(handle)  # type: ignore[arg-type]

    return declare


def _answer(context: PageContext, function: Callable[[PageContext], Page], scope: str | None, live: bool) -> Page:
    asked, context.environment = context.environment, ""
    if context.is_action and _is_cross_site(context.request):
        return context.refuse(403, "That request came from another site, so it was not carried out.")
    if scope is None:
        return function(context)
    if context.session is None:
        onward = "" if context.is_action or not asked else f"?{urlencode({'next': context.current_url()})}"
        return redirect(f"/sign-in{onward}")
    try:
        if asked:
            context.workspace = context.backend.host.workspace(asked)
            context.environment = asked
        if SCOPES.index(context.session["scope"]) < SCOPES.index(scope):
            return context.refuse(
                403, f"This needs a token with the scope {scope}, and yours has {context.session['scope']}."
            )
        if context.is_action and not hmac.compare_digest(
            (context.get("proof") or "").encode(), context.csrf_token.encode()
        ):
            return context.refuse(403, "That form is out of date, so it was not carried out. Reload it, and try again.")
        if live:
            # With the minute, since time alone makes a period stale and moves the next fire time.
            notice = hashlib.sha256(ascii(context.backend.notice).encode()).hexdigest()[:6]
            context.change_token = f"{context.activity.change_token()}-{notice}-{time.time() // 60:.0f}"
            if context.request.headers.get("puppi-pulse") == context.change_token:
                return Response(b"", status_code=204, headers=HEADERS)
        return function(context)
    except PuppiError as error:
        message = context.workspace.redactor.text(str(error)) if context.environment else str(error)
        return context.refuse(status_of(error), message)


def _is_cross_site(request: Request[Any, Any, Any]) -> bool:
    """Return whether a request came from another site. Another port of this host is another site too."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:
        return True
