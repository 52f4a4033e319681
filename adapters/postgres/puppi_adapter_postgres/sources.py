"""A ready-made source for a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from puppi import Asset, Ctx
from puppi.plugin import TableRead, quote, quote_all, split_table_name

_KEY = """
    select attname from pg_index join pg_attribute on attrelid = indrelid and attnum = any(indkey)
    where indrelid = $1::regclass and indisprimary order by attnum
"""


def table(
    key: str, table: str, *, connection: str, columns: Sequence[str] = (), where: str | None = None, **fields: Any
) -> Asset:
    """Declare a source that copies a Postgres table or view, or with `cursor` only its new and changed rows.

    `fields` are those of a source.
    """
    name, read = ".".join(map(quote, split_table_name(table))), TableRead.of(table, columns, where, fields)

    def load(ctx: Ctx) -> None:
        client = ctx.connection(connection)
        read.expect_key(lambda: [row["attname"] for row in client.query(_KEY, [name])])
        params = [ctx.cursor_from] * (ctx.cursor_from is not None)
        # A null cursor is read too, to be refused, and not silently passed over.
        resumed = f"{(cursor := quote(read.cursor or ''))} >= $1 or {cursor} is null" if params else "true"
        sql = f"select {quote_all(read.columns) or '*'} from {name} where ({resumed}) and (\n{read.where or 'true'}\n)"
        ctx.emit(client.query(sql, params))

    return read.declare(key, connection, load, fields)
