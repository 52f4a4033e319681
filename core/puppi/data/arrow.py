"""Converts any Arrow data to Puppi's column types, exactly or with a named failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.columns import DECIMAL_DIGITS, ISO_PATTERNS, Column, arrow_schema
from puppi.data.values import array_of, as_json, json_array, nanoseconds, out_of_range, to_rows, to_values, within_range
from puppi.errors import PuppiError

_BATCH_ROWS = 65_536
_PLAIN_NUMBER = re.compile(r"-?\d+")


def normalize_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Convert a batch to the types of `arrow_schema`, with the same values."""
    arrays = []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        if (field.metadata or {}).get(b"puppi.type") == b"number":
            arrays.append(_numbers(field.name, array))
        else:
            arrays.append(_normalize(field.name, array))
    return pa.RecordBatch.from_arrays(arrays, names=batch.schema.names)


def _normalize(name: str, array: Any) -> Any:
    kind, types = array.type, pa.types
    if isinstance(kind, pa.JsonType):
        return array if kind == pa.json_() else as_json(array.storage.cast(pa.string()))
    if types.is_dictionary(kind):
        return _normalize(name, _normalize(name, array.dictionary).take(array.indices))
    if types.is_run_end_encoded(kind):
        return _normalize(name, pc.run_end_decode(array))
    if types.is_null(kind) or types.is_boolean(kind):
        return array
    if types.is_integer(kind):
        return _numbers(name, array)
    if types.is_floating(kind):
        return array.cast(pa.float64())
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return array.cast(pa.string())
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return array.cast(pa.binary())
    if types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    if types.is_decimal(kind) and kind.precision <= DECIMAL_DIGITS and 0 <= kind.scale <= DECIMAL_DIGITS:
        return array.cast(pa.decimal128(DECIMAL_DIGITS, kind.scale))
    if types.is_date(kind) or types.is_timestamp(kind):
        return _temporal(name, array)
    if types.is_time(kind):
        return array.cast(pa.string())
    if types.is_nested(kind):
        try:
            return json_array(name, array.to_pylist(maps_as_pydicts="strict"))
        except (KeyError, ValueError) as error:
            raise PuppiError(f"Column {name!r} cannot be stored as json: {error}. Flatten it first.") from None
    return array_of(name, array.to_pylist())


def _numbers(name: str, array: Any) -> Any:
    try:
        return array.cast(pa.int64())
    except pa.ArrowInvalid:
        texts = array.cast(pa.string()).to_pylist()
        return array_of(
            name, [text and (int(text) if _PLAIN_NUMBER.fullmatch(text) else Decimal(text)) for text in texts]
        )


def _temporal(name: str, array: Any) -> Any:
    is_date = pa.types.is_date(array.type)
    try:
        array = array.cast(pa.date32() if is_date else pa.timestamp("us", array.type.tz and "UTC"))
    except pa.ArrowInvalid:
        raise (nanoseconds(name) if not is_date and array.type.unit == "ns" else out_of_range(name)) from None
    return within_range(name, array)


def convert(array: Any, to: Column) -> Any | None:
    """Cast a normalized array to the column `to`, or return None unless that is exact for every value."""
    kind, target = array.type, to.arrow_type()
    if kind == target:
        return array
    if array.null_count == len(array):
        return as_json(pa.nulls(len(array), pa.string())) if to.type == "json" else pa.nulls(len(array), target)
    if to.type == "json":
        return json_array(to.name, to_values(array))
    if isinstance(kind, pa.JsonType):
        # Dates beside ISO text were kept as JSON text, and may all be dates after all.
        values = to_values(array)
        textual = to.type in ISO_PATTERNS and all(value is None or isinstance(value, str) for value in values)
        return convert(pa.array(values, pa.string()), to) if textual else None
    try:
        if pa.types.is_int64(kind) and to.type == "float":
            return array.cast(target)
        if to.type == "decimal" and (pa.types.is_int64(kind) or pa.types.is_decimal(kind)):
            return (array if pa.types.is_decimal(kind) else array.cast(pa.decimal128(19, 0))).cast(target)
        if pa.types.is_string(kind) and to.type in ISO_PATTERNS:
            return _parse(array, to)
    except pa.ArrowInvalid:
        pass
    return None


def _parse(texts: Any, to: Column) -> Any | None:
    if not pc.all(pc.match_substring_regex(texts, f"^{ISO_PATTERNS[to.type]}$")).as_py():
        return None
    trimmed = pc.replace_substring_regex(texts, r"(\.\d{6})0+", r"\1")
    try:
        return _temporal(to.name, trimmed.cast(to.arrow_type()))
    except PuppiError:
        return None


def conform_batch(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    """Give a normalized batch exactly `columns`. Those that it lacks are null."""
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = []
    for column in columns:
        array = convert(present.get(column.name, pa.nulls(batch.num_rows)), column)
        if array is None:
            raise PuppiError(
                f"Column {column.name!r} holds a value that {column.type} cannot hold exactly. "
                "Give the column one type that fits all its values."
            )
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))


def conform_reader(rows: pa.RecordBatchReader, columns: Sequence[Column]) -> pa.RecordBatchReader:
    """Convert a stream from `Storage.query`, whose columns are known, to the form that `Storage.write` takes."""

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            yield conform_batch(normalize_batch(batch), columns)

    return pa.RecordBatchReader.from_batches(arrow_schema(columns), batches())


def normalized(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield a stream's batches, normalized and of a bounded length. An empty stream gives one, for its columns."""
    empty = True
    for batch in rows:
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            empty = False
            yield normalize_batch(batch.slice(start, _BATCH_ROWS))
    if empty:
        yield normalize_batch(
            pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in rows.schema], schema=rows.schema)
        )


def rows_of(reader: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    """Yield a stream's rows as dicts of Python values."""
    for batch in normalized(reader):
        for start in range(0, batch.num_rows, 2000):
            yield from to_rows(batch.slice(start, 2000))
