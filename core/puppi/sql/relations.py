"""Builds the queries that read a table from its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from puppi.data.columns import COMMIT, DELETED, REPLACES, Column
from puppi.data.tables import Commits, Part, Table
from puppi.sql.dialect import Dialect

_MANY_RANGES, _MAX_LISTED = 200, 1_000_000


class Scanner(Protocol):
    """The methods of a storage that say where rows are."""

    def scan(self, part: Part) -> str: ...

    def condition(self, part: Part) -> str: ...

    def select(self, table: Table) -> str: ...


def table_sql(dialect: Dialect, storage: Scanner, table: Table, extra: Sequence[Column] = ()) -> str:
    """Build a query for a table's current rows, with the hidden columns in `extra` after its own."""
    if table.view:
        inputs = {name: input_sql(dialect, storage, pinned) for name, pinned in table.view.inputs.items()}
        return dialect.with_queries(inputs, table.view.sql) if inputs else table.view.sql
    columns = [*table.columns, *extra]
    if not table.key or not table.parts:
        return parts_sql(dialect, storage, table.parts, columns)
    key, commit = table.key_columns(), dialect.quote(COMMIT.name)
    rows = parts_sql(dialect, storage, table.parts, list(dict.fromkeys([*columns, *key, COMMIT])))
    newer = parts_sql(dialect, storage, table.parts, [*key, COMMIT], only_replacements=True)
    later = f"{dialect.same_key(table.key, 'n', 'r')} and n.{commit} > r.{commit}"
    current = dialect.anti_join(f"({rows}) r", f"({newer}) n", later)
    return f"select {dialect.quote_all((column.name for column in columns), 'r')} from {current}"


def input_sql(dialect: Dialect, storage: Scanner, table: Table) -> str:
    """Build a query for a table's current rows in a storage, as users' SQL sees them.

    It is `storage.select(table)`, with the dialect's `computable` applied to each column.
    """
    names = [dialect.quote(column.name) for column in table.columns]
    values = [dialect.computable(name, column) for name, column in zip(names, table.columns, strict=True)]
    if values == names:
        return storage.select(table)
    listed = ", ".join(f"{value} as {name}" for value, name in zip(values, names, strict=True))
    return f"select {listed} from ({storage.select(table)}) t"


def parts_sql(
    dialect: Dialect,
    storage: Scanner,
    parts: Sequence[Part],
    columns: Sequence[Column],
    *,
    only_replacements: bool = False,
) -> str:
    """Build a query for all the rows of some parts, replaced ones too, each widened to `columns`.

    Tombstones are left out, unless `columns` has `DELETED`, or the query is for the rows that replace others.
    """
    if not parts:
        return dialect.no_rows(select_list(dialect, (), columns))
    selects = []
    for part in parts:
        conditions = [dialect.quote(REPLACES.name)] if only_replacements else []
        if DELETED in part.columns and DELETED not in columns and not only_replacements:
            conditions.append(f"not {dialect.quote(DELETED.name)}")
        if part.commits is not None:
            conditions.append(storage.condition(part))
        listed = select_list(dialect, part.columns, columns)
        selects.append((listed, f"{storage.scan(part)} p", " and ".join(conditions)))
    return dialect.union_all([column.name for column in columns], selects)


def select_list(dialect: Dialect, have: Sequence[Column], want: Sequence[Column]) -> str:
    """Build a select list that widens the columns `have` to `want`, with nulls for those that are lacking."""
    found = {column.name: column for column in have}

    def expression(column: Column) -> str:
        stored, name = found.get(column.name), dialect.quote(column.name)
        if stored is None or stored.type == "null":
            return f"{dialect.null(column)} as {name}"
        return name if stored == column else f"{dialect.convert(name, stored, column)} as {name}"

    return ", ".join(map(expression, want))


def commit_item(dialect: Dialect, number: int) -> str:
    """Build the select item that stamps rows with a commit number."""
    return f"{dialect.cast(str(number), COMMIT)} as {dialect.quote(COMMIT.name)}"


def in_commits(commits: Commits) -> str:
    """Build the condition that a row belongs to one of these commits, for DuckDB or Postgres."""
    if len(commits) <= _MANY_RANGES or sum(high - low for low, high in commits) > _MAX_LISTED:
        return in_ranges(COMMIT.name, commits)
    # Both engines take minutes to plan a comparison for each of thousands of ranges, and hash a list at once.
    listed = ",".join(str(number) for low, high in commits for number in range(low, high + 1))
    span = in_ranges(COMMIT.name, ((commits[0][0], commits[-1][1]),))
    return f"{span} and {COMMIT.name} in (select cast(unnest(string_to_array('{listed}', ',')) as bigint))"


def in_ranges(expression: str, ranges: Commits) -> str:
    """Build the condition that a number lies in one of some ascending, inclusive ranges."""
    if not ranges:
        return "false"
    # The outer range is what lets an index or a file's statistics skip rows.
    span = f"{expression} between {ranges[0][0]} and {ranges[-1][1]}"
    return span if len(ranges) == 1 else f"{span} and {_search(expression, ranges)}"


def _search(expression: str, ranges: Commits) -> str:
    # A balanced tree, since a chain of thousands of `or` passes the engines' depth limits.
    if len(ranges) == 1:
        return in_ranges(expression, ranges)
    half = len(ranges) // 2
    low, high = _search(expression, ranges[:half]), _search(expression, ranges[half:])
    return f"case when {expression} < {ranges[half][0]} then {low} else {high} end"
