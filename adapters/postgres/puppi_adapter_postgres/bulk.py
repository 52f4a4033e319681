"""Reading a large result through COPY, which is several times faster than a cursor but holds the session to its end."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence

import pyarrow as pa
import pyarrow.csv

from puppi import PuppiError
from puppi.plugin import TypePolicy
from puppi_adapter_postgres.copying import copying, pages
from puppi_adapter_postgres.results import nested_as_json, parse_batch
from puppi_adapter_postgres.server import Server

_BATCH_BYTES = 3_000_000
_CSV = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)


def stream_copy(
    server: Server, sql: str, policy: TypePolicy, finished: Callable[[], None]
) -> Generator[pa.RecordBatch, None, None]:
    """Stream a query's rows through COPY, in the caller's transaction. `finished` is called after the last row."""
    with server.transaction():
        sql, outputs = nested_as_json(server, sql, policy)
        # For a header, without which the parser would drop a byte order mark from the start of a first value.
        names = [f"c{index}" for index in range(len(outputs))]
        with copying(server, sql, "csv") as pgconn:
            for rows in pages(pgconn, _BATCH_BYTES):
                text = b"".join([f"{','.join(names)}\n".encode(), *rows])
                yield parse_batch(_columns(text, len(rows), names), outputs)
    finished()


def _columns(text: bytes, count: int, names: Sequence[str]) -> list[pa.Array]:
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1),
        _CSV,
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if table.num_rows != count:
        raise PuppiError(f"The server sent {count:,} rows, and {table.num_rows:,} were read. Report this fault.")
    return [column.combine_chunks() for column in table.columns]
