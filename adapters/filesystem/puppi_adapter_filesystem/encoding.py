"""The stored form of the types that Parquet lacks.

A `numeric` is a decimal. An `interval` is a struct, since Parquet's own has no sign and no microseconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Context, Decimal
from typing import TYPE_CHECKING, Any

from puppi.plugin import DECIMAL_DIGITS, Column, columns_of, quote
from puppi_adapter_filesystem.dialect import DIALECT, each_leaf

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
    """Convert a stream to its stored forms. A `numeric` is rounded to the scale that its column was given."""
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

    kind = _stored(column).arrow_type()
    if column.type == "interval":
        return pa.array([each and (each[0], each[1], each[2] // 1000) for each in array.to_pylist()], kind)
    if column.type != "numeric":
        return array
    try:
        return array.storage.cast(kind)
    except pa.ArrowInvalid:
        unit, context = Decimal(1).scaleb(-column.scale), Context(DECIMAL_DIGITS)
        return pa.array([text and context.quantize(Decimal(text), unit) for text in array.storage.to_pylist()], kind)


def _stored(column: Column) -> Column:
    if column.type == "interval":
        return Column.nested(column.name, "struct", [Column(name, "integer") for name in _INTERVAL_FIELDS])
    return Column(column.name, "decimal", column.scale) if column.type == "numeric" else column


def _replacements(columns: Sequence[Column], change: Any) -> str:
    changed = [column for column in columns if column.holds(*_ENCODED)]
    return ", ".join(f"{each_leaf(quote(c.name), c, _ENCODED, change)} as {quote(c.name)}" for c in changed)
