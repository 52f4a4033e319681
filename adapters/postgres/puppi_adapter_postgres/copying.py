"""The two directions of COPY, as bytes, in bounded memory."""

from __future__ import annotations

import contextlib
import selectors
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from puppi.plugin import Column, quote_all, subquery
from puppi_adapter_postgres.server import Server

_LARGE_ROWS, _PIECE_BYTES = 50_000, 4_000_000
# What Python takes for a row, beside its data.
_ROW_BYTES = 50


def is_large(server: Server, sql: str) -> bool:
    """Return whether the planner expects enough rows for COPY.

    It is never so under a `statement_timeout`, which a cursor's short fetches stay within.
    """
    with server.transaction():
        plan = server.run(f"explain (format json) {subquery(sql)}").fetchall()[0][0][0]["Plan"]
        return bool(plan["Plan Rows"] >= _LARGE_ROWS and not has_timeout(server))


def has_timeout(server: Server) -> bool:
    return bool(server.value("show statement_timeout") != "0")


@contextlib.contextmanager
def copying(server: Server, sql: str, form: str) -> Iterator[Any]:
    """Start a COPY of a query, and give libpq's connection, from which the block must take every row."""
    from psycopg import errors, pq

    with server.connection.cursor().copy(f"copy {subquery(sql)} to stdout (format {form})".encode()):
        pgconn = server.connection.pgconn
        try:
            yield pgconn
        finally:
            # Also after a fault, since psycopg leaves the session stuck if it cancels a COPY that has ended.
            results = list(takewhile(lambda each: each.status != pq.ExecStatus.COPY_OUT, iter(pgconn.get_result, None)))
        for result in results:
            if result.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)


def pages(pgconn: Any, page_bytes: int) -> Iterator[list[bytes]]:
    """Yield a COPY's messages from libpq, one for each row, in lists. There is always a last, which may be empty."""
    take, held = pgconn.get_copy_data, 0
    rows: list[bytes] = []
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        while True:
            size, row = take(1)
            if size > 0:
                # Not the view itself, which the garbage collector would walk.
                rows.append(row.tobytes())
                # By size alone, and not by what has arrived, so that the same rows make the same Parquet file.
                if (held := held + size + _ROW_BYTES) >= page_bytes:
                    yield rows
                    rows, held = [], 0
            elif size:
                break
            else:
                selector.select()
                pgconn.consume_input()
    yield rows


@contextlib.contextmanager
def copying_in(
    server: Server, table: str, columns: Sequence[Column], form: str, *, is_new: bool
) -> Iterator[Callable[[bytes], None]]:
    """Start a COPY into a table, and give the function that sends it data. `is_new` if this transaction made it."""
    # Frozen rows need not be written again by their first reader. An open cursor forbids that.
    freeze = ", freeze" * (is_new and not server.value("select true from pg_cursors"))
    statement = f"copy {table} ({quote_all(column.name for column in columns)}) from stdin (format {form}{freeze})"
    with (
        server.explaining(),
        server.connection.cursor().copy(statement.encode()) as copy,
        selectors.DefaultSelector() as selector,
    ):
        pgconn = server.connection.pgconn
        selector.register(pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)

        def send(data: bytes) -> None:
            # In pieces, each of which the server takes before the next, or libpq would hold a copy of them all.
            for start in range(0, len(data), _PIECE_BYTES):
                copy.write(memoryview(data)[start : start + _PIECE_BYTES])
                while pgconn.flush():
                    selector.select(1)
                    pgconn.consume_input()

        yield send
