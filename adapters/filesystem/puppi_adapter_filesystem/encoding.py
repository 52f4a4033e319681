"""The stored form of the types that Parquet lacks.

A `numeric` is a decimal, or JSON if it is too long for one, with each fraction as a string.
An `interval` is a struct, since Parquet's own has no sign and no microseconds.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from puppi import PuppiError
from puppi.plugin import LONG_SCALE, Column, columns_of, quote
from puppi_adapter_filesystem.dialect import DIALECT, TRAILING_ZEROS, each_leaf

if TYPE_CHECKING:
    import pyarrow as pa

_ENCODED = ("numeric", "interval")
_INTERVAL_FIELDS = ("months", "days", "microseconds")


def encoded_query(sql: str, columns: Sequence[Column]) -> str:
    """Wrap a query so that it gives its columns' stored forms."""

    def encode(value: str, column: Column) -> str:
        if column.type == "numeric":
            return DIALECT.cast(value, _stored(column))
        year, month, day, hour, minute, micros = (
            f"datepart('{part}', {value})" for part in ("year", "month", "day", "hour", "minute", "microsecond")
        )
        parts = (f"12 * {year} + {month}", day, f"(60 * {hour} + {minute}) * 60000000 + {micros}")
        fields = ", ".join(f"{quote(name)} := {part}" for name, part in zip(_INTERVAL_FIELDS, parts, strict=True))
        return f"case when {value} is not null then struct_pack({fields}) end"

    changes = _replacements(columns, encode)
    return f"select * replace ({changes}) from ({sql}) e" if changes else sql


def decoded_relation(relation: str, columns: Sequence[Column]) -> str:
    """Wrap a `from` item of stored forms so that it gives the columns' own types."""

    def decode(value: str, column: Column) -> str:
        if column.type == "numeric":
            return DIALECT.cast(value, column)
        return " + ".join(f"to_{name}(({value}).{quote(name)})" for name in _INTERVAL_FIELDS)

    changes = _replacements(columns, decode)
    return f"(select * replace ({changes}) from {relation})" if changes else relation


def encoded_rows(rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Convert a stream to its stored forms."""
    import pyarrow as pa

    from puppi.plugin import arrow_schema, map_leaves

    columns = columns_of(rows.schema)
    if not any(column.holds(*_ENCODED) for column in columns):
        return rows
    schema = arrow_schema(column.with_leaves(_stored) for column in columns)

    def encode(batch: pa.RecordBatch) -> pa.RecordBatch:
        pairs = zip(batch.columns, columns, strict=True)
        arrays = [map_leaves(array, c, _encoded_array) if c.holds(*_ENCODED) else array for array, c in pairs]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, map(encode, rows))


def _encoded_array(array: Any, column: Column) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = _stored(column).arrow_type()
    if column.type == "interval":
        return pa.array([each and (each[0], each[1], each[2] // 1000) for each in array.to_pylist()], kind)
    if column.type != "numeric":
        return array
    if column.scale != LONG_SCALE:
        with contextlib.suppress(pa.ArrowInvalid):
            return array.storage.cast(kind)
    # Each number has one spelling, so that equal ones are equal as keys too.
    texts = pc.replace_substring_regex(array.storage, TRAILING_ZEROS, r"\1")
    if column.scale != LONG_SCALE:
        try:
            return texts.cast(kind)
        except pa.ArrowInvalid:
            raise PuppiError(f"Column {column.name!r} has {column.scale} places, and a number needs more.") from None
    quoted = pc.binary_join_element_wise('"', texts, '"', "")
    return pa.ExtensionArray.from_storage(kind, pc.if_else(pc.match_substring_regex(texts, r"^-?\d+$"), texts, quoted))


def _stored(column: Column) -> Column:
    if column.type == "interval":
        return Column.nested(column.name, "struct", [Column(name, "integer") for name in _INTERVAL_FIELDS])
    if column.scale == LONG_SCALE:
        return Column(column.name, "json")
    return Column(column.name, "decimal", column.scale) if column.type == "numeric" else column


def _replacements(columns: Sequence[Column], change: Any) -> str:
    changed = [column for column in columns if column.holds(*_ENCODED)]
    return ", ".join(f"{each_leaf(quote(c.name), c, _ENCODED, change)} as {quote(c.name)}" for c in changed)
