"""Carries out `ctx.discard`: copies a table of deltas, less some of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.arrow import convert
from puppi.data.columns import COMMIT, ORDER, REPLACES
from puppi.data.records import Scalar, load
from puppi.data.tables import History
from puppi.data.values import array_of
from puppi.data.versions import Version
from puppi.errors import PuppiError, suggest
from puppi.runtime.session import Session
from puppi.sql.relations import commit_item


def without_discarded(session: Session, version: Version, discarded: Sequence[Any]) -> Version:
    """Copy the rows that stay. The copy starts a new stream, so that those who follow its deltas start again."""
    table, dialect = version.table, session.dialect
    assert table
    columns, conditions = {column.name: column for column in table.columns}, []
    for name, scalars in discarded:
        if name not in columns:
            raise PuppiError(f"ctx.discard names the column {name!r}, which the rows lack.{suggest(name, columns)}")
        if (values := convert(array_of(name, [load(each, Scalar).value for each in scalars]), columns[name])) is None:
            raise PuppiError(f"ctx.discard was given values that are not {columns[name].type}, as {name!r} is.")
        listed, _ = session.write(
            session.dataset(temporary=True), pa.table({name: values}).to_reader(), [columns[name]]
        )
        same = dialect.same_key([name], "d", "t")
        conditions.append(f"not exists (select 1 from {session.relation(listed)} d where {same})")
    hidden = [column for column in table.parts[-1].columns if column.name == ORDER]
    rows = f"({session.table_sql(table, hidden)}) t where {' and '.join(conditions)}"
    if session.first_row(f"select count(*) as n from {rows}")[0] == version.row_count:
        return version
    items = {column: dialect.quote(column.name) for column in (*table.columns, *hidden)}
    items |= {REPLACES: f"false as {dialect.quote(REPLACES.name)}"} if table.key else {}
    items[COMMIT] = commit_item(dialect, 0)
    dataset = session.dataset(commits=(0, 0), lookups=(table.key,) * bool(table.key))
    kept, count = session.copy(dataset, f"select {', '.join(items.values())} from {rows}", list(items))
    history, parts = History(session.task.allocation.data_name, ((0, 0),) * bool(count)), kept.parts * bool(count)
    return attrs.evolve(version, table=attrs.evolve(table, parts=parts, history=history), row_count=count, superseded=0)
