"""Fetches a cursor's rows in bounded memory, whatever their size."""

from __future__ import annotations

import operator
import selectors
import tempfile
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa

from puppi_adapter_postgres.server import Server

BATCH_BYTES = 8_000_000


def fetch_rows(server: Server, statement: str, width: int) -> Generator[list[list[bytes | None]], None, None]:
    """Run a statement, and yield its rows in lists of a bounded size. The last list may be empty.

    Rows come one at a time, since libpq would otherwise hold them all, however large.
    """
    from psycopg import errors, pq

    pgconn: Any = server.connection.pgconn
    pgconn.send_query(statement.encode())
    pgconn.set_single_row_mode()
    rows: list[list[bytes | None]] = []
    size, fault, first, indexes = 0, None, [0] * width, range(width)
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        try:
            while True:
                while pgconn.is_busy():
                    if size >= BATCH_BYTES:
                        yield rows
                        rows, size = [], 0
                    pgconn.flush()
                    selector.select(1)
                    pgconn.consume_input()
                if (result := pgconn.get_result()) is None:
                    break
                if result.ntuples:
                    rows.append(row := list(map(result.get_value, first, indexes)))
                    size += sum(map(operator.length_hint, row))
                elif result.status != pq.ExecStatus.TUPLES_OK:
                    fault = errors.error_from_result(result)
        finally:
            # After a value that could not be read, the session must still be usable.
            while pgconn.transaction_status == pq.TransactionStatus.ACTIVE and pgconn.get_result() is not None:
                pass
    if fault:
        raise fault
    yield rows


class Pages:
    """The batches of one fetch. All but the last are on disk."""

    def __init__(self) -> None:
        self.rows = self.size = 0
        self._last: pa.RecordBatch | None = None
        self._sizes: list[int] = []
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115 - closed by close()

    def add(self, batch: pa.RecordBatch) -> None:
        if self._last is not None:
            self._sizes.append(self._file.write(self._last.serialize()))
        self._last, self.rows, self.size = batch, self.rows + batch.num_rows, self.size + batch.nbytes

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        assert self._last is not None
        self._file.seek(0)
        for size in self._sizes:
            yield pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._last.schema)
        yield self._last

    def close(self) -> None:
        self._file.close()
