"""The SQL that reads a table from its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from puppi.contracts.columns import COMMIT, REPLACES, Column
from puppi.contracts.sql import quote, quote_all, same_key
from puppi.contracts.tables import Commits, Part, Table

if TYPE_CHECKING:
    from puppi.contracts.storage import Storage


def table_sql(storage: Storage, table: Table, extra: Sequence[Column] = ()) -> str:
    """A query for the table's columns, followed by the hidden columns in `extra`."""
    if table.view:
        inputs = [f"{quote(name)} as not materialized ({storage.select(t)})" for name, t in table.view.inputs.items()]
        return f"with {', '.join(inputs)} {table.view.sql}" if inputs else table.view.sql
    columns = [*table.columns, *extra]
    if not table.key or not table.parts:
        return parts_sql(storage, table.parts, columns)
    key = [column for column in table.columns if column.name in table.key]
    rows = parts_sql(storage, table.parts, columns if COMMIT in columns else [*columns, COMMIT])
    newer = parts_sql(storage, table.parts, [*key, COMMIT], where=REPLACES.name)
    return (
        f"select {quote_all((column.name for column in columns), 'r')} from ({rows}) r where not exists "
        f"(select 1 from ({newer}) n where {same_key(table.key, 'n', 'r')} and n.{COMMIT.name} > r.{COMMIT.name})"
    )


def parts_sql(storage: Storage, parts: Sequence[Part], columns: Sequence[Column], where: str = "") -> str:
    """The parts' rows together, each brought to `columns`."""
    if not parts:
        return f"select {projection(storage, (), columns)} where false"
    selects = []
    for part in parts:
        conditions = [where] if where else []
        if part.commits is not None:
            conditions.append(storage.condition(part))
        selects.append(
            f"select {projection(storage, part.columns, columns)} from {storage.scan(part)} p"
            + (f" where {' and '.join(conditions)}" if conditions else "")
        )
    return " union all ".join(selects)


def projection(storage: Storage, have: Sequence[Column], want: Sequence[Column]) -> str:
    """A select list that widens `have` to `want`, with nulls for the columns that it lacks."""
    found = {column.name: column for column in have}

    def expression(column: Column) -> str:
        stored, name = found.get(column.name), quote(column.name)
        if stored is None or stored.type == "null":
            return f"{storage.null(column)} as {name}"
        return name if stored == column else f"cast({name} as {storage.sql_type(column)}) as {name}"

    return ", ".join(map(expression, want))


def in_commits(commits: Commits) -> str:
    if not commits:
        return "false"
    # The outer range is what lets an index or a file's statistics skip rows.
    span = f"{COMMIT.name} between {commits[0][0]} and {commits[-1][1]}"
    return span if len(commits) == 1 else f"{span} and {_search(commits)}"


def _search(commits: Commits) -> str:
    # A balanced tree, since a chain of thousands of `or` passes the engines' depth limits.
    if len(commits) == 1:
        return f"{COMMIT.name} between {commits[0][0]} and {commits[0][1]}"
    half = len(commits) // 2
    low, high = _search(commits[:half]), _search(commits[half:])
    return f"case when {COMMIT.name} < {commits[half][0]} then {low} else {high} end"
