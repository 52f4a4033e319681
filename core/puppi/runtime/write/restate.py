"""Writes a table of deltas again whole, and yet goes on with its stream.

That is for a change which no delta can express, such as a lost column, or a lost row that has no key. A row that the
table already had keeps its commit number, so whoever appends each delta gets only the others.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from puppi.data.columns import COMMIT, REPLACES, ROW, Column
from puppi.data.tables import Table
from puppi.data.versions import Version
from puppi.data.widen import comparable
from puppi.runtime.write.stream import Stream
from puppi.sql.changes import PRINT, fingerprinted_sql, same_twin, twins_sql


def can_be_delta(base: Table, key: Sequence[str], columns: Sequence[Column]) -> bool:
    """Say whether tombstones and new rows can turn a table into one with this key and just these columns."""
    now = {column.name: column for column in columns}

    def stays(old: Column) -> bool:
        new = now.get(old.name)
        return bool(new and ("null" in (old.type, new.type) or (new.type == old.type and new.scale <= old.scale)))

    return bool(key) and base.key == tuple(key) and all(map(stays, base.columns))


def restate(
    stream: Stream, before: Version, rows: str, columns: Sequence[Column], key: tuple[str, ...]
) -> tuple[Version, int, int]:
    """Store the query `rows` in place of a version's. Return the new one, and count the rows gained and deleted."""
    session, dialect, base = stream.session, stream.session.dialect, stream.base
    commit, history = dialect.quote(COMMIT.name), stream.next_history()
    was = {column.name: column for column in base.columns}
    shared = [comparable(was[column.name], column) for column in columns if column.name in was]
    stamp, source = dialect.cast(str(stream.commit), COMMIT), f"({rows}) n"
    if shared:
        held = fingerprinted_sql(dialect, session.table_sql(base, [COMMIT]), [*base.columns, COMMIT], shared)
        old = twins_sql(dialect, f"select {dialect.quote(PRINT)}, {commit} from ({held}) t", COMMIT)
        new = twins_sql(dialect, fingerprinted_sql(dialect, rows, columns, shared))
        stamp, source = (
            f"coalesce(o.{commit}, {stamp})",
            f"({new}) n left join ({old}) o on {same_twin(dialect, 'n', 'o')}",
        )
    items = {column: f"n.{dialect.quote(column.name)}" for column in columns}
    if key == (ROW.name,):
        items[ROW] = f"{before.numbered} + row_number() over (order by {stamp})"
    items |= {REPLACES: "false"} if key else {}
    items[COMMIT] = stamp
    listed = ", ".join(f"{value} as {dialect.quote(column.name)}" for column, value in items.items())
    sql = f"select * from (select {listed} from {source}) t order by {commit}"
    stored, count = session.copy(stream.new_dataset(history.commits[0][0]), sql, list(items))
    table = attrs.evolve(stored, key=key, history=history)
    numbers = session.parts_sql(table.parts, [COMMIT])
    gained = session.count_rows(f"({numbers}) t where {commit} = {stream.commit}")
    deleted = before.row_count - (count - gained)
    if deleted and key == base.key != (ROW.name,) and key:
        deleted = _lost_keys(stream, table, [column for column in shared if column.name in key])
    version = attrs.evolve(
        before,
        table=table,
        row_count=count,
        superseded=0,
        deletes=before.deletes + deleted,
        restated=before.restated + 1,
        numbered=before.numbered + count * (ROW in items),
    )
    return version, gained, deleted


def _lost_keys(stream: Stream, table: Table, key: Sequence[Column]) -> int:
    session, dialect = stream.session, stream.session.dialect
    old, new = (
        fingerprinted_sql(dialect, session.storage.select(each), each.columns, key) for each in (stream.base, table)
    )
    kept = f"select 1 from ({new}) n where {dialect.same_key([PRINT], 'n', 'o')}"
    return session.count_rows(f"({old}) o where not exists ({kept})")
