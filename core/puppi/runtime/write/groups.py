"""Writes the delta of a model with `replace_by`: the groups that a change upstream has touched, made again."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from puppi.data.columns import PLACEHOLDER, ROW, Column
from puppi.data.json_text import shown
from puppi.data.tables import Table, View, table_of
from puppi.errors import PuppiError, suggest
from puppi.project.modes.incremental import GroupPlan
from puppi.runtime.write.drafts import Draft
from puppi.runtime.write.replacing import ReplacingWriter, common_types, in_groups
from puppi.spi.queries import all_rows, copy_table, prepare_search
from puppi.spi.storage import dialect_of
from puppi.sql.changes import departed_sql
from puppi.sql.relations import select_list


class GroupWriter(ReplacingWriter[GroupPlan]):
    """With no `primary_key` each row gets a hidden one, so that a row which is made again as it was is no change."""

    @property
    def _key(self) -> tuple[str, ...]:
        return self.primary_key or (ROW.name,)

    def delta(self, key: str) -> str:
        if key == self._asset.cursor:
            self._group_columns()
        return super().delta(key)

    def _delta(self) -> Table:
        table, source = self._upstream.version.table, self._session.reader(self._upstream)
        assert table
        return Table(table.columns, view=View(in_groups(source, table, self._touched), {}))

    def _group_columns(self) -> tuple[Column, ...]:
        table, names = self._upstream.version.table, self._asset.replace_by
        assert table
        found = {column.name: column for column in table.columns}
        for name in names if table.columns != (PLACEHOLDER,) else ():
            if name not in found:
                raise PuppiError(
                    f"`replace_by` names the column {name!r}, which {self._asset.cursor} lacks.{suggest(name, found)}"
                )
        return tuple(found.get(name, Column(name, "null")) for name in names)

    @functools.cached_property
    def _touched(self) -> Table:
        """The groups that a row has come into or left, on the upstream's storage. On a full build, that is all."""
        plan, table, columns = self._plan, self._upstream.version.table, self._group_columns()
        assert table
        source = self._session.reader(self._upstream)
        dialect, changed = dialect_of(source), table if plan.whole else super()._delta()
        sides = [f"select {select_list(dialect, table.columns, columns)} from ({source.select(changed)}) t"]
        if not plan.whole and table.key and plan.read and plan.read.table and plan.read.row_count:
            sides.append(departed_sql(dialect, source, plan.read.table, table, columns))
        dataset = self._session.dataset(temporary=True)
        source.copy(dataset, f"select distinct * from ({' union all '.join(sides)}) t", columns)
        prepare_search(source, table, self._asset.replace_by)
        return table_of(dataset, columns)

    @functools.cached_property
    def _groups(self) -> Table:
        """The touched groups, on the model's own storage."""
        session, source = self._session, self._session.reader(self._upstream)
        if source is session.storage:
            return self._touched
        return copy_table(self._touched, source, session.storage, session.dataset(temporary=True))

    def _draft(self, staged: Table, count: int) -> Draft:
        self._group_columns()
        if count:
            self._expect_columns(self._asset.replace_by, staged.columns, "replace_by")
            self._expect_in_groups(staged)
        draft = super()._draft(staged, count)
        if draft.version.table and not draft.fault:
            prepare_search(self._session.storage, draft.version.table, self._asset.replace_by)
        return draft

    def _expect_in_groups(self, staged: Table) -> None:
        session, dialect = self._session, self._session.dialect
        columns, listed = common_types(staged, self._groups), dialect.quote_all(self._asset.replace_by)
        both = " union all ".join(
            f"select t.*, {side} as _puppi_side from ({session.parts_sql(table.parts, columns)}) t"
            for side, table in enumerate((staged, self._groups))
        )
        outside = f"select {listed} from ({both}) t group by {listed} having max(_puppi_side) = 0"
        for group in all_rows(session.storage, dialect.limit(outside, 1)):
            raise PuppiError(
                f"It made a row in the group {shown(group)}, which is not among those of its delta. Make each row "
                f"from delta({self._asset.cursor!r}), and pass the `replace_by` columns on as they are."
            )

    @property
    def _replaces_groups(self) -> bool:
        return bool(self._base.parts) and not self._replaces_all and not self._plan.nothing_new

    def _replaced_keys(self, columns: Sequence[Column]) -> str | bool:
        if not self._replaces_groups:
            return self._replaces_all
        self._held_keys = self._held(attrs.evolve(self._base, columns=tuple(columns)).key_columns())
        return self._held_keys

    def _changes(self, staged: Table, count: int, columns: Sequence[Column]) -> tuple[str | None, str | None]:
        if not self.primary_key:
            return self._changed_rows(staged, count, columns)
        changes = super()._changes(staged, count, columns)
        if count and self._replaces_groups:
            self._check_key_across_groups(staged, columns)
        return changes

    def _check_key_across_groups(self, staged: Table, columns: Sequence[Column]) -> None:
        """Note a fault if a row would replace one of a group that is not touched, as a full build would."""
        session, dialect = self._session, self._session.dialect
        key = attrs.evolve(self._base, columns=tuple(columns)).key_columns()
        stored, same = session.relation(attrs.evolve(self._base, columns=key)), dialect.same_key(self._key, "k", "s")
        taken = (
            f"select * from ({session.parts_sql(staged.parts, key)}) s where not exists (select 1 from "
            f"({self._held_keys}) k where {same}) and exists (select 1 from {stored} k where {same})"
        )
        # Ordered, or Postgres plans for an early hit.
        for found in all_rows(session.storage, dialect.limit(f"{taken} order by {dialect.quote_all(self._key)}", 1)):
            self._fault = self._fault or PuppiError(
                f"The primary_key ({', '.join(self._key)}) is repeated: a row of another group has {shown(found)} too. "
                "Each row needs its own key. Correct the rows, or choose another key."
            )
