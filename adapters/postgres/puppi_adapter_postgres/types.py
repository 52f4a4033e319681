"""The mapping of Postgres types to Puppi's, and the SQL that converts them exactly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from puppi import PuppiError
from puppi.plugin import DECIMAL_DIGITS, Column, TypePolicy, check_names, quote, subquery, tokenize
from puppi_adapter_postgres.server import Server, check_name

# A column that has held only nulls has this odd length, by which a query's result shows that it still has no type.
_NULL_LENGTH = 10_485_753
FLOAT4, TEXT, VARCHAR, NUMERIC = 700, 25, 1043, 1700
_BY_OID = {
    16: "boolean",
    17: "binary",
    1082: "date",
    1114: "timestamp",
    1184: "timestamptz",
    **dict.fromkeys((20, 21, 23), "integer"),
    **dict.fromkeys((FLOAT4, 701), "float"),
    **dict.fromkeys((114, 3802), "json"),
    **dict.fromkeys((TEXT, VARCHAR), "string"),
}
_NATIVE = {1186: "interval", 1083: "time", 2950: "uuid"}
# `name`, `"char"` and `char(n)`, which are text by nature.
_TEXTUAL = (18, 19, 1042)
_SQL_TYPES = {
    "string": "text",
    "integer": "bigint",
    "float": "double precision",
    "boolean": "boolean",
    "json": "jsonb",
    "null": f"varchar({_NULL_LENGTH})",
    "date": "date",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "binary": "bytea",
    "numeric": "numeric",
    "interval": "interval",
    "time": "time without time zone",
    "uuid": "uuid",
}
_RECORDS = (2249, 2287)
_TYPMOD_HEADER = 4
_CATALOG = """
    select oid, typname, typcategory::text, typelem, typbasetype, typtypmod,
        (select json_agg(json_build_array(attname, atttypid::bigint, atttypmod) order by attnum) from pg_attribute
         where attrelid = typrelid and attnum > 0 and not attisdropped)
    from pg_type where oid = any($1::oid[])
"""


class Output(NamedTuple):
    """An output column of a query."""

    column: Column
    oid: int
    # An array or a record, which becomes JSON.
    nested: bool = False

    @property
    def sql(self) -> str:
        name = quote(self.column.name)
        if self.nested:
            return f"to_jsonb({name})"
        if self.column.type == "string" and self.oid not in _BY_OID:
            # As a client would be sent it: a cast trims `char` and adds a mask to `inet`.
            return f"case when num_nulls({name}) = 0 then concat({name}) end"
        return f"cast({name} as {sql_type(self.column)})"


class _Entry(NamedTuple):
    """A row of `_CATALOG`."""

    name: str
    category: str
    element: int
    base: int
    modifier: int
    fields: list[tuple[str, int, int]] | None


def has_type(column: Column) -> bool:
    """Say whether Postgres has a type for a column. It has arrays of plain values, and no struct or map."""
    return not column.children() or (column.base_type() == "list" and not column.children()[0].children())


def sql_type(column: Column) -> str:
    if column.base_type() == "list":
        return f"{sql_type(column.children()[0])}[]"
    return f"numeric({DECIMAL_DIGITS},{column.scale})" if column.type == "decimal" else _SQL_TYPES[column.type]


def definitions(columns: Sequence[Column]) -> str:
    return ", ".join(f"{quote(check_name(column.name, 'Column'))} {sql_type(column)}" for column in columns)


def column_of(name: str, oid: int, modifier: int) -> Column:
    """Map a Postgres type to a column of a basic type or `numeric`. Any other type becomes text."""
    modifier -= _TYPMOD_HEADER
    if oid == NUMERIC:
        digits, scale = modifier >> 16, modifier & 0xFFFF
        fits = modifier >= 0 and scale <= digits <= DECIMAL_DIGITS
        return Column(name, "decimal", scale) if fits else Column(name, "numeric")
    return Column(name, "null" if (oid, modifier) == (VARCHAR, _NULL_LENGTH) else _BY_OID.get(oid, "string"))


def native_column(server: Server, name: str, oid: int, modifier: int) -> Column:
    """Map a Postgres type to a column, which may also be an interval, a time, a UUID, a list or a struct."""
    if oid in _NATIVE:
        return Column(name, _NATIVE[oid])
    if oid in _RECORDS:
        return Column(name, "json")
    if oid in _BY_OID or oid == NUMERIC:
        return column_of(name, oid, modifier)
    entry = _entries(server, [oid])[oid]
    if entry.base:
        return native_column(server, name, entry.base, entry.modifier)
    if entry.category == "A":
        return Column.nested(name, "list", [native_column(server, "", entry.element, modifier)])
    if entry.category != "C":
        return Column(name, "string")
    fields = [native_column(server, *field) for field in entry.fields or ()]
    distinct = 0 < len({field.name.lower() for field in fields}) == len(fields)
    return Column.nested(name, "struct", fields) if distinct else Column(name, "json")


def _entries(server: Server, oids: Sequence[int]) -> Mapping[int, _Entry]:
    return {oid: _Entry(*rest) for oid, *rest in server.rows(_CATALOG, list(oids))}


def outputs_of(result: Any) -> list[Output]:
    return [
        Output(column_of(result.fname(n).decode(), result.ftype(n), result.fmod(n)), result.ftype(n))
        for n in range(result.nfields)
    ]


def is_query(sql: str) -> bool:
    """Return whether SQL is one statement that only reads."""
    words = [token.text.lower() for token in tokenize(subquery(sql)[1:-1]) if not token.blank]
    if not words or words[0] not in ("select", "with", "values", "table", "(") or {";", "into"} & set(words):
        return False
    return not any(
        before in "()" and ((word, after) == ("delete", "from") or (word == "update" and "set" in words))
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
    )


def describe(server: Server, sql: str, policy: TypePolicy) -> list[Output]:
    result: Any = server.run(f"select * from {subquery(sql)} q limit 0").pgresult
    outputs = outputs_of(result)
    check_names([output.column.name for output in outputs], allow_hidden=True)
    if not outputs:
        raise PuppiError("The select has no columns. Name at least one.")
    others = {n: output for n, output in enumerate(outputs) if output.oid not in (*_BY_OID, *_TEXTUAL, NUMERIC)}
    entries = _entries(server, [output.oid for output in others.values()]) if others else {}
    for index, (column, oid, _) in others.items():
        own = native_column(server, column.name, oid, result.fmod(index)) if policy.native else column
        if own.type not in ("string", "json") and policy.keeps(own):
            outputs[index] = Output(own, oid)
            continue
        name, category = entries[oid][:2]
        policy.converted[column.name] = "array" if category == "A" else name
        if oid in _RECORDS or category in "AC":
            outputs[index] = Output(Column(column.name, "json"), oid, nested=True)
    return outputs


def wrap(sql: str, outputs: Sequence[Output]) -> str:
    listed = ", ".join(f"{output.sql} as {quote(output.column.name)}" for output in outputs)
    return f"select {listed} from {subquery(sql)} q"


def expect_storable(server: Server, relation: str, columns: Sequence[Column]) -> None:
    """Refuse values that Puppi's types lack."""
    probes: dict[Column, str] = {}
    for column in columns:
        name = quote(column.name)
        if column.type == "decimal":
            probes[column] = f"bool_or({name} = 'NaN')"
        elif column.type in ("date", "timestamp", "timestamptz"):
            probes[column] = f"bool_or({name} < '0001-01-01' or {name} >= '10000-01-01')"
    found = server.rows(f"select {', '.join(probes.values())} from {relation} t")[0] if probes else ()
    if bad := next((column for column, value in zip(probes, found, strict=True) if value), None):
        raise unstorable(bad)


def unstorable(column: Column) -> PuppiError:
    what = "NaN" if column.type == "decimal" else "infinity, or a date outside the years 1 to 9999"
    return PuppiError(f"Column {column.name!r} holds {what}. Correct it, or read it by a query, as null or as text.")
