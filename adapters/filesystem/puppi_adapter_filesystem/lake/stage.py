"""Joins and sorts Arrow rows through local files, in bounded memory."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from puppi_adapter_filesystem.duck import DuckSession
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.parquet import write_parquet
from puppi_adapter_filesystem.storage import read_parquet

# The rows that a library is given at once, and so the most that a data file holds before compression.
_PIECE_BYTES = 100_000_000
_BATCH_ROWS, _BATCH_BYTES = 65_536, 16_000_000


class Stage:
    """A scratch folder and a DuckDB session. Its SQL names a column by its place in `schema`, as `name` does."""

    def __init__(self, scratch: str | None, schema: pa.Schema) -> None:
        self.folder, self.schema = tempfile.mkdtemp(prefix="puppi-", dir=scratch), schema
        self._duck = DuckSession(Folder(self.folder), f"{self.folder}/spill")
        self._files = (f"{self.folder}/{number}.parquet" for number in itertools.count())

    def name(self, column: str) -> str:
        return f"c{self.schema.get_field_index(column)}"

    def put(self, batches: Iterable[pa.RecordBatch], names: Sequence[str], **more: pa.DataType) -> tuple[str, int]:
        """Store rows that have these columns and then `more`. Return their name in SQL, and their number."""
        schema = pa.schema({self.name(name): self.schema.field(name).type for name in names} | more)
        renamed = (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in batches)
        count = write_parquet(file := next(self._files), pa.RecordBatchReader.from_batches(schema, renamed))
        return read_parquet(Folder(self.folder), [Path(file).name]), count

    def fetch(self, sql: str) -> list[Any]:
        return self._duck.execute(sql)

    def stream(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Stream a query's rows, whose columns are those of `schema`."""
        self._duck.copy_to(sql, file := next(self._files))
        # Its memory is better spent on writing.
        self._duck.close()
        for batch in _batches_of(pq.ParquetFile(file, pre_buffer=False)):
            arrays = [array.cast(field.type) for array, field in zip(batch.columns, schema, strict=True)]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)
        Path(file).unlink()

    def grouped(self, batches: Iterable[pa.RecordBatch], names: Sequence[str]) -> Iterator[pa.Table]:
        """Gather rows in pieces, in the order of some columns if they fill more than one."""
        source = iter(batches)
        first = _take(source)
        if names and _size(first) >= _PIECE_BYTES:
            rows, _ = self.put(itertools.chain(first, source), self.schema.names)
            first.clear()
            source = self.stream(f"select * from {rows} order by {', '.join(map(self.name, names))}", self.schema)
        while first := first or _take(source):
            yield pa.Table.from_batches(first, self.schema)
            first = []

    def close(self) -> None:
        self._duck.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _batches_of(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        rows = min(_BATCH_ROWS, _BATCH_BYTES * group.num_rows // (group.total_byte_size + 1) + 1)
        yield from file.iter_batches(rows, [number])


def _size(batches: Iterable[pa.RecordBatch]) -> int:
    return sum(batch.nbytes + 2000 for batch in batches)


def _take(batches: Iterator[pa.RecordBatch]) -> list[pa.RecordBatch]:
    taken, size = [], 0
    for batch in filter(len, batches):
        taken.append(batch)
        if (size := size + _size([batch])) >= _PIECE_BYTES:
            break
    return taken
