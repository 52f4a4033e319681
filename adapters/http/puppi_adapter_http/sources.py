"""A ready-made source for an API's list."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from typing import Any

from puppi import Asset, Ctx, PuppiError, raw, source
from puppi_adapter_http.pages import Paging


def resource(
    key: str,
    path: str,
    *,
    connection: str,
    params: Mapping[str, Any] | None = None,
    paging: Paging | None = None,
    since: str | None = None,
    **fields: Any,
) -> Asset:
    """Declare a source that loads every page of an API's list, with a checkpoint after each.

    With a `schema` the source has those columns, and otherwise it is raw. With `cursor` it appends, and `since` is the
    query parameter that takes the value to resume from.
    """
    if since and not fields.get("cursor"):
        raise PuppiError(f"{key!r}: `since` needs `cursor`, the field whose greatest value it is given. Add that.")

    def load(ctx: Ctx) -> None:
        start = ctx.cursor_from.isoformat() if isinstance(ctx.cursor_from, dt.date) else ctx.cursor_from
        chosen = {**(params or {}), **({since: start} if since else {})}
        ctx.process_pages(fetch=ctx.connection(connection).pager(path, chosen, **(paging or {})))

    settings: Any = {"mode": "append" if fields.get("cursor") else "full_refresh", **fields}
    return (source if fields.get("schema") else raw)(key, run=load, connection=connection, **settings)
