"""Assets, their versions and their rows."""

import contextlib
from typing import Annotated, Any

from litestar import Request
from litestar.exceptions import PermissionDeniedException
from litestar.params import Parameter

from puppi import PuppiError
from puppi.data.json_text import shown
from puppi.data.parameters import read_parameter
from puppi_server.endpoints import ENVIRONMENT, Cursor, InjectedBackend, Limit, endpoint, key_of, page
from puppi_server.rows import arrow_rows, json_rows
from puppi_server.shapes import (
    Asset,
    ColumnLineage,
    DropRequest,
    Json,
    Page,
    QueryRequest,
    RowFormat,
    RowLimit,
    Rows,
    Version,
)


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
    why: bool = False,
) -> Any:
    """The difference between two materializations. `why` adds the code and the inputs that differ."""
    ids = [each for each in (a, b) if each]
    return shown(backend.engine(environment).diff(key_of(key), ids, partition, samples, why=why))


@endpoint("GET", f"{ENVIRONMENT}/rows/{{key:path}}", "public", returns=Rows)
def get_rows(
    backend: InjectedBackend,
    request: Request[Any, str, Any],
    environment: str,
    key: str,
    at: str | None = None,
    partition: str | None = None,
    limit: RowLimit = None,
    format: RowFormat = "json",
) -> Any:
    """An asset's rows. A public token reads only the latest of a public asset."""
    allowed = request.auth != "public"
    # Such a token is not even told what exists.
    with contextlib.suppress(PuppiError):
        allowed = allowed or (at is None and backend.engine(environment).is_public(key_of(key)))
    if not allowed:
        raise PermissionDeniedException("A token with the scope public reads only the latest rows of public assets.")
    engine = backend.engine(environment)
    if format == "arrow":
        return arrow_rows(engine.show_arrow(key_of(key), at, partition, limit), backend.host.scratch)
    return json_rows(engine.show(key_of(key), at, partition, limit))


@endpoint("POST", f"{ENVIRONMENT}/query", "admin", returns=Rows)
def run_query(backend: InjectedBackend, environment: str, data: QueryRequest, format: RowFormat = "json") -> Any:
    """Run a select over the stable names."""
    engine, params = backend.engine(environment), read_parameter(data.params)
    if format == "arrow":
        return arrow_rows(engine.query_arrow(data.sql, params), backend.host.scratch)
    return json_rows(engine.query(data.sql, params))


@endpoint("GET", f"{ENVIRONMENT}/retired", "read", returns=Page[Json])
def list_retired(backend: InjectedBackend, environment: str, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """The assets that are stored, and that the active deployment does not declare."""
    return page(backend.engine(environment).retired(), cursor, limit)


@endpoint("POST", f"{ENVIRONMENT}/drop", "admin", returns=Json)
def drop_asset(backend: InjectedBackend, environment: str, data: DropRequest) -> Any:
    """Remove such an asset, with its versions and its data."""
    return backend.engine(environment).drop(data.key, dry_run=data.dry_run)


ROUTES = (
    list_assets,
    get_asset,
    get_lineage,
    get_column_lineage,
    get_history,
    get_diff,
    get_rows,
    run_query,
    list_retired,
    drop_asset,
)
