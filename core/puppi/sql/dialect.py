"""The SQL that differs between engines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from puppi.data.columns import DECIMAL_DIGITS, Column

_SQL_TYPES = {
    "string": "text",
    "integer": "bigint",
    "float": "double precision",
    "boolean": "boolean",
    "json": "json",
    "null": "text",
    "date": "date",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "binary": "bytea",
    "numeric": "numeric",
    "interval": "interval",
    "time": "time",
    "uuid": "uuid",
}


class Dialect:
    """How a storage's engine spells what standard SQL leaves open. The defaults are valid in DuckDB and Postgres.

    Subclass it, implement `fingerprint` and `checksum`, and override whatever else your engine spells differently.
    Give an instance to a `Storage` as its `dialect`. Arguments called `expression`, `query` or `pattern` are SQL text.
    """

    def quote(self, name: str) -> str:
        """Quote an identifier, keeping its case."""
        return '"' + name.replace('"', '""') + '"'

    def quote_all(self, names: Iterable[str], of: str = "") -> str:
        """Quote identifiers as a comma-separated list, each qualified by the table alias `of`."""
        return ", ".join(f"{of}.{self.quote(name)}" if of else self.quote(name) for name in names)

    def same_key(self, names: Iterable[str], left: str, right: str) -> str:
        """Build the condition that joins two table aliases on the columns `names`."""
        return " and ".join(f"{left}.{self.quote(name)} = {right}.{self.quote(name)}" for name in names)

    def literal(self, text: str) -> str:
        """Quote text as a string literal."""
        return "'" + text.replace("'", "''") + "'"

    def sql_type(self, column: Column) -> str:
        """Name the engine's type for a column, as `cast` takes it."""
        return f"decimal({DECIMAL_DIGITS}, {column.scale})" if column.type == "decimal" else _SQL_TYPES[column.type]

    def cast(self, expression: str, to: Column) -> str:
        """Cast an expression to a column's type. Any value must cast to text, and that text back again."""
        return f"cast({expression} as {self.sql_type(to)})"

    def convert(self, expression: str, have: Column, to: Column) -> str:
        """Convert an expression from one column's type to another's. Override it where `cast` would not be exact."""
        return self.cast(expression, to)

    def computable(self, expression: str, column: Column) -> str:
        """Give a stored value the form that users' SQL gets. It differs only if the engine cannot compute with it."""
        return expression

    def null(self, column: Column) -> str:
        """Spell a null of a column's type. For the type `null`, `Storage.query` must then report that type again."""
        return self.cast("null", column)

    def in_byte_order(self, expression: str) -> str:
        """Make a text expression compare and sort by its UTF-8 bytes, whatever the engine's collation."""
        return f'({expression} collate "C")'

    def matches(self, expression: str, pattern: str) -> str:
        """Build the condition that text matches a regular expression, which starts with `^` and ends with `$`."""
        return f"{expression} ~ {pattern}"

    def instant(self, expression: str, column: Column) -> str:
        """Convert a column's date, timestamp or ISO 8601 text to `timestamptz`. A value with no zone is in UTC."""
        if column.type == "string":
            # Seconds are added to text that has none, which DuckDB needs before an offset.
            expression = rf"regexp_replace({expression}, '([T ]\d\d:\d\d)([Z+-])', '\1:00\2')"
        return self.cast(expression, Column(column.name, "timestamptz"))

    def next_instant(self, expression: str) -> str:
        """Add one microsecond to a `timestamptz`."""
        return f"({expression} + interval '1 microsecond')"

    def limit(self, query: str, count: int) -> str:
        """Keep the first `count` rows of a select, which may end in `order by`."""
        return f"{query} limit {count}"

    def no_rows(self, select_list: str) -> str:
        """Build a query that has these columns and no rows."""
        return f"select {select_list} where false"

    def with_queries(self, named: Mapping[str, str], query: str) -> str:
        """Define names for queries ahead of a select that reads them, and leave the engine free to inline them."""
        listed = ", ".join(f"{self.quote(name)} as not materialized ({sql})" for name, sql in named.items())
        return f"with {listed} {query}"

    def anti_join(self, left: str, right: str, condition: str) -> str:
        """Build all that follows `from`, for the rows of one `from` item that match no row of another."""
        return f"{left} where not exists (select 1 from {right} where {condition})"

    def union_all(self, names: Sequence[str], branches: Sequence[tuple[str, str, str]]) -> str:
        """Build the `union all` of queries that have the columns `names`.

        Each branch is a select list, a `from` item, and a condition that may be empty.
        """
        return " union all ".join(
            f"select {listed} from {source}" + f" where {condition}" * bool(condition)
            for listed, source, condition in branches
        )

    def fingerprint(self, columns: Sequence[Column]) -> str:
        """Build an expression that is equal for two rows only if all these columns are, nulls included."""
        raise NotImplementedError("Give the storage a `dialect` that implements `fingerprint`.")

    def checksum(self, columns: Sequence[Column]) -> str:
        """Build an aggregate expression for a text hash of the rows, which ignores order and counts duplicates."""
        raise NotImplementedError("Give the storage a `dialect` that implements `checksum`.")

    def checksums(self, relation: str, columns: Sequence[Column], by: str | None = None) -> str:
        """Build a query for the count and the `checksum` of a `from` item's rows.

        With the column `by`, it has a row for each of that column's values, which comes first.
        """
        key, groups = (f"t.{self.quote(by)} as k, ", f" group by t.{self.quote(by)}") if by else ("", "")
        return f"select {key}count(*) as n, {self.checksum(columns)} as c from {relation} t{groups}"


DEFAULT_DIALECT = Dialect()


def quote(name: str) -> str:
    """Quote an identifier for DuckDB or Postgres. For any storage, use its `Dialect`."""
    return DEFAULT_DIALECT.quote(name)


def quote_all(names: Iterable[str], of: str = "") -> str:
    """Quote identifiers for DuckDB or Postgres as a comma-separated list, each qualified by the table alias `of`."""
    return DEFAULT_DIALECT.quote_all(names, of)


def literal(text: str) -> str:
    """Quote text as a string literal for DuckDB or Postgres."""
    return DEFAULT_DIALECT.literal(text)


def same_key(names: Iterable[str], left: str, right: str) -> str:
    """Build the condition that joins two table aliases on the columns `names`, for DuckDB or Postgres."""
    return DEFAULT_DIALECT.same_key(names, left, right)
