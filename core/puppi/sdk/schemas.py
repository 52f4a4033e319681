"""The conversion of every way to write a schema into one list of fields."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import re
import types
import typing
import uuid
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import attrs
import typing_extensions

from puppi.data.columns import NATIVE_TYPES, TYPES, Column, Field, are_field_names, check_names
from puppi.errors import PuppiError, suggest

# The classes that a type hint lies inside, or None if types are portable.
Within = tuple[type, ...] | None
# In order: bool is an int, and datetime is a date.
_PYTHON_TYPES: tuple[tuple[Any, str], ...] = (
    (bool, "boolean"),
    (int, "integer"),
    (float, "float"),
    (str | uuid.UUID | dt.time | PurePath, "string"),
    (bytes | bytearray, "binary"),
    (Decimal, "decimal"),
    (dt.datetime, "timestamptz"),
    (dt.date, "date"),
    (type(None), "null"),
)
_NATIVE_TYPES = ((uuid.UUID, "uuid"), (dt.time, "time"), (dt.timedelta, "interval"))
# A `|` that is not in the quoted name of a struct's field.
_ALTERNATIVE = r'\|(?=(?:[^"]|"(?:[^"\\]|\\.)*")*$)'
_PYDANTIC_TYPES = {"AwareDatetime": "timestamptz", "NaiveDatetime": "timestamp", "EmailStr": "string"}


def read_schema(schema: Any) -> tuple[Field, ...]:
    """Return the columns of anything that an asset takes as its `schema`, with portable types."""
    return schema_fields(schema, native=False)


def schema_fields(schema: Any, *, native: bool) -> tuple[Field, ...]:
    """Read a schema. With `native`, intervals, times, UUIDs, lists, structs and maps have types of their own."""
    if isinstance(schema, Mapping):
        fields = _from_mapping(schema, native)
    elif isinstance(schema, type):
        fields = _from_class(schema, (schema,) if native else None)
    elif hasattr(schema, "__arrow_c_schema__"):
        fields = _from_arrow(schema, native)
    else:
        raise _unknown_form(schema)
    if not fields:
        raise PuppiError("The schema has no columns. Add some, or leave `schema` out.")
    check_names([field.name for field in fields])
    return tuple(fields)


def parse_type(text: object, subject: str, *, native: bool = False) -> str:
    """Normalize a type string to its one spelling: the type, then `|null` if it allows nulls."""
    names = [name.strip() for name in re.split(_ALTERNATIVE, text)] if isinstance(text, str) else [repr(text)]
    for index, name in enumerate(names):
        try:
            names[index] = _spelled(Column("", name)).type
        except ValueError:
            known = (*TYPES, *NATIVE_TYPES) if native else TYPES
            raise PuppiError(f"{subject} has the unknown type {text!r}.{suggest(name, known)}") from None
        if name not in TYPES and not native:
            raise PuppiError(f'{subject} has the type {text!r}, which needs types="native". Or use string or json.')
    if len(set(names) - {"null"}) > 1:
        raise PuppiError(f"{subject} has the type {text!r}, but only `|null` may be added. Use json for mixed values.")
    return _union(set(names))


def _spelled(column: Column) -> Column:
    """Return a column with its type in the one spelling, or raise ValueError if it is not a type."""
    names = [child.name for child in column.children()]
    if not (are_field_names(names) if names else column.type in (*TYPES, *NATIVE_TYPES)):
        raise ValueError(column.type)
    return column.with_children(map(_spelled, column.children()))


def _union(kinds: set[str]) -> str:
    present = kinds - {"null"}
    if not present:
        return "null"
    kind = "float" if present == {"integer", "float"} else next(iter(present)) if len(present) == 1 else "json"
    return f"{kind}|null" if "null" in kinds else kind


def _unknown_form(schema: object) -> PuppiError:
    return PuppiError(
        f'{schema!r} is not a schema. Use {{"columns": [{{"name": ..., "type": ...}}]}}, an attrs class, '
        "a dataclass, a TypedDict, a pydantic model or an Arrow schema."
    )


def _from_mapping(schema: Mapping[str, Any], native: bool) -> list[Field]:
    columns = schema.get("columns")
    if set(schema) != {"columns"} or not isinstance(columns, list | tuple):
        raise _unknown_form(schema)
    fields = []
    for column in columns:
        if not isinstance(column, Mapping) or not {"name", "type"} <= set(column) <= {"name", "type", "required"}:
            raise PuppiError(f'The schema has the column {column!r}. Write each as {{"name": ..., "type": ...}}.')
        kind = parse_type(column["type"], f"Column {column['name']!r}", native=native)
        fields.append(Field(column["name"], kind, bool(column.get("required", True))))
    return fields


def _from_class(schema: type, within: Within) -> list[Field]:
    if isinstance(model_fields := getattr(schema, "model_fields", None), dict):
        return [Field(name, _union(_kinds(name, field.annotation, within))) for name, field in model_fields.items()]
    try:
        hints = typing_extensions.get_type_hints(schema, include_extras=True)
    except NameError as error:
        raise PuppiError(f"A type in {schema.__name__} is unknown: {error}. Define it at module level.") from None
    if typing_extensions.is_typeddict(schema):
        return [_typed_dict_field(schema, name, hint, within) for name, hint in hints.items()]
    if attrs.has(schema):
        hints = {field.name: hints.get(field.name, field.type or Any) for field in attrs.fields(schema)}
    elif dataclasses.is_dataclass(schema):
        hints = {field.name: hints[field.name] for field in dataclasses.fields(schema)}
    elif not hasattr(schema, "_fields"):
        raise _unknown_form(schema)
    return [Field(name, _union(_kinds(name, hint, within))) for name, hint in hints.items()]


def _typed_dict_field(schema: Any, name: str, hint: Any, within: Within) -> Field:
    # Under postponed annotations `__optional_keys__` misses the markers, so they come first.
    marker = typing.get_origin(hint)
    required = marker is typing.Required or (marker is not typing.NotRequired and name in schema.__required_keys__)
    return Field(name, _union(_kinds(name, hint, within) | (set() if required else {"null"})), required)


def _kinds(name: str, hint: Any, within: Within) -> set[str]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired, typing.Final, typing_extensions.ReadOnly):
        return _kinds(name, arguments[0], within)
    if origin in (typing.Union, types.UnionType):
        return {kind for argument in arguments for kind in _kinds(name, argument, within)}
    if origin is typing.Literal:
        return {kind for value in arguments for kind in _kinds(name, type(value), within)}
    if hint is Any or hint is object:
        return {"json", "null"}
    if type(hint).__name__ == "TypeAliasType":
        return {"json"} if hint.__name__ in repr(hint.__value__) else _kinds(name, hint.__value__, within)
    if isinstance(hint, typing.NewType):
        return _kinds(name, hint.__supertype__, within)
    if within is not None and (own := _native_type(name, hint, within)):
        return {own}
    if origin is not None or not isinstance(hint, type):
        return {"null"} if hint is None else {"json"}
    if issubclass(hint, enum.Enum):
        return {kind for member in hint for kind in _kinds(name, type(member.value), within)}
    if issubclass(hint, dt.timedelta | complex):
        remedy = "Use a number or text" + ', or set types="native"' * issubclass(hint, dt.timedelta)
        raise PuppiError(f"Column {name!r} is a {hint.__name__}, which has no column type. {remedy}.")
    if hint.__module__.startswith("pydantic") and hint.__name__ in _PYDANTIC_TYPES:
        return {_PYDANTIC_TYPES[hint.__name__]}
    return {next((kind for base, kind in _PYTHON_TYPES if issubclass(hint, base)), "json")}


def _native_type(name: str, hint: Any, within: tuple[type, ...]) -> str | None:
    """Return a hint's own type, or None if it has none. What holds any JSON is JSON as a whole."""
    base, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if not isinstance(base, type) or base in within or issubclass(base, str | bytes | bytearray):
        return None
    if own := next((kind for plain, kind in _NATIVE_TYPES if issubclass(base, plain)), None):
        return own
    if _is_record(base):
        kind, fields = "struct", _from_class(base, (*within, base))
    elif issubclass(base, Mapping) and len(arguments) == 2:
        kind, fields = "map", [Field(str(n), _union(_kinds(name, each, within))) for n, each in enumerate(arguments)]
    elif issubclass(base, Sequence | Set) and (arguments[1:] == (...,) if base is tuple else len(arguments) == 1):
        kind, fields = "list", [Field("element", _union(_kinds(name, arguments[0], within)))]
    else:
        return None
    children = [Column(field.name, field.kind) for field in fields]
    if any(child.type == "json" for child in children) or not are_field_names([child.name for child in children]):
        return None
    return None if kind == "map" and children[0].children() else Column.nested(name, kind, children).type


def _is_record(kind: type) -> bool:
    marks = ("model_fields", "_fields", "__attrs_attrs__", "__dataclass_fields__")
    return typing_extensions.is_typeddict(kind) or any(hasattr(kind, mark) for mark in marks)


def _from_arrow(schema: Any, native: bool) -> list[Field]:
    import pyarrow as pa

    from puppi.data.arrow import empty_batch, normalize_batch
    from puppi.data.columns import columns_of
    from puppi.data.policy import TypePolicy

    arrow, fields = pa.schema(schema), []
    columns = columns_of(normalize_batch(empty_batch(arrow), TypePolicy(native)).schema)
    for field, column in zip(arrow, columns, strict=True):
        kind = column.with_leaves(lambda leaf: Column(leaf.name, leaf.type.replace("numeric", "decimal"))).type
        if kind == "null" and not pa.types.is_null(field.type):
            if not pa.types.is_decimal(field.type) and field.type != pa.uuid():
                raise PuppiError(f"Column {field.name!r} is {field.type}, which has no column type. Use a number.")
            kind = "decimal" if pa.types.is_decimal(field.type) else "string"
        fields.append(Field(field.name, _union({kind, "null"} if field.nullable else {kind})))
    return fields
