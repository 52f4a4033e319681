"""What the writers share that put emitted rows in the place of whole groups of stored ones."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import attrs

from puppi.data.columns import REPLACES, ROW, Column
from puppi.data.tables import Table
from puppi.data.widen import comparable
from puppi.runtime.write.incremental import IncrementalWriter, M
from puppi.spi.queries import all_rows
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.changes import fingerprinted_sql, same_twin, twins_sql
from puppi.sql.relations import parts_sql, select_list, table_sql


class ReplacingWriter(IncrementalWriter[M]):
    @property
    @abstractmethod
    def _groups(self) -> Table:
        """The groups that are replaced, on the model's own storage."""

    @property
    @abstractmethod
    def _replaces_groups(self) -> bool:
        """Whether any stored rows may be in those groups, and others not."""

    def _held(self, columns: Sequence[Column]) -> str:
        """Stage some columns of the stored rows of the touched groups, and return a query for them."""
        session = self._session
        rows = in_groups(session.storage, self._base, self._groups, [ROW] * (ROW in columns))
        have = [*self._base.columns, ROW]
        sql = f"select {select_list(session.dialect, have, columns)} from ({rows}) t"
        return session.parts_sql(session.stage(sql, columns)[0].parts, columns)

    def _changed_rows(self, staged: Table, count: int, columns: Sequence[Column]) -> tuple[str | None, str | None]:
        """Pair the emitted rows with equal stored ones. Those left over on either side are the change."""
        session, dialect, row = self._session, self._session.dialect, self._session.dialect.quote(ROW.name)
        new, gone = session.parts_sql(staged.parts, columns), None
        if self._replaces_groups or self._replaces_all:
            whole = session.table_sql(attrs.evolve(self._base, columns=tuple(columns)), [ROW])
            held = whole if self._replaces_all else self._held([*columns, ROW])
            old = twins_sql(dialect, fingerprinted_sql(dialect, held, [*columns, ROW], columns), ROW)
            new, same = (
                twins_sql(dialect, fingerprinted_sql(dialect, new, columns, columns)),
                same_twin(dialect, "n", "o"),
            )
            gone = (
                f"select o.{row} from ({old}) o"
                + f" where not exists (select 1 from ({new}) n where {same})" * bool(count)
            )
            new = f"select * from ({new}) n where not exists (select 1 from ({old}) o where {same})"
        number = f"{self._before.numbered} + row_number() over ()"
        added = f"select n.*, {number} as {row}, false as {dialect.quote(REPLACES.name)} from ({new}) n"
        return added if count else None, gone


def common_types(table: Table, groups: Table) -> list[Column]:
    """Return the types in which a table's columns compare with those of the groups."""
    held = {column.name: column for column in table.columns}
    return [comparable(held[column.name], column) for column in groups.columns]


def in_groups(storage: Storage, table: Table, groups: Table, extra: Sequence[Column] = ()) -> str:
    """Build a query for a table's rows that are in one of some groups, in which null equals null."""
    dialect, columns = dialect_of(storage), common_types(table, groups)
    held, listed = {column.name: column for column in table.columns}, parts_sql(dialect, storage, groups.parts, columns)
    names = [dialect.quote(column.name) for column in columns]
    flags = ", ".join(f"case when {name} is null then 1 else 0 end as n{index}" for index, name in enumerate(names))
    rows, branches = table_sql(dialect, storage, table, extra) if extra else storage.select(table), []
    # One branch for each pattern of nulls, since Postgres can neither hash nor index a join that equates them.
    for pattern in all_rows(storage, f"select distinct {flags} from ({listed}) g"):
        ours, theirs = [], []
        for name, column, is_null in zip(names, columns, pattern.values(), strict=True):
            own = held[column.name]
            if is_null:
                ours.append(f"t.{name} is null")
                theirs.append(f"g.{name} is null")
            elif own.type == "null":
                ours.append("false")
            else:
                theirs.append(
                    f"g.{name} = {f't.{name}' if own == column else dialect.convert(f't.{name}', own, column)}"
                )
        ours.append(f"exists (select 1 from ({listed}) g where {' and '.join(theirs) or 'true'})")
        branches.append(f"select * from ({rows}) t where {' and '.join(ours)}")
    return " union all ".join(branches) or f"select * from ({rows}) t where false"
