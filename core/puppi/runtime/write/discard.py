"""Carries out `ctx.discard`: copies a table of deltas, less some of its rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.arrow import convert
from puppi.data.columns import COMMIT, ORDER, REPLACES, TEXT, Column
from puppi.data.intervals import interval_of, interval_text, is_interval
from puppi.data.native import native_array
from puppi.data.records import Scalar, dump, load
from puppi.data.tables import History, Part, Table
from puppi.data.values import array_of, to_values
from puppi.data.versions import Version
from puppi.errors import PuppiError, suggest
from puppi.runtime.session import Session
from puppi.sql.relations import commit_item

_AS_THEY_ARE = (str, int, float, bool, type(None))


def discard_call(column: str, values: Any) -> list[Any]:
    """Spell a call of `ctx.discard` as JSON. A value is read as `ctx.emit` would read it, and may come alone."""
    if not isinstance(column, str):
        raise PuppiError(f"ctx.discard takes a column's name first, and was given a {type(column).__name__}.")
    lone = isinstance(values, str | bytes | bytearray | memoryview) or getattr(values, "ndim", None) == 0
    listed = [values] if lone or not isinstance(values, Iterable) or isinstance(values, pa.Scalar) else values
    return [column, [dump(Scalar.of(_plain(column, value))) for value in listed]]


def _plain(column: str, value: Any) -> Any:
    value = value.as_py() if isinstance(value, pa.Scalar) else value
    if type(value) in _AS_THEY_ARE:
        return value
    if is_interval(value):
        return interval_text(interval_of(value))
    try:
        return to_values(array_of(column, [value]))[0]
    except PuppiError as error:
        raise PuppiError(f"ctx.discard was given a value that no stored row can hold. {error}") from None


def without_discarded(session: Session, version: Version, discarded: Sequence[Any]) -> Version:
    """Copy the rows that stay. The copy starts a new stream, so that those who follow its deltas start again."""
    table = version.table
    assert table
    columns, conditions = {column.name: column for column in table.columns}, []
    for name, scalars in discarded:
        if name not in columns:
            raise PuppiError(f"ctx.discard names the column {name!r}, which the rows lack.{suggest(name, columns)}")
        conditions += _conditions(session, columns[name], [load(each, Scalar).value for each in scalars])
    if not conditions:
        return version
    stays = " and ".join(conditions)
    if session.count_rows(f"{session.relation(table)} t where {stays}") == version.row_count:
        return version
    copies = [_copy(session, table, parts, stays) for parts in _copied_together(table)]
    parts, count = tuple(part for part, rows in copies if rows), sum(rows for _, rows in copies)
    history = History(session.task.allocation.data_name, ((0, 0),) * bool(count))
    return attrs.evolve(version, table=attrs.evolve(table, parts=parts, history=history), row_count=count, superseded=0)


def _conditions(session: Session, column: Column, values: Sequence[Any]) -> list[str]:
    """Build the conditions under which a row of `t` holds none of these values."""
    dialect, name = session.dialect, session.dialect.quote(column.name)
    present = [value for value in values if value is not None]
    conditions = [f"t.{name} is not null"] * (len(present) < len(values))
    if not present or column.type == "null":
        return conditions
    # Each type apart, since together they might make a type that is neither.
    present.sort(key=lambda value: type(value).__name__)
    arrays = [_as_column(list(group), column) for _, group in itertools.groupby(present, type)]
    if any(array is None for array in arrays):
        raise PuppiError(f"ctx.discard was given values that are not {column.type}, as {column.name!r} is.")
    rows = pa.table({column.name: pa.chunked_array(arrays)}).to_reader()
    listed = session.relation(session.write(session.dataset(temporary=True), rows, [column])[0])
    # Not every engine can compare JSON.
    ours, theirs = (dialect.cast(f"{of}.{name}", TEXT) if column.type == "json" else f"{of}.{name}" for of in "td")
    return [*conditions, f"not exists (select 1 from {listed} d where {theirs} = {ours})"]


def _as_column(values: Sequence[Any], column: Column) -> Any | None:
    nested = native_array(column.name, values, column, records=False) if column.children() else None
    return convert(array_of(column.name, values) if nested is None else nested, column)


def _copied_together(table: Table) -> list[Sequence[Part]]:
    """Group a table's parts. With no key, a row keeps the columns that it came with, by which a repeat is known."""
    if table.key:
        return [table.parts]
    return [list(parts) for _, parts in itertools.groupby(table.parts, lambda part: part.columns)]


def _copy(session: Session, table: Table, parts: Sequence[Part], stays: str) -> tuple[Part, int]:
    dialect, held = session.dialect, {column.name for part in parts for column in part.columns}
    hidden = [column for column in parts[-1].columns if column.name == ORDER]
    rows = session.table_sql(attrs.evolve(table, parts=tuple(parts)), hidden)
    items = {column: dialect.quote(column.name) for column in (*table.columns, *hidden) if column.name in held}
    items |= {REPLACES: f"false as {dialect.quote(REPLACES.name)}"} if table.key else {}
    items[COMMIT] = commit_item(dialect, 0)
    dataset = session.dataset(commits=(0, 0), lookups=(table.key,) * bool(table.key))
    kept, count = session.copy(
        dataset, f"select {', '.join(items.values())} from ({rows}) t where {stays}", list(items)
    )
    return kept.parts[0], count
