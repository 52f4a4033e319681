"""Converts between Puppi's column types and those of a lake's table, exactly or with a named failure."""

from __future__ import annotations

import contextlib
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi import PuppiError
from puppi.plugin import Column, convert_array, map_leaves

_NUMBERS = ("integer", "decimal", "float")
_PLAIN = {
    "integer": pa.types.is_integer,
    "float": pa.types.is_floating,
    "boolean": pa.types.is_boolean,
    "date": pa.types.is_date,
    "time": pa.types.is_time,
    "uuid": lambda type: type == pa.uuid(),
    "string": lambda type: type in (pa.string(), pa.large_string()),
    "binary": lambda type: type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(type),
}


def stored(column: Column) -> Column:
    """Return the type that a column has in the table. JSON is text there, and so is what has shown no value yet."""
    return column.with_leaves(lambda leaf: Column(leaf.name, "string") if leaf.type in ("json", "null") else leaf)


def column_like(name: str, type: pa.DataType) -> Column | None:
    """Return the column whose values a table's type may be able to hold, or None if there is none."""
    if pa.types.is_decimal(type):
        return Column(name, "decimal", type.scale)
    if pa.types.is_timestamp(type):
        return Column(name, "timestamptz" if type.tz else "timestamp")
    if not pa.types.is_nested(type):
        return next((Column(name, kind) for kind, test in _PLAIN.items() if test(type)), None)
    if pa.types.is_struct(type):
        kind, fields = "struct", list(type)
    elif pa.types.is_map(type):
        kind, fields = "map", [type.key_field, type.item_field]
    else:
        kind, fields = "list", [type.value_field]
    # Only a whole column is tested for what 32 bits would round.
    children = [None if field.type == pa.float32() else column_like(field.name, field.type) for field in fields]
    return None if None in children else Column.nested(name, kind, filter(None, children))


def to_table(array: Any, column: Column, type: pa.DataType) -> Any:
    """Convert a batch's values to those of `column`, as the table's `type` holds them."""
    if array.null_count == len(array):
        return pa.nulls(len(array), type)
    try:
        plain = map_leaves(convert_array(array, column), column, _as_stored)
    except PuppiError:
        plain = _as_number(array, column)
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if plain is not None:
            cast = plain.cast(type)
            if type != pa.float32() or _goes_back(cast, plain):
                return cast
    raise PuppiError(
        f"Column {column.name!r} holds a value that the table's type for it, {type}, cannot hold exactly. "
        "Cast the column in a model, or change the table."
    )


def from_table(array: Any, column: Column) -> Any:
    """Give a table's values the types of the `column` that was delivered."""

    def restore(values: Any, leaf: Column) -> Any:
        if leaf.type == "json":
            return pa.ExtensionArray.from_storage(pa.json_(), values)
        return pa.nulls(len(values)) if values.null_count == len(values) else values

    return map_leaves(array.cast(stored(column).arrow_type()), column, restore)


def _as_stored(values: Any, leaf: Column) -> Any:
    if leaf.type == "null":
        return pa.nulls(len(values), pa.string())
    return values.storage if leaf.type == "json" else values


def _as_number(array: Any, column: Column) -> Any | None:
    """Cast numbers to a type that they do not widen to, or return None if that would change one."""
    kind = array.type
    with contextlib.suppress(pa.ArrowInvalid):
        if isinstance(kind, pa.JsonType) and column.type in ("integer", "decimal"):
            return array.storage.cast(column.arrow_type())
        if column.type in _NUMBERS and (pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
            cast = array.cast(column.arrow_type())
            return cast if _goes_back(cast, array) else None
    return None


def _goes_back(cast: Any, array: Any) -> bool:
    same = pc.equal(cast.cast(array.type), array)
    return bool(pc.all(pc.or_(same, pc.is_nan(array)) if pa.types.is_floating(array.type) else same).as_py())
