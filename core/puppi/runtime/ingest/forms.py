"""Hands a query's result to pyarrow, pandas and polars, each in the nearest types that it has."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from puppi.data.arrow import convert_array
from puppi.data.columns import Column, column_of, columns_of
from puppi.data.nested import map_leaves
from puppi.data.numerics import Digits, is_numeric
from puppi.data.values import to_values
from puppi.errors import PuppiError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_WIDEST_DECIMAL = 76
_NOT_IN_FRAMES = ("numeric", "interval", "uuid")


def for_arrow(table: pa.Table) -> pa.Table:
    """Give numbers of over 38 digits Arrow's widest decimal, or else leave them as text."""

    def decimals(column: pa.ChunkedArray) -> Any:
        if not is_numeric(column.type):
            return column
        (digits := Digits()).note(array := column.combine_chunks())
        with contextlib.suppress(pa.ArrowInvalid):
            return array.storage.cast(pa.decimal256(_WIDEST_DECIMAL, min(digits.scale, _WIDEST_DECIMAL)))
        return array.storage

    return _changed(table, decimals)


def to_pandas(table: pa.Table) -> pd.DataFrame:
    pandas = _optional("pandas")
    table, found = _changed(table, _durations), columns_of(table.schema)
    # Arrow-backed, since NumPy would turn an integer column with a null into floats.
    frame = table.to_pandas(types_mapper=lambda kind: None if pa.types.is_null(kind) else pandas.ArrowDtype(kind))
    for column, values in zip(found, table.columns, strict=True):
        if column.holds("json", *_NOT_IN_FRAMES) and not pa.types.is_duration(values.type):
            frame[column.name] = pandas.Series([v for chunk in values.chunks for v in to_values(chunk)], dtype=object)
    return frame


def to_polars(table: pa.Table) -> pl.DataFrame:
    def text(array: pa.Array, leaf: Column) -> pa.Array:
        if leaf.type == "numeric":
            return array.storage
        return convert_array(array, Column(leaf.name, "string")) if leaf.type in _NOT_IN_FRAMES else array

    def known(column: pa.ChunkedArray) -> Any:
        if pa.types.is_duration(column.type) or not (found := column_of("", column.type)).holds(*_NOT_IN_FRAMES):
            return column
        return map_leaves(column.combine_chunks(), found, text)

    frame: pl.DataFrame = _optional("polars").from_arrow(_changed(_changed(table, _durations), known))
    return frame


def _changed(table: pa.Table, change: Callable[[pa.ChunkedArray], Any]) -> pa.Table:
    return pa.table(list(map(change, table.columns)), names=table.column_names)


def _durations(column: pa.ChunkedArray) -> Any:
    """Turn intervals into durations, which data frames have, unless one has months."""
    if pa.types.is_interval(column.type):
        with contextlib.suppress(pa.ArrowTypeError, pa.ArrowInvalid):
            return pa.array(to_values(column), pa.duration("us"))
    return column


def _optional(name: str) -> Any:
    try:
        return __import__(name)
    except ImportError:
        raise PuppiError(f"This needs {name}. Install it with `pip install {name}`.") from None
