"""Converts any Arrow data to Puppi's column types, exactly or with a named failure."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.batches import slices
from puppi.data.columns import (
    DECIMAL_DIGITS,
    ISO_PATTERNS,
    MAX_NESTING,
    NATIVE_TYPES,
    Column,
    are_field_names,
    arrow_schema,
    column_of,
    columns_of,
    portable,
)
from puppi.data.fitting import Numbers
from puppi.data.intervals import interval_of, interval_text, parse_interval
from puppi.data.nested import children_of, with_children
from puppi.data.numerics import Digits, is_numeric, numeric_array
from puppi.data.policy import TypePolicy, policy_for
from puppi.data.values import (
    array_of,
    as_json,
    interval_array,
    json_array,
    nanoseconds,
    out_of_range,
    to_rows,
    to_values,
    within_range,
)
from puppi.errors import PuppiError

_BATCH_ROWS, _ROWS_AT_ONCE = 65_536, 2000
_MEMORY_BYTES = 4_000_000
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_DAY_SECONDS = 86_400
_BARE_WORD = r"(^|[\[:,])\s*-?(?i:nan|inf)"
_STRING_OR_WORD = r'("(?:[^"\\]|\\.)*")|(-?(?i:nan|inf(?:inity)?))'


def normalize_batch(batch: pa.RecordBatch, policy: TypePolicy | None = None) -> pa.RecordBatch:
    """Convert a batch to the types of `arrow_schema`, with the same values. With no `policy`, they are portable."""
    arrays, policy = [], policy or TypePolicy()
    for field, array in zip(batch.schema, batch.columns, strict=True):
        if (field.metadata or {}).get(b"puppi.type") == b"number":
            arrays.append(numeric_array(array))
        else:
            arrays.append(_normalize(field.name, array, policy))
    return pa.RecordBatch.from_arrays(arrays, names=batch.schema.names)


def _normalize(name: str, array: Any, policy: TypePolicy, depth: int = 0) -> Any:
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        # Arrow cannot take from string views.
        decoded = (
            array.dictionary.cast(pa.large_string()) if types.is_string_view(kind.value_type) else array.dictionary
        )
        return _normalize(name, decoded.take(array.indices), policy, depth)
    if types.is_run_end_encoded(kind):
        return _normalize(name, pc.run_end_decode(array), policy, depth)
    if (plain := _plain(name, array)) is not None:
        return plain
    if policy.native and depth < MAX_NESTING and (own := _native(name, array, policy, depth)) is not None:
        if depth or policy.keeps(column := column_of(name, own.type)):
            return own
        policy.converted[name] = column.base_type()
        return convert(own, portable(column))
    policy.converted[name] = "uuid" if kind == pa.uuid() else str(kind).partition("<")[0].partition("[")[0]
    if types.is_time(kind):
        return array.cast(pa.string())
    if types.is_nested(kind):
        try:
            return json_array(name, array.to_pylist(maps_as_pydicts="strict"))
        except (KeyError, ValueError) as error:
            raise PuppiError(f"Column {name!r} cannot be stored as json: {error}. Flatten it first.") from None
        except OverflowError:
            raise out_of_range(name) from None
    return array_of(name, array.to_pylist())


def _plain(name: str, array: Any) -> Any | None:
    """Normalize an array whose type does not depend on the choice of `types`, or else return None."""
    kind, types = array.type, pa.types
    if isinstance(kind, pa.JsonType):
        return as_json(_without_bare_words(array.storage.cast(pa.string())))
    if types.is_null(kind) or types.is_boolean(kind) or is_numeric(kind):
        return array
    if types.is_integer(kind):
        with contextlib.suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
        return array.cast(pa.decimal128(DECIMAL_DIGITS, 0))
    if types.is_floating(kind):
        return array.cast(pa.float64())
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return array.cast(pa.string())
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return array.cast(pa.binary())
    if types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    if types.is_decimal(kind):
        if kind.precision <= DECIMAL_DIGITS and 0 <= kind.scale <= DECIMAL_DIGITS:
            return array.cast(pa.decimal128(DECIMAL_DIGITS, kind.scale))
        narrow = array_of(name, array.to_pylist())
        return numeric_array(array) if isinstance(narrow.type, pa.JsonType) else narrow
    return _temporal(name, array) if types.is_date(kind) or types.is_timestamp(kind) else None


def _native(name: str, array: Any, policy: TypePolicy, depth: int) -> Any | None:
    """Normalize an interval, time, UUID, list, struct or map to its own type, or return None if it has none."""
    kind, types = array.type, pa.types
    if kind == pa.uuid():
        return array
    if types.is_time(kind):
        try:
            times = array.cast(pa.time64("us"))
        except pa.ArrowInvalid:
            raise nanoseconds(name) from None
        if (pc.max(times.view(pa.int64())).as_py() or 0) >= _DAY_SECONDS * 10**6:
            raise PuppiError(f"Column {name!r} holds the time 24:00:00, which Python lacks. Cast it to text.")
        return times
    if types.is_duration(kind):
        unit, day = _NANOSECONDS[kind.unit], _DAY_SECONDS * 10**9
        spans = [(n, *divmod(abs(n or 0) * unit, day)) for n in array.view(pa.int64()).to_pylist()]
        return interval_array(name, [None if n is None else (0, -d, -t) if n < 0 else (0, d, t) for n, d, t in spans])
    if types.is_interval(kind):
        return interval_array(name, array.to_pylist())
    if not types.is_nested(kind) or types.is_union(kind):
        return None
    if types.is_struct(kind) and not are_field_names([field.name for field in kind]):
        return None
    if types.is_map(kind) and types.is_nested(kind.key_type):
        return None
    return with_children(array, [_normalize(name, child, policy, depth + 1) for child in children_of(array)])


def _without_bare_words(texts: Any) -> Any:
    """Quote NaN and the infinities in JSON text, as `to_json` does. Some libraries write them bare."""
    if not pc.any(pc.match_substring_regex(texts, _BARE_WORD)).as_py():
        return texts
    # Each string and each word is followed by a pair of marks, which is empty unless it holds a word.
    marked = pc.replace_substring_regex(texts, _STRING_OR_WORD, "\\1\x01\\2\x01")
    return pc.replace_substring(pc.replace_substring(marked, "\x01\x01", ""), "\x01", '"')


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
    if is_numeric(kind) or to.type == "numeric":
        return _convert_numeric(array, to)
    if to.children():
        return _convert_nested(array, to)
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
        if pa.types.is_string(kind) and to.type in NATIVE_TYPES:
            return _parse_native(array.to_pylist(), to)
        if to.type == "string" and (spell := _SPELLINGS.get(column_of("", kind).type)):
            return pa.array([None if value is None else spell(value) for value in array.to_pylist()], target)
    except ValueError:
        pass
    return None


_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "uuid": str,
    "time": dt.time.isoformat,
    "interval": lambda value: interval_text(interval_of(value)),
}


def _parse_native(texts: Sequence[str | None], to: Column) -> Any | None:
    if to.type == "interval":
        return interval_array(to.name, [None if text is None else parse_interval(text) for text in texts])
    if to.type == "uuid":
        return pa.array([None if text is None else uuid.UUID(text).bytes for text in texts], pa.uuid())
    if not pc.all(pc.match_substring_regex(pa.array(texts), r"^\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?$")).as_py():
        return None
    return pa.array([None if text is None else dt.time.fromisoformat(text) for text in texts], to.arrow_type())


def _convert_numeric(array: Any, to: Column) -> Any | None:
    if to.type == "numeric" and isinstance(array.type, pa.JsonType):
        # A storage may keep long numbers as JSON numbers and strings.
        texts = pc.ascii_trim(array.storage, '"')
        numbers = pc.all(pc.match_substring_regex(texts, r"^(-?(\d+(\.\d+)?|Infinity)|NaN)$")).as_py()
        return pa.ExtensionArray.from_storage(to.arrow_type(), texts) if numbers else None
    if to.type == "numeric":
        exact = is_numeric(array.type) or pa.types.is_int64(array.type) or pa.types.is_decimal(array.type)
        return numeric_array(array, to.scale) if exact else None
    if to.type == "json":
        return json_array(to.name, to_values(array))
    return None if is_numeric((plain := plain_numbers(array)).type) else convert(plain, to)


def plain_numbers(array: Any) -> Any:
    """Return a `numeric` array as integers if they all are, or else as decimals, or as it is if that is too narrow."""
    if not is_numeric(array.type):
        return array
    (digits := Digits()).note(array)
    return array.storage.cast(plain.arrow_type()) if (plain := digits.plain("")) else array


def with_plain_numbers(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(plain_numbers, batch.columns)), names=batch.schema.names)


def _convert_nested(array: Any, to: Column) -> Any | None:
    have = column_of("", array.type)
    if have.base_type() != to.base_type():
        return None
    found = {child.name: values for child, values in zip(have.children(), children_of(array), strict=True)}
    children = [convert(found.pop(child.name, pa.nulls(len(array))), child) for child in to.children()]
    if found or any(child is None for child in children):
        return None
    return with_children(array, children, [child.name for child in to.children()])


def _parse(texts: Any, to: Column) -> Any | None:
    if not pc.all(pc.match_substring_regex(texts, f"^{ISO_PATTERNS[to.type]}$")).as_py():
        return None
    trimmed = pc.replace_substring_regex(texts, r"(\.\d{6})0+", r"\1")
    try:
        return _temporal(to.name, trimmed.cast(to.arrow_type()))
    except PuppiError:
        return None


def convert_array(array: pa.Array, to: Column) -> pa.Array:
    """Convert an array from one column's Arrow type to that of `to`, such as text to `interval`.

    It raises a `PuppiError` that names the column, unless every value converts exactly.
    """
    if (converted := convert(array, to)) is None:
        raise PuppiError(
            f"Column {to.name!r} holds a value that {to.type} cannot hold exactly. "
            "Give the column one type that fits all its values."
        )
    return converted


def conform_batch(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    """Give a normalized batch exactly `columns`. Those that it lacks are null."""
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [convert_array(present.get(column.name, pa.nulls(batch.num_rows)), column) for column in columns]
    return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))


def conform_reader(rows: pa.RecordBatchReader, columns: Sequence[Column]) -> pa.RecordBatchReader:
    """Convert a stream from `Storage.query`, whose columns are known, to the form that `Storage.write` takes."""
    policy = policy_for(columns)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            for piece in slices(batch, batch.num_rows or 1):
                yield conform_batch(normalize_batch(piece, policy), columns)

    return pa.RecordBatchReader.from_batches(arrow_schema(columns), batches())


def normalized(rows: pa.RecordBatchReader, policy: TypePolicy | None = None) -> Iterator[pa.RecordBatch]:
    """Yield a stream's batches, normalized and of a bounded size. An empty stream gives one, for its columns."""
    empty = True
    for batch in rows:
        for piece in slices(batch, _BATCH_ROWS):
            empty = False
            yield normalize_batch(piece, policy)
    if empty:
        yield normalize_batch(empty_batch(rows.schema), policy)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def batch_rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    """Yield a normalized batch's rows as dicts of Python values, making only a few at a time."""
    for piece in slices(batch, _ROWS_AT_ONCE):
        yield from to_rows(piece)


def rows_of(reader: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    """Yield a stream's rows as dicts of Python values. A `numeric` column gives integers if they all are."""
    batches = normalized(reader, TypePolicy(native=True))
    first = next(batches)
    numbers = {field.name: Numbers() for field in first.schema if is_numeric(field.type)}
    batches = itertools.chain([first], batches)
    del first
    for batch in _settled(batches, numbers) if numbers else batches:
        yield from batch_rows(batch)


def _settled(batches: Iterator[pa.RecordBatch], numbers: dict[str, Numbers]) -> Iterator[pa.RecordBatch]:
    """Give each of these columns one plain type in all the batches, which are held until the last is seen."""
    with tempfile.SpooledTemporaryFile(_MEMORY_BYTES) as file:
        held = []
        for batch in batches:
            held.append((batch.schema, file.write(batch.serialize())))
            for name, found in numbers.items():
                found.note(batch.column(name))
        file.seek(0)
        for schema, size in held:
            columns = [
                (numbers[c.name].without_numerics(c) or c) if c.name in numbers else c for c in columns_of(schema)
            ]
            yield conform_batch(pa.ipc.read_record_batch(pa.py_buffer(file.read(size)), schema), columns)
