"""The web application: its routes, who may call them, and how errors are answered."""

import logging
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.connection import ASGIConnection
from litestar.datastructures import ResponseHeader
from litestar.di import Provide
from litestar.exceptions import HTTPException, NotAuthorizedException, PermissionDeniedException, ValidationException
from litestar.handlers import BaseRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from puppi import PuppiError
from puppi.engine.api.administration import SCOPES
from puppi_server import console
from puppi_server.backend import Backend
from puppi_server.endpoints import status_of
from puppi_server.routes import actions, assets, environments, previews, runs, system

API = "/api/v1"
MAX_BODY_BYTES = 1_000_000
_log = logging.getLogger("puppi")


def make_app(backend: Backend) -> Litestar:
    def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
        # A route that names no scope is the OpenAPI document. The console's have their own guard.
        if (needed := handler.opt.get("scope", "read")) is None:
            return
        kind, _, token = connection.headers.get("authorization", "").partition(" ")
        found = backend.administration.find_token(token.strip()) if kind.lower() == "bearer" else None
        if found is None:
            raise NotAuthorizedException("The token is missing, wrong or revoked. Set PUPPI_API_TOKEN to a valid one.")
        if SCOPES.index(scope := found["scope"]) < SCOPES.index(needed):
            raise PermissionDeniedException(f"This needs a token with the scope {needed}, and this one has {scope}.")
        connection.scope["auth"], connection.scope["user"] = scope, found["name"]

    def backend_of(request: Request[Any, Any, Any]) -> Backend:
        return backend.acting_for(request.scope.get("user"))

    routes = [route for module in (system, environments, previews, assets, runs, actions) for route in module.ROUTES]
    return Litestar(
        [Router(API, route_handlers=routes, before_request=_refuse_nul), *console.ROUTES],
        guards=[guard],
        dependencies={"backend": Provide(backend_of, sync_to_thread=False)},
        exception_handlers={Exception: _error_response},
        request_max_body_size=MAX_BODY_BYTES,
        response_headers=[ResponseHeader(name="Cache-Control", value="no-store")],
        logging_config=None,
        openapi_config=OpenAPIConfig(
            "Puppi",
            version("puppi"),
            path=API,
            render_plugins=[JsonRenderPlugin()],
            components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
        ),
    )


async def _refuse_nul(request: Request[Any, Any, Any]) -> None:
    """Refuse a request that holds a NUL character. No name may hold one, and Postgres would refuse it less clearly."""
    raw = request.scope["raw_path"] + request.scope["query_string"]
    if b"%00" in raw or (request.method != "GET" and b"\\u0000" in (await request.body()).replace(b"\\\\", b"")):
        raise ValidationException("The request holds a NUL character. Remove it.")


def _error_response(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    if isinstance(error, PuppiError):
        status, message = status_of(error), str(error)
    elif isinstance(error, RecursionError):
        status, message = 400, "The request is nested too deeply."
    elif isinstance(error, HTTPException) and error.status_code == 413:
        status, message = (
            413,
            f"The body is past this route's limit of {request.route_handler.resolve_request_max_body_size():,} bytes.",
        )
    elif isinstance(error, HTTPException) and error.status_code < 500:
        found = [f"{each.get('key')}: {each.get('message')}" for each in error.extra or () if isinstance(each, dict)]
        status, message = error.status_code, f"The request is not valid. {'; '.join(found)}" if found else error.detail
    else:
        _log.error("%s %s failed.", request.method, request.url.path, exc_info=error)
        status, message = 500, "Puppi failed. The server's log has the details."
    if not request.url.path.startswith("/api/"):
        return console.fault_page(status, message)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else getattr(error, "headers", None)
    return Response({"error": message.encode(errors="replace").decode()}, status_code=status, headers=headers)
