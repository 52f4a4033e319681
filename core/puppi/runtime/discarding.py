"""`ctx.discard`: a table of deltas, less some of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.contracts.arrow import convert
from puppi.contracts.attempts import Version
from puppi.contracts.columns import COMMIT, ORDER, REPLACES
from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.records import Scalar, load
from puppi.contracts.relations import table_sql
from puppi.contracts.sql import quote, quote_all
from puppi.contracts.tables import History
from puppi.contracts.values import array_of
from puppi.runtime.session import Session


def without(session: Session, version: Version, discarded: Sequence[Any]) -> Version:
    """A copy that starts a new stream, so that those who follow its deltas know to start again."""
    table = version.table
    assert table
    columns, conditions = {column.name: column for column in table.columns}, []
    for name, scalars in discarded:
        if name not in columns:
            raise PuppiError(f"ctx.discard names the column {name!r}, which the rows lack.{suggest(name, columns)}")
        if (values := convert(array_of(name, [load(each, Scalar).value for each in scalars]), columns[name])) is None:
            raise PuppiError(f"ctx.discard was given values that are not {columns[name].type}, as {name!r} is.")
        listed = session.write(session.dataset(temporary=True), pa.table({name: values}).to_reader(), [columns[name]])[
            0
        ]
        conditions.append(
            f"not exists (select 1 from {session.relation(listed)} d where d.{quote(name)} = t.{quote(name)})"
        )
    kept = (*table.columns, *(column for column in table.parts[-1].columns if column.name == ORDER))
    rows = f"({table_sql(session.storage, table, kept[len(table.columns) :])}) t where {' and '.join(conditions)}"
    if session.one(f"select count(*) from {rows}")[0] == version.row_count:
        return version
    hidden = {REPLACES: "false"} if table.key else {}
    hidden[COMMIT] = "cast(0 as bigint)"
    sql = (
        f"select {quote_all(c.name for c in kept)}, "
        f"{', '.join(f'{value} as {c.name}' for c, value in hidden.items())} from {rows}"
    )
    copy, count = session.copy(
        session.dataset(commits=(0, 0), lookups=(table.key,) * bool(table.key)), sql, (*kept, *hidden)
    )
    history, parts = History(session.assignment.data_name, ((0, 0),) * bool(count)), copy.parts * bool(count)
    return attrs.evolve(version, table=attrs.evolve(table, parts=parts, history=history), row_count=count, superseded=0)
