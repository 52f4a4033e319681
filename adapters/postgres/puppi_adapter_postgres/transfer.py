"""Passes rows from one Postgres session to another as binary COPY, which neither side has to spell or parse."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Sequence

from puppi.plugin import Column, RemoteQuery, TypePolicy, quote, subquery
from puppi_adapter_postgres.copying import copying, copying_in, pages
from puppi_adapter_postgres.row_hash import RowHash
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.types import describe, sql_type, wrap

# What the server puts before the first row, and what it sends after the last.
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_PAGE_BYTES = 300_000
# Postgres has values of these types that Puppi lacks, and only reading them as text finds those.
_VETTED = ("list", "struct", "interval", "time", "null")


def remote_query(server: Server, sql: str, policy: TypePolicy, done: Callable[[], None]) -> RemoteQuery | None:
    """Give a client's select the types that its rows are stored in, or return None if they must be read as text."""
    with server.transaction():
        outputs = describe(server, sql, policy)
    if any(output.column.holds(*_VETTED) for output in outputs):
        return None
    return RemoteQuery(server, wrap(sql, outputs), tuple(output.column for output in outputs), done)


def transfer(
    source: Server,
    sql: str,
    target: Server,
    table: str,
    columns: Sequence[Column],
    *,
    is_new: bool = False,
    progress: Callable[[int], None] = lambda rows: None,
) -> tuple[int, str]:
    """Copy the rows of a query into a table that has `columns`, and return their count and their hash."""
    # The target takes any bytes of the right length for a value of its own type, so both must have the same.
    listed = ", ".join(f"cast({quote(column.name)} as {sql_type(column)})" for column in columns)
    count, hashed = 0, RowHash("binary", columns)
    with (
        contextlib.closing(_rows(source, f"select {listed} from {subquery(sql)} t")) as found,
        copying_in(target, table, columns, "binary", is_new=is_new) as send,
    ):
        send(_HEADER)
        for rows in found:
            send(b"".join(rows))
            hashed.add(rows)
            progress(count := count + len(rows))
        send(_TRAILER)
    return count, str(hashed)


def _rows(server: Server, sql: str) -> Generator[list[bytes], None, None]:
    """Yield pages of bare rows. A generator, so that this server's faults are not taken for the target's."""
    with server.transaction(), copying(server, sql, "binary") as pgconn:
        for index, rows in enumerate(filter(None, pages(pgconn, _PAGE_BYTES))):
            if not index:
                rows[0] = rows[0][len(_HEADER) :]
            yield rows[:-1] if rows[-1] == _TRAILER else rows
