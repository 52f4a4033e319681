"""A ready-made source for a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from puppi import Asset, Ctx
from puppi.plugin import TableRead, quote, quote_all, split_table_name
from puppi_adapter_postgres.client import Client

_KEY = """
    select attname from pg_index join pg_attribute on attrelid = indrelid and attnum = any(indkey)
    where indrelid = $1::regclass and indisprimary order by attnum
"""


def table(
    key: str,
    table: str,
    *,
    connection: str,
    columns: Sequence[str] = (),
    where: str | None = None,
    deletes: Literal["reconcile"] | None = None,
    **fields: Any,
) -> Asset:
    """Declare a source that copies a Postgres table or view, or with `cursor` only its new and changed rows.

    `table` is `name` or `schema.name`. It reads only the given `columns`, if any, and the rows that meet the SQL
    condition `where`.

    With `deletes="reconcile"` it also removes the rows whose keys are gone. `fields` are those of a source.
    """
    name, read = ".".join(map(quote, split_table_name(table))), TableRead.of(table, columns, where, fields)

    def load(ctx: Ctx) -> None:
        ctx.emit(_rows(ctx.connection(connection), name, read, ctx.cursor_from))

    def select(ctx: Ctx, part: TableRead, start: Any) -> Any:
        return _rows(ctx.connection(connection), name, part, start)

    return read.declare(key, connection, read.finding_deletes(deletes, load, select, fields), fields)


def _rows(client: Any, table: str, read: TableRead, start: Any) -> Any:
    read.expect_key(lambda: [row["attname"] for row in client.query(_KEY, [table])])
    if not isinstance(client, Client):
        # Such as a test's stand-in, which has only the public methods.
        resumed = None if start is None else f"{quote(read.cursor or '')} >= $1"
        return client.query(_select(table, read, resumed), [start] * (start is not None))
    resumed = None if start is None else client._resuming(table, read.cursor or "", start)
    return client._query_whole(_select(table, read, resumed))


def _select(table: str, read: TableRead, resumed: str | None) -> str:
    # A null cursor is read too, to be refused, and not silently passed over.
    resumed = f"{resumed} or {quote(read.cursor or '')} is null" if resumed else "true"
    return f"select {quote_all(read.columns) or '*'} from {table} where ({resumed}) and (\n{read.where or 'true'}\n)"
