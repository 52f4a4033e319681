"""Writes rows to `ctx` as a write disposition says."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dlt.common.schema.detections import is_iso_timestamp
from dlt.common.time import ensure_datetime_in_tz

from puppi import Ctx, PuppiError
from puppi.plugin import quote_all
from puppi_adapter_dlt.hints import Disposition, Strategy
from puppi_adapter_dlt.key_index import KeyIndex
from puppi_adapter_dlt.records import Row, missing_value


class Merger:
    """The writer of one load. Call `finish` after the last rows. `stack` closes its temporary files."""

    def __init__(self, ctx: Ctx, disposition: Disposition, stack: contextlib.ExitStack) -> None:
        self._ctx, self._disposition, self._has_rows = ctx, disposition, False

        def index(columns: Sequence[str]) -> KeyIndex:
            return stack.enter_context(contextlib.closing(KeyIndex(columns)))

        key, group = disposition.key, disposition.group
        self._best = index(key) if disposition.order else None
        self._taken = index(key) if disposition.strategy is Strategy.INSERT_ONLY else None
        self._groups = index(group) if group else None
        self._loaded = index(key) if group and key else None
        if self._taken:
            self._taken.add(self._stored(key))

    @property
    def reads_rows(self) -> bool:
        """Whether it must see each row. If not, an Arrow table can go to `ctx.emit` as it is."""
        return self._disposition != Disposition(self._disposition.strategy, self._disposition.key) or (
            self._disposition.strategy in (Strategy.INSERT_ONLY, Strategy.CDC)
        )

    def write(self, rows: list[Row], expect_required: Callable[[list[Row]], None]) -> None:
        """Emit or delete some rows, in their order. Those that delete need only their keys."""
        disposition, self._has_rows = self._disposition, self._has_rows or bool(rows)
        if not self.reads_rows:
            expect_required(rows)
            self._ctx.emit(rows)
            return
        for name in (*disposition.key, *disposition.group):
            if lacking := [row for row in rows if row.get(name) is None]:
                raise missing_value(name, lacking[0])
        self._note_groups(rows)
        if self._best:
            rows = [row for row in rows if self._is_best(row, self._best)]
        for deletes, run in itertools.groupby(rows, self._deletes):
            if not deletes:
                expect_required(kept := list(run))
                self._ctx.emit(list(filter(self._taken.add_if_new, kept)) if self._taken else kept)
            elif disposition.key and not self._taken:
                self._ctx.delete([tuple(row[name] for name in disposition.key) for row in run])

    def finish(self) -> None:
        """Remove the stored rows that the load replaces and has not sent again, unless it had no records."""
        disposition = self._disposition
        if not self._has_rows:
            return
        if self._groups and self._loaded:
            groups, loaded = self._groups, self._loaded
            stored = self._stored(list(dict.fromkeys([*disposition.key, *disposition.group])))
            self._ctx.delete(row for row in stored if row in groups and row not in loaded)
        elif disposition.strategy is Strategy.CDC:
            self._ctx.keep_only([])

    def _note_groups(self, rows: list[Row]) -> None:
        if self._groups and self._loaded:
            self._groups.add(rows)
            self._loaded.add(rows)
        elif self._groups and self._ctx.this:
            (name,) = self._disposition.group
            if values := [row[name] for row in rows if self._groups.add_if_new(row)]:
                self._ctx.discard(name, values)

    def _deletes(self, row: Row) -> bool:
        flag = row.get(self._disposition.hard_delete) if self._disposition.hard_delete else None
        return flag is not None and flag is not False

    def _is_best(self, row: Row, best: KeyIndex) -> bool:
        """Say whether no earlier record of the load outranks this one by `dedup_sort`. A null ranks last."""
        assert self._disposition.order
        name, descending = self._disposition.order
        rank, before = row.get(name), best.get(row)
        if before is not None:
            try:
                ours, theirs = _instants(rank, before)
                if rank is None or (ours < theirs if descending else ours > theirs):
                    return False
            except TypeError:
                raise PuppiError(
                    f"The `dedup_sort` column {name!r} holds {rank!r:.80} and {before!r:.80}, which have no order. "
                    "Give it a `data_type`."
                ) from None
        best.put(row, rank)
        return True

    def _stored(self, columns: Sequence[str]) -> Iterator[Row]:
        if this := self._ctx.this:
            yield from self._ctx.query(f"select {quote_all(columns)} from {this} t")


def _instants(*values: Any) -> Sequence[Any]:
    """Parse texts that all spell times, since dlt would sort those as timestamps."""
    if all(is_iso_timestamp(type(value), value) for value in values):
        return [ensure_datetime_in_tz(value) for value in values]
    return values
