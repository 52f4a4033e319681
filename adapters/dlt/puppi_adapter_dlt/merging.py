"""Writes records to `ctx` as a write disposition says."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
from dlt.extract import Incremental

from puppi import Ctx
from puppi.plugin import Rows, quote_all
from puppi_adapter_dlt.hints import Disposition, Strategy
from puppi_adapter_dlt.key_index import KeyIndex
from puppi_adapter_dlt.ranking import Ranking, by_cursor, by_sort, cursor_values
from puppi_adapter_dlt.records import Row, Shaper, missing_value

Index = TypeVar("Index", bound=KeyIndex)
_PAGE_ROWS = 10_000


class Merger:
    """The writer of one load. Call `finish` after the last records. `stack` closes its temporary files.

    Of the records with one key, the last to be emitted wins. So one is held back if an earlier one outranks it: by
    `dedup_sort`, or else by the cursor of the resource's `incremental`.
    """

    def __init__(
        self, ctx: Ctx, disposition: Disposition, incremental: Incremental[Any] | None, stack: contextlib.ExitStack
    ) -> None:
        self._ctx, self._disposition, self._has_rows = ctx, disposition, False

        def closed(index: Index) -> Index:
            return stack.enter_context(contextlib.closing(index))

        key, group, order = disposition.key, disposition.group, disposition.order
        self._taken = closed(KeyIndex(key)) if disposition.strategy is Strategy.INSERT_ONLY else None
        self._cursor = incremental if key and not order and not self._taken else None
        outranks = by_sort(*order) if order else by_cursor(self._cursor) if self._cursor else None
        self._ranking = closed(Ranking(key, outranks)) if outranks else None
        self._groups = closed(KeyIndex(group)) if group else None
        self._loaded = closed(KeyIndex(key)) if group and key else None
        # Whether every record that no other outranks is emitted as it is.
        self._is_plain = not (group or order or disposition.hard_delete or self._taken)
        if self._taken:
            self._taken.add(self._stored(key))

    def write(self, records: list[Row], shaper: Shaper) -> None:
        """Emit or delete some records, in their order. Those that delete need only their keys."""
        disposition, rows, self._has_rows = self._disposition, shaper.shape(records), True
        for name in () if self._is_plain else (*disposition.key, *disposition.group):
            if lacking := [row for row in rows if row.get(name) is None]:
                raise missing_value(name, lacking[0])
        self._note_groups(rows)
        if self._ranking and (contenders := self._ranking.contenders(rows, self._ranks(records, rows))):
            rows = list(itertools.compress(rows, contenders))
        for deletes, run in itertools.groupby(rows, self._deletes) if disposition.hard_delete else [(False, rows)]:
            if not deletes:
                shaper.expect_required(kept := list(run))
                self._ctx.emit(list(filter(self._taken.add_if_new, kept)) if self._taken else kept)
            elif disposition.key and not self._taken:
                self._ctx.delete([tuple(row[name] for name in disposition.key) for row in run])

    def write_arrow(self, table: pa.Table, shaper: Shaper) -> None:
        """Write a table as it is where that is possible, and else as records."""
        if not (self._is_plain and shaper.fits(table)):
            for page in _pages(table):
                self.write(page, shaper)
            return
        self._has_rows = self._has_rows or table.num_rows > 0
        if self._ranking and self._cursor and table.num_rows:
            names = list(dict.fromkeys([*self._disposition.key, self._cursor.get_cursor_column_name()]))
            kept: list[bool] = []
            for page in _pages(table.select(names)):
                kept += self._ranking.contenders(page, self._ranks(page, page)) or [True] * len(page)
            table = table if all(kept) else table.filter(pa.array(kept))
        self._ctx.emit(table)

    def finish(self) -> None:
        """Remove the stored rows that the load replaces and has not sent again, unless it had no records."""
        disposition = self._disposition
        if not self._has_rows:
            return
        if self._groups and self._loaded:
            groups, loaded = self._groups, self._loaded
            stored = self._stored(list(dict.fromkeys([*disposition.key, *disposition.group])))
            self._ctx.delete(row for row in stored if row in groups and row not in loaded)
        elif self._groups:
            self._discard(self._groups)
        elif disposition.strategy is Strategy.CDC:
            self._ctx.keep_only([])

    def _discard(self, groups: KeyIndex) -> None:
        """Leave out the stored rows of the groups that were loaded, where there is no key to delete them by."""
        (name,) = self._disposition.group
        # Only the values that are stored are held in memory.
        if values := [row[name] for row in self._stored([name], "distinct") if row in groups]:
            self._ctx.discard(name, values)

    def _note_groups(self, rows: list[Row]) -> None:
        for index in filter(None, [self._groups, self._loaded]):
            index.add(rows)

    def _ranks(self, records: list[Row], rows: list[Row]) -> list[Any]:
        if order := self._disposition.order:
            return [row.get(order[0]) for row in rows]
        assert self._cursor
        return cursor_values(self._cursor, records)

    def _deletes(self, row: Row) -> bool:
        flag = row.get(self._disposition.hard_delete or "")
        return flag is not None and flag is not False

    def _stored(self, columns: Sequence[str], quantifier: str = "all") -> Iterator[Row]:
        if this := self._ctx.this:
            yield from self._ctx.query(f"select {quantifier} {quote_all(columns)} from {this} t")


def _pages(table: pa.Table) -> Iterator[list[Row]]:
    rows = iter(Rows(table.to_reader(_PAGE_ROWS)))
    while page := list(itertools.islice(rows, _PAGE_ROWS)):
        yield page
