"""The mapping of DuckDB's types to Puppi's, and the SQL that converts them exactly."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from puppi.plugin import Column, TypePolicy, literal, quote
from puppi_adapter_filesystem.dialect import DIALECT, valid_json

_PLAIN = {
    "BOOLEAN": "boolean",
    "VARCHAR": "string",
    "BLOB": "binary",
    "JSON": "json",
    "DATE": "date",
    "TIMESTAMP WITH TIME ZONE": "timestamptz",
    '"NULL"': "null",
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"), "integer"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS"), "timestamp"),
}
_NATIVE = {"INTERVAL": "interval", "TIME": "time", "UUID": "uuid"}
_WIDE_INTEGERS = ("HUGEINT", "UHUGEINT", "UBIGINT", "BIGNUM", "VARINT")
_NESTED = ("STRUCT", "MAP", "UNION", "TUPLE", "VARIANT")


class Output(NamedTuple):
    """An output column of a query, with the SQL that converts it to Puppi's type.

    Its `type` may also be `nanoseconds`, which is a `timestamp` if the values allow.
    """

    column: Column
    sql: str


def output_of(name: str, kind: str, policy: TypePolicy, parse: Callable[[str], Any]) -> Output:
    """Map a column whose type `describe` spells as `kind`. `parse` makes a DuckDB type from such text."""
    value = quote(name)
    if plain := _plain(name, kind):
        return Output(plain, valid_json(value) if plain.type == "json" else value)
    if kind in _WIDE_INTEGERS:
        return Output(Column(name, "numeric"), f"cast({value} as text)" if kind in ("BIGNUM", "VARINT") else value)
    if kind == "TIMESTAMP_NS":
        return Output(Column(name, "nanoseconds"), value)
    if policy.native and (own := _native(name, parse(kind))) and own.type != "string" and policy.keeps(own):
        return Output(own, DIALECT.cast(value, own))
    policy.converted[name] = "list" if kind.endswith("]") else kind.partition("(")[0].lower()
    if not kind.endswith("]") and not kind.startswith(_NESTED):
        return Output(Column(name, "string"), f"cast({value} as text)")
    json = f"cast({value} as json)" if kind == "VARIANT" else f"to_json({value})"
    return Output(Column(name, "json"), valid_json(json) if re.search("FLOAT|DOUBLE|JSON|VARIANT", kind) else json)


def _plain(name: str, kind: str) -> Column | None:
    if kind in _PLAIN:
        return Column(name, _PLAIN[kind])
    return Column(name, "decimal", int(found[1])) if (found := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", kind)) else None


def _native(name: str, kind: Any) -> Column | None:
    """Return the column that a cast from a DuckDB type gives exactly, or None if there is none."""
    spelled = str(kind)
    if spelled in _NATIVE:
        return Column(name, _NATIVE[spelled])
    if kind.id == "enum":
        return Column(name, "string")
    if kind.id not in ("list", "array", "struct", "map"):
        return Column(name, "decimal") if spelled in ("HUGEINT", "UBIGINT") else _plain(name, spelled)
    parts = kind.children[:1] if kind.id == "array" else kind.children
    children = [child for field, part in parts if field and (child := _native(field, part))]
    if not children or len(children) < len(parts) or (kind.id == "map" and children[0].holds("list", "struct", "map")):
        return None
    if kind.id == "map" and children[0].type == "null":
        children[0] = Column("key", "string")
    return Column.nested(name, "list" if kind.id == "array" else kind.id, children)


def error_if(condition: str, value: str, message: str) -> str:
    """Build an expression that evaluates to `value`, or fails the query with `message` where `condition` holds."""
    return f"case when {condition} then error({literal(message)}) else {value} end"
