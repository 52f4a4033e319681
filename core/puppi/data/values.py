"""Converts Python values to Arrow arrays exactly. pyarrow's own inference rounds, truncates and drops."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.columns import DECIMAL_DIGITS, Column
from puppi.data.intervals import Interval, is_interval, python_value
from puppi.data.json_text import fields_of, from_json, plain_scalar, to_json
from puppi.data.nested import children_of, lengths_of
from puppi.data.numerics import is_numeric, numeric_values
from puppi.data.widen import common_type, holds_exactly
from puppi.errors import PuppiError

_KINDS: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "string",
    bytes: "binary",
    Decimal: "decimal",
    dt.datetime: "timestamp",
    dt.date: "date",
    dict: "json",
    list: "json",
}
_NONE = type(None)
# The types of values that never change, and need no unwrapping.
PLAIN_TYPES = frozenset({_NONE, *_KINDS} - {dict, list})
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_DAYS = (-719162, 2932896)  # 0001-01-01 and 9999-12-31
_DAY_MICROSECONDS = 86_400_000_000
_NATIVE_HINT = ' Or set types="native", which stores it as an interval.'


def array_of(name: str, values: Sequence[Any]) -> pa.Array:
    """Make an Arrow array of the narrowest type that holds every value exactly. A column that mixes kinds is JSON.

    `name` is the column's, for the `PuppiError` about a value that cannot be stored.
    """
    types = set(map(type, values)) - {_NONE}
    if not types <= _KINDS.keys():
        values = [_unwrap(name, value) for value in values]
        types = set(map(type, values)) - {_NONE}
    kinds = {_KINDS.get(kind, "json") for kind in types}
    if kinds == {"timestamp"}:
        return _timestamps(name, values)
    column = Column(name, common_type(kinds) or "json")
    if column.type in ("integer", "decimal"):
        return _exact_numbers(name, values, whole=column.type == "integer")
    if column.type == "float" and "integer" in kinds:
        if not holds_exactly(column, max(abs(value) for value in values if type(value) is int)):
            return json_array(name, values)
        values = [None if value is None else float(value) for value in values]
    return json_array(name, values) if column.type == "json" else _typed(name, values, column.arrow_type())


def json_array(name: str, values: Sequence[Any]) -> pa.Array:
    texts: list[str | None] = []
    for value in values:
        try:
            texts.append(None if value is None else to_json(value))
        except ValueError as error:
            raise PuppiError(
                f"Column {name!r} holds nested or mixed values, so it is stored as json, but {_brief(value)} cannot be:"
                f" {error}. Convert it before you emit it (bytes to hex or base64 text, say)."
            ) from None
    return as_json(_typed(name, texts, pa.string()))


def as_json(texts: pa.Array) -> pa.Array:
    """Mark an array of JSON text as JSON."""
    return pa.ExtensionArray.from_storage(pa.json_(), texts)


def to_values(array: Any) -> list[Any]:
    """Return the Python values of an array, with JSON decoded."""
    if isinstance(array.type, pa.JsonType):
        return [None if text is None else from_json(text) for text in array.storage.to_pylist()]
    if pa.types.is_timestamp(array.type) and array.type.tz:
        naive = array.cast(pa.timestamp("us")).to_pylist()
        return [value and value.replace(tzinfo=dt.UTC) for value in naive]
    if is_numeric(array.type):
        return numeric_values(array)
    if pa.types.is_interval(array.type):
        return list(map(python_value, array.to_pylist()))
    return _nested_values(array) if pa.types.is_nested(array.type) else list(array.to_pylist())


def _nested_values(array: Any) -> list[Any]:
    children = [to_values(child) for child in children_of(array)]
    if pa.types.is_struct(array.type):
        names, rows = [field.name for field in array.type], zip(*children, strict=True)
        present = array.is_valid().to_pylist()
        return [dict(zip(names, row, strict=True)) if there else None for row, there in zip(rows, present, strict=True)]
    make: Any = dict if pa.types.is_map(array.type) else list
    items = zip(*children, strict=True) if make is dict else iter(children[0])
    return [None if n is None else make(itertools.islice(items, n)) for n in lengths_of(array).to_pylist()]


def interval_array(name: str, intervals: Sequence[Interval | None]) -> pa.Array:
    if any(interval[2] % 1000 for interval in intervals if interval):
        raise nanoseconds(name)
    try:
        return pa.array(intervals, pa.month_day_nano_interval())
    except (pa.ArrowInvalid, OverflowError):
        raise PuppiError(f"Column {name!r} holds an interval of over 2,500,000 hours. Write it in days.") from None


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names = batch.schema.names
    return [dict(zip(names, row, strict=True)) for row in zip(*map(to_values, batch.columns), strict=True)]


def _typed(name: str, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        array = pa.array(values, kind)
    except UnicodeEncodeError as error:
        raise PuppiError(
            f"Column {name!r} holds {_brief(error.object)}, which has half a surrogate pair and so is not valid "
            "Unicode. Decode the input with its real encoding, or emit it as bytes."
        ) from None
    if isinstance(array, pa.ChunkedArray):
        raise PuppiError(f"Column {name!r} holds over 2 GB in a few rows, which is past the limit. Split the values.")
    return array


def _unwrap(name: str, value: Any) -> Any:
    value = plain_scalar(value)
    if value is None or type(value) in _KINDS:
        return value
    if isinstance(value, dt.datetime):
        if getattr(value, "nanosecond", 0):
            raise nanoseconds(name)
        return dt.datetime.combine(value.date(), value.timetz())
    if isinstance(value, str):
        return str.__str__(value)
    bases: tuple[Any, ...] = (int, float, bytes, Decimal)
    for base in bases:
        if isinstance(value, base):
            return base(value)
    if isinstance(value, dt.date):
        return dt.date(value.year, value.month, value.day)
    if isinstance(value, list | tuple | set | frozenset) or fields_of(value) is not None:
        return value
    raise PuppiError(
        f"Column {name!r} holds {_brief(value)}, of type {type(value).__name__}, which Puppi cannot store. "
        f"Convert it to text, a number, a date or a datetime before you emit it.{_NATIVE_HINT * is_interval(value)}"
    )


def nanoseconds(name: str) -> PuppiError:
    return PuppiError(
        f"Column {name!r} has nanoseconds, and times are stored to the microsecond. "
        "Round it yourself, or keep it as an integer or as text."
    )


def _timestamps(name: str, values: Sequence[dt.datetime | None]) -> pa.Array:
    try:
        # Subtracting is exact in every zone, and much faster than pyarrow's own conversion.
        spans = [None if value is None else value - _EPOCH for value in values]
    except TypeError:
        naive = all(value.utcoffset() is None for value in values if value is not None)
        return pa.array(values, pa.timestamp("us")) if naive else json_array(name, values)
    return within_range(name, pa.array(spans, pa.duration("us")).view(pa.timestamp("us", "UTC")))


def within_range(name: str, array: Any) -> Any:
    """Return an array of dates or microsecond timestamps as it is, or raise if one is outside the years 1 to 9999."""
    is_date = pa.types.is_date(array.type)
    bounds = pc.min_max(array.view(pa.int32() if is_date else pa.int64())).as_py()
    unit = 1 if is_date else _DAY_MICROSECONDS
    if bounds["min"] is not None and (bounds["min"] // unit < _DAYS[0] or bounds["max"] // unit > _DAYS[1]):
        raise out_of_range(name)
    return array


def out_of_range(name: str) -> PuppiError:
    return PuppiError(
        f"Column {name!r} holds infinity, or a date outside the years 1 to 9999. Turn it into null or into text."
    )


def _exact_numbers(name: str, values: Sequence[Any], *, whole: bool) -> pa.Array:
    if whole:
        try:
            return pa.array(values, pa.int64())
        except OverflowError:
            pass
    numbers = [None if value is None else Decimal(value) for value in values]
    present = [number for number in numbers if number is not None]
    if all(number.is_finite() for number in present):
        scale = max(0, *(-int(number.as_tuple().exponent) for number in present))
        digits = max(0, *(number.adjusted() + 1 if number else 0 for number in present))
        if digits + scale <= DECIMAL_DIGITS:
            kind = pa.decimal128(DECIMAL_DIGITS, scale)
            return pa.array([number if number != 0 else Decimal(0) for number in numbers], kind)
    return json_array(name, values)


def _brief(value: Any) -> str:
    try:
        text = ascii(value)
    except (RecursionError, ValueError):
        return "a value"
    return text if len(text) <= 80 else text[:77] + "..."
