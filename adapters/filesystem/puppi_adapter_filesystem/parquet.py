"""A writer of one Parquet file from a stream, in bounded memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_GROUP_ROWS, _GROUP_BYTES = 122_880, 16_000_000
_SAMPLE_ROWS, _LARGE_CELL = 4000, 100_000


def write_parquet(file: str, rows: pa.RecordBatchReader) -> int:
    """Write a stream to a Parquet file, and return the count of rows."""
    groups, count = _groups(rows), 0
    first = next(groups, pa.Table.from_batches([], rows.schema))
    # A dictionary of values that seldom repeat takes most of the time, and makes the file larger.
    repeating = [name for name, column in zip(first.column_names, first.columns, strict=True) if _repeats(column)]
    groups, first = itertools.chain(iter([first]), groups), None
    with pq.ParquetWriter(file, rows.schema, store_schema=False, use_dictionary=repeating) as writer:
        for group in filter(len, groups):
            writer.write_table(group)
            count += len(group)
    return count


def _groups(rows: pa.RecordBatchReader) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    length = size = 0
    for batch in rows:
        group.append(batch)
        length, size = length + batch.num_rows, size + batch.nbytes + 2000
        if length >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, length, size = [], 0, 0
    if length:
        yield pa.Table.from_batches(group)


def _repeats(column: pa.ChunkedArray) -> bool:
    if column.nbytes > _LARGE_CELL * len(column):
        return False
    plain = not isinstance(column.type, pa.BaseExtensionType) and not pa.types.is_nested(column.type)
    if len(column) < _SAMPLE_ROWS or not plain or pa.types.is_null(column.type):
        return True
    return bool(len(pc.unique(column.slice(0, _SAMPLE_ROWS))) < 0.9 * _SAMPLE_ROWS)
