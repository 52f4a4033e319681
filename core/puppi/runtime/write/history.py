"""Writes the delta of a history model, whose producer may have its rows replace whole groups."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from puppi.data.columns import ROW, Column
from puppi.data.tables import Table
from puppi.errors import PuppiError
from puppi.project.modes.history import HistoryPlan
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.write.drafts import Draft
from puppi.runtime.write.replacing import ReplacingWriter, in_groups
from puppi.spi.queries import prepare_search


class HistoryWriter(ReplacingWriter[HistoryPlan]):
    """Once `ctx.replace_by` has been called, each row has a hidden key, by which it can be deleted."""

    _by: tuple[str, ...] = ()
    _staged: Table

    def replace_by(self, names: tuple[str, ...]) -> None:
        if self.primary_key:
            raise PuppiError("ctx.replace_by is for a model with no `primary_key`. With one, use ctx.delete.")
        self._by = names

    @property
    def _key(self) -> tuple[str, ...]:
        numbered = self._by or self._base.key == (ROW.name,)
        return self.primary_key or ((ROW.name,) if numbered else ())

    @property
    def _replaces_groups(self) -> bool:
        return bool(self._by and self._base.parts) and not self._replaces_all

    @functools.cached_property
    def _groups(self) -> Table:
        session, staged = self._session, self._staged
        columns = [column for column in staged.columns if column.name in self._by]
        distinct = f"select distinct * from ({session.parts_sql(staged.parts, columns)}) t"
        return session.stage(distinct, columns)[0]

    def _settle_key(self) -> None:
        if not (self._by and self._base.parts and not self._base.key):
            super()._settle_key()

    def _draft_of(self, emitter: Emitter) -> Draft:
        self._staged, count = self._stage(emitter)
        if not count:
            self._by = () if self._base.parts else self._by
        else:
            self._expect_columns(self._by, self._staged.columns, "ctx.replace_by")
        if self._replaces_groups:
            self._expect_columns(self._by, self._base.columns, "ctx.replace_by")
            if not self._base.key:
                return self._restated(*self._with_other_groups())
            prepare_search(self._session.storage, self._base, self._by)
        return self._draft(self._staged, count)

    def _with_other_groups(self) -> tuple[Table, int]:
        """Stage the whole new table. Rows that were stored with no hidden key can go only by a rewrite."""
        session, base, columns = self._session, self._base, self._widened(self._staged)
        numbered = f"select t.*, row_number() over () as {session.dialect.quote(ROW.name)} from "
        numbered += f"({session.parts_sql(base.parts, columns)}) t"
        old = session.stage(numbered, [*columns, ROW])[0]
        gone, same = (
            in_groups(session.storage, old, self._groups, [ROW]),
            session.dialect.same_key([ROW.name], "g", "o"),
        )
        others = f"({session.table_sql(old, [ROW])}) o where not exists (select 1 from ({gone}) g where {same})"
        listed, new = session.dialect.quote_all(c.name for c in columns), session.parts_sql(self._staged.parts, columns)
        return session.stage(f"select {listed} from {others} union all {new}", columns)

    def _changes(self, staged: Table, count: int, columns: Sequence[Column]) -> tuple[str | None, str | None]:
        if self._key == (ROW.name,):
            return self._changed_rows(staged, count, columns)
        return super()._changes(staged, count, columns)
