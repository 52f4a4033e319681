"""A large result through COPY. It is several times faster than a cursor, and takes the session until it ends."""

from __future__ import annotations

import selectors
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from puppi import PuppiError
from puppi.plugin import subquery
from puppi_adapter_postgres.reading import flattened, parsed
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.types import Output

_LARGE_ROWS, _BATCH_BYTES = 50_000, 2_000_000
_CSV = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)


def is_large(server: Server, sql: str) -> bool:
    """By the planner's guess. Never under a `statement_timeout`, which a cursor's short fetches stay within."""
    with server.transaction():
        plan = server.run(f"explain (format json) {subquery(sql)}").fetchall()[0][0][0]["Plan"]
        return bool(plan["Plan Rows"] >= _LARGE_ROWS and server.value("show statement_timeout") == "0")


def copied(server: Server, sql: str, finished: Callable[[], None]) -> Iterator[pa.RecordBatch]:
    """In the caller's transaction. `finished` is called after the last row."""
    from psycopg import errors, pq

    with server.transaction():
        sql, outputs = flattened(server, sql)
        with server.connection.cursor().copy(f"copy {subquery(sql)} to stdout (format csv)".encode()):
            line = server.connection.pgconn
            for rows in _rows(line):
                yield _batch(rows, outputs)
            for result in list(iter(line.get_result, None)):
                if result.status != pq.ExecStatus.COMMAND_OK:
                    raise errors.error_from_result(result)
    finished()


def _rows(line: Any) -> Iterator[list[bytes]]:
    """Straight from libpq, which gives a row at a time. There is always a last list, which may be empty."""
    take = line.get_copy_data
    rows: list[bytes] = []
    held = 0
    with selectors.DefaultSelector() as selector:
        selector.register(line.socket, selectors.EVENT_READ)
        while True:
            size, row = take(1)
            if size > 0:
                rows.append(row)
                if (held := held + size + 50) >= _BATCH_BYTES:
                    yield rows
                    rows, held = [], 0
            elif size:
                break
            else:
                selector.select()
                line.consume_input()
    yield rows


def _batch(rows: list[bytes], outputs: Sequence[Output]) -> pa.RecordBatch:
    names = [f"c{index}" for index in range(len(outputs))]
    # With a header, since the parser would drop a byte order mark from the start of a first value.
    text = b"".join([f"{','.join(names)}\n".encode(), *rows])
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1),
        _CSV,
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if table.num_rows != len(rows):
        raise PuppiError(f"The server sent {len(rows):,} rows, and {table.num_rows:,} were read. Report this fault.")
    return parsed((column.combine_chunks() for column in table.columns), outputs)
