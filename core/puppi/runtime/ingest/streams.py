"""Reads query results, data frames and other Arrow streams as normalized batches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from puppi.data.arrow import normalized
from puppi.data.policy import TypePolicy
from puppi.runtime.ingest.frames import ArrayOf, pandas_batches, polars_batches
from puppi.runtime.ingest.results import Result, Rows


def is_stream(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or isinstance(value, pa.RecordBatch) or _is_frame(value, "pandas")


@contextlib.contextmanager
def batches_of(stream: Any, policy: TypePolicy, array: ArrayOf) -> Iterator[Iterable[pa.RecordBatch] | None]:
    """Open a stream, or give None if it has no named columns. `array` converts a frame's Python objects."""
    if isinstance(stream, Result):
        yield stream.spool().originals()
    elif isinstance(stream, Rows):
        with stream._draining(policy) as batches:
            yield batches
    elif _is_frame(stream, "pandas"):
        yield pandas_batches(stream, policy, array)
    elif _is_frame(stream, "polars", "get_columns"):
        yield polars_batches(stream, policy, array)
    else:
        reader = _arrow_reader(stream)
        yield None if reader is None else normalized(reader, policy)


def _is_frame(value: Any, package: str, sign: str = "columns") -> bool:
    return type(value).__module__.startswith(package) and hasattr(value, sign)


def _arrow_reader(rows: Any) -> pa.RecordBatchReader | None:
    if isinstance(rows, pa.RecordBatch):
        return pa.RecordBatchReader.from_batches(rows.schema, [rows])
    try:
        return rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows)
    except pa.ArrowInvalid:
        return None
