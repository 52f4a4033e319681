"""Assets, their versions and their rows."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from typing import Annotated, Any

import anyio
from litestar import Request
from litestar.exceptions import PermissionDeniedException
from litestar.params import Parameter
from litestar.response import Stream

from puppi import PuppiError
from puppi.data.json_text import shown
from puppi.engine.api.protocol import RowStream
from puppi_server.endpoints import ENVIRONMENT, Cursor, InjectedBackend, Limit, endpoint, key_of, page
from puppi_server.shapes import Asset, ColumnLineage, Json, Page, QueryRequest, RowLimit, Rows, Version

_CHUNK_BYTES = 256_000


@endpoint("GET", f"{ENVIRONMENT}/assets", "read", returns=Page[Asset])
def list_assets(backend: InjectedBackend, environment: str, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """The assets in dependency order, with their verdicts and latests."""
    return page(backend.engine(environment).assets(), cursor, limit)


@endpoint("GET", f"{ENVIRONMENT}/assets/{{key:path}}", "read", returns=Asset)
def get_asset(backend: InjectedBackend, environment: str, key: str) -> Any:
    """One asset, with each of its partitions."""
    return backend.engine(environment).assets(key_of(key))[0]


@endpoint("GET", f"{ENVIRONMENT}/lineage", "read", returns=Page[Json])
def get_lineage(
    backend: InjectedBackend, environment: str, key: str | None = None, cursor: Cursor = 0, limit: Limit = 1000
) -> Any:
    """The graph, or what lies upstream and downstream of one asset."""
    return page(backend.engine(environment).lineage(key), cursor, limit)


@endpoint("GET", f"{ENVIRONMENT}/lineage/{{key:path}}", "read", returns=ColumnLineage)
def get_column_lineage(backend: InjectedBackend, environment: str, key: str, column: str) -> Any:
    """What one column is computed from, and what is computed from it."""
    return backend.engine(environment).column_lineage(key_of(key), column)


@endpoint("GET", f"{ENVIRONMENT}/history/{{key:path}}", "read", returns=Page[Version])
def get_history(
    backend: InjectedBackend,
    environment: str,
    key: str,
    partition: str | None = None,
    cursor: Cursor = 0,
    limit: Limit = 1000,
) -> Any:
    """An asset's materializations, newest first."""
    return page(backend.engine(environment).history(key_of(key), partition), cursor, limit)


@endpoint("GET", f"{ENVIRONMENT}/diff/{{key:path}}", "read", returns=Json)
def get_diff(
    backend: InjectedBackend,
    environment: str,
    key: str,
    a: str | None = None,
    b: str | None = None,
    partition: str | None = None,
    samples: Annotated[int, Parameter(ge=0, le=1000)] = 5,
) -> Any:
    """The difference between two materializations."""
    return shown(backend.engine(environment).diff(key_of(key), [each for each in (a, b) if each], partition, samples))


@endpoint("GET", f"{ENVIRONMENT}/rows/{{key:path}}", "public", returns=Rows)
def get_rows(
    backend: InjectedBackend,
    request: Request[Any, str, Any],
    environment: str,
    key: str,
    at: str | None = None,
    partition: str | None = None,
    limit: RowLimit = None,
) -> Any:
    """An asset's rows. A public token reads only the latest of a public asset."""
    allowed = request.auth != "public"
    # Such a token is not even told what exists.
    with contextlib.suppress(PuppiError):
        allowed = allowed or (at is None and backend.engine(environment).is_public(key_of(key)))
    if not allowed:
        raise PermissionDeniedException("A token with the scope public reads only the latest rows of public assets.")
    return _streamed(backend.engine(environment).show(key_of(key), at, partition, limit))


@endpoint("POST", f"{ENVIRONMENT}/query", "admin", returns=Rows)
def run_query(backend: InjectedBackend, environment: str, data: QueryRequest) -> Any:
    """Run a select over the stable names."""
    return _streamed(backend.engine(environment).query(data.sql))


def _streamed(opening: AbstractContextManager[RowStream]) -> Any:
    """Stream one JSON value with a row on each line, so that neither end holds them all. A late error adds `error`."""

    def chunks() -> Iterator[str]:
        with opening as found:
            yield f'{{"columns": {json.dumps(found.columns)}, "rows": ['
            pending, lead = "", "\n"
            try:
                for row in found.rows:
                    pending, lead = pending + lead + json.dumps(shown(row)), "\n,"
                    if len(pending) > _CHUNK_BYTES:
                        yield pending
                        pending = ""
                yield pending + "\n]}\n"
            except PuppiError as error:
                yield f'{pending}\n], "error": {json.dumps(str(error))}}}\n'

    rest: Any = chunks()
    first = next(rest)

    async def body() -> AsyncIterator[str]:
        try:
            yield first
            while chunk := await anyio.to_thread.run_sync(next, rest, ""):
                yield chunk
        finally:
            # Also when the client goes away, or the asset would stay pinned.
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(rest.close)

    return Stream(body(), media_type="application/json")


ROUTES = (list_assets, get_asset, get_lineage, get_column_lineage, get_history, get_diff, get_rows, run_query)
