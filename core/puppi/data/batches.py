"""Cuts rows into batches by their size in bytes, so that large cells need no more memory than many small ones."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from puppi.data.nested import children_of

BATCH_BYTES = 8_000_000


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    """Yield a batch in pieces of at most `rows` rows, each of about `BATCH_BYTES` at most, or else of one row."""
    for start in range(0, batch.num_rows, rows):
        yield from _halved(batch.slice(start, rows))


def _halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if batch.num_rows == 1 or sum(map(_size, batch.columns)) <= BATCH_BYTES:
        yield batch
    else:
        yield from _halved(batch.slice(0, batch.num_rows // 2))
        yield from _halved(batch.slice(batch.num_rows // 2))


def _size(array: pa.Array) -> int:
    """Measure a slice as it will be once normalized. For some types, `nbytes` counts all that it was cut from."""
    kind, types = array.type, pa.types
    if not len(array):
        return 0
    if types.is_dictionary(kind):
        return len(array) * _size(array.dictionary) // max(len(array.dictionary), 1)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        # Each view is four 32-bit words, of which the first is its length.
        words = memoryview(array.buffers()[1]).cast("B")[16 * array.offset : 16 * (array.offset + len(array))]
        return sum(words.cast("i")[::4])
    if types.is_nested(kind) and not types.is_union(kind) and not types.is_run_end_encoded(kind):
        return sum(map(_size, children_of(array)))
    try:
        return int(array.nbytes)
    except pa.ArrowException:
        return 8 * len(array)
