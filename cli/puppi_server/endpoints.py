"""Helpers that declare an API route with the scope that it needs, and cut a list into pages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from litestar import route
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import ResponseSpec
from litestar.params import Dependency, Parameter

from puppi import PuppiError, TransientError
from puppi.engine.planning.seen import LatestMoved
from puppi.errors import NotFound
from puppi_server.backend import Backend
from puppi_server.shapes import Fault

MAX_PAGE = 5000
ENVIRONMENT = "/environments/{environment:str}"
InjectedBackend = Annotated[Backend, Dependency(skip_validation=True)]
Limit = Annotated[int, Parameter(ge=1, le=MAX_PAGE, description="The most items in a page.")]
Cursor = Annotated[int, Parameter(ge=0, le=2**53, description="The `next` of the page before.")]
_FAULTS = {
    400: "It is refused.",
    401: "The token is missing or wrong.",
    403: "The token's scope is too weak.",
    404: "It is not there.",
}
_CONFLICT = {409: "The latest has moved, and nothing was done."}


def status_of(error: PuppiError) -> int:
    """Return the HTTP status that answers a refusal."""
    statuses = {NotFound: 404, LatestMoved: 409, TransientError: 503}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 400)


def endpoint(
    method: str, path: str, scope: str | None, returns: Any = None, *, may_conflict: bool = False, **options: Any
) -> Callable[[Callable[..., Any]], HTTPRouteHandler]:
    """Declare an API route, which needs a token with `scope` unless that is None.

    `returns` is the type of the response. The function runs in a thread.
    """

    def declare(function: Callable[..., Any]) -> HTTPRouteHandler:
        function.__annotations__ |= {"return": returns} if returns else {}
        return route(
            path,
            http_method=method,  # type: ignore[arg-type]
            sync_to_thread=True,
            opt={"scope": scope},
            security=[{"token": [scope]}] if scope else [],
            operation_id=function.__name__,
            summary=(function.__doc__ or "").partition("\n")[0],
            responses={
                code: ResponseSpec(Fault, description=words, generate_examples=False)
                for code, words in (_FAULTS | _CONFLICT if may_conflict else _FAULTS).items()
                if scope
            },
            **{"status_code": 200, **options},
        )(function)

    return declare


def page(items: Sequence[Any], cursor: int, limit: int) -> Any:
    return {
        "items": items[cursor : cursor + limit],
        "next": str(cursor + limit) if cursor + limit < len(items) else None,
    }


def page_by_id(items: Sequence[dict[str, Any]], limit: int) -> Any:
    """Make a page whose `next` is its last item's id, for a list that grows as it is read."""
    return {"items": items, "next": items[-1]["id"] if len(items) == limit else None}


def key_of(path: str) -> str:
    return path.removeprefix("/")
