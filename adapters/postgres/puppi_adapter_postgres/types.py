"""The mapping of Postgres types to Puppi's, and the SQL that converts them exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from puppi import PuppiError
from puppi.plugin import DECIMAL_DIGITS, Column, check_names, quote, subquery, tokenize
from puppi_adapter_postgres.server import Server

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
    "number": "numeric",
}
_RECORDS = (2249, 2287)
_TYPMOD_HEADER = 4


class Output(NamedTuple):
    """An output column of a query. Its `type` may also be `number`, if the real type depends on the values."""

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


def sql_type(column: Column) -> str:
    return f"numeric({DECIMAL_DIGITS},{column.scale})" if column.type == "decimal" else _SQL_TYPES[column.type]


def column_of(name: str, oid: int, modifier: int) -> Column:
    """Map a Postgres type to a column. A type that Puppi lacks becomes text."""
    modifier -= _TYPMOD_HEADER
    if oid == NUMERIC:
        digits, scale = modifier >> 16, modifier & 0xFFFF
        fits = modifier >= 0 and scale <= digits <= DECIMAL_DIGITS
        return Column(name, "decimal", scale) if fits else Column(name, "number")
    return Column(name, "null" if (oid, modifier) == (VARCHAR, _NULL_LENGTH) else _BY_OID.get(oid, "string"))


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


def describe(server: Server, sql: str) -> list[Output]:
    outputs = outputs_of(server.run(f"select * from {subquery(sql)} q limit 0").pgresult)
    check_names([output.column.name for output in outputs], allow_hidden=True)
    if not outputs:
        raise PuppiError("The select has no columns. Name at least one.")
    if not (others := [output.oid for output in outputs if output.oid not in (*_BY_OID, NUMERIC)]):
        return outputs
    found = server.rows("select oid from pg_type where oid = any($1::oid[]) and typcategory in ('A', 'C')", others)
    nested = {*_RECORDS, *(oid for (oid,) in found)}
    return [Output(Column(o.column.name, "json"), o.oid, nested=True) if o.oid in nested else o for o in outputs]


def wrap(sql: str, outputs: Sequence[Output]) -> str:
    listed = ", ".join(f"{output.sql} as {quote(output.column.name)}" for output in outputs)
    return f"select {listed} from {subquery(sql)} q"


def settle(server: Server, relation: str, columns: Sequence[Column]) -> list[Column]:
    """Refuse values that Puppi's types lack, and type each `number` that 38 digits can hold."""
    probes: dict[Column, str] = {}
    for column in columns:
        name = quote(column.name)
        if column.type == "number":
            probes[column] = f"array[max(scale({name})), max(abs({name}))]"
        elif column.type == "decimal":
            probes[column] = f"bool_or({name} = 'NaN')"
        elif column.type in ("date", "timestamp", "timestamptz"):
            probes[column] = f"bool_or({name} < '0001-01-01' or {name} >= '10000-01-01')"
    values = server.rows(f"select {', '.join(probes.values())} from {relation} t")[0] if probes else ()
    found = dict(zip(probes, values, strict=True))
    if bad := next((column for column, value in found.items() if value is True), None):
        raise unstorable(bad)
    return [_number(column, *found[column]) if column.type == "number" else column for column in columns]


def _number(column: Column, scale: Any, largest: Any) -> Column:
    scale = int(scale or 0)
    if largest is None or (largest.is_finite() and not scale and largest < 2**63):
        return Column(column.name, "integer")
    if largest.is_finite() and scale <= DECIMAL_DIGITS and largest < 10 ** (DECIMAL_DIGITS - scale):
        return Column(column.name, "decimal", scale)
    return column


def unstorable(column: Column) -> PuppiError:
    what = "NaN" if column.type == "decimal" else "infinity, or a date outside the years 1 to 9999"
    return PuppiError(f"Column {column.name!r} holds {what}. Make it null or text in the query.")
