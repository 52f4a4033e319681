"""Writes the delta of an append source, and moves its watermark."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.columns import COMMIT, Column, arrow_schema
from puppi.data.tables import Table
from puppi.data.versions import Watermark
from puppi.data.widen import widen
from puppi.errors import PuppiError
from puppi.project.modes.append import AppendPlan
from puppi.runtime.ingest.cursors import Cursor, resume_from
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.since import reread_from
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.runtime.write.base import Steps, Written
from puppi.runtime.write.delta import DeltaWriter
from puppi.runtime.write.discard import discard_call, without_discarded
from puppi.runtime.write.drafts import Draft
from puppi.runtime.write.ledger import StoredLedger
from puppi.runtime.write.new_rows import NewRows
from puppi.spi.ledger import Ledger

_log = logging.getLogger("puppi")


class AppendWriter(DeltaWriter[AppendPlan]):
    # Each row's cursor value is read in Python.
    may_capture = False
    picks_among_repeats = True

    def __init__(self, session: Session, plan: AppendPlan) -> None:
        super().__init__(session, plan)
        self._discarded = list(session.task.checkpoint.discarded) if session.task.checkpoint else []
        self._ledger = StoredLedger(session, self._before.ledger)
        self._saw_own_rows = self._saw_cursor = False

    def write(self, steps: Steps) -> Written:
        if self._plan.since is not None:
            # So that a value which does not suit is refused before the source is read.
            self._start()
        written = super().write(steps)
        if self._plan.since is not None and not self._saw_cursor:
            _log.warning("--since made no difference, since its producer does not read ctx.cursor_from.")
        (output,) = written.outputs
        version = attrs.evolve(output.version, ledger=self._ledger.save())
        if self._replaces_all:
            # Even if no row has changed: the watermark may have come from one that was deleted since.
            version = attrs.evolve(version, watermark=self._watermark())
        keeps_place = self._asset.cursor or self._key or version.state or version.ledger or self._saw_own_rows
        if output.written and self._before.row_count and not (keeps_place or self._replaces_all or self._discarded):
            _log.warning(
                "It has no `cursor`, no `primary_key` and nothing in ctx.state, so every row that it emits is added, "
                "even one that it has emitted before. Give it one of those. If its rows are always new, keep the time "
                "of the run in ctx.state."
            )
        return attrs.evolve(written, outputs=[attrs.evolve(output, version=version)])

    def _latest_can_stand(self) -> bool:
        return self._plan.extends and self._plan.may_be_unchanged and self._plan.since is None

    def this(self) -> str | None:
        self._saw_own_rows = True
        return super().this()

    @property
    def ledger(self) -> Ledger:
        return self._ledger

    def discard(self, column: str, values: Iterable[Any]) -> None:
        self._discarded.append(discard_call(column, values))

    @property
    def discarded(self) -> Sequence[Any]:
        if self._ledger.has_updates:
            raise PuppiError("A checkpoint cannot hold updates of ctx.ledger. Make them after the last checkpoint.")
        return self._discarded

    @property
    def cursor_from(self) -> Any:
        self._saw_cursor = True
        return self._start()

    def _start(self) -> Any:
        since, watermark = self._plan.since, self._before.watermark
        usual = resume_from(self._asset, watermark)
        return usual if since is None else reread_from(since, watermark, usual)

    def _watermark(self) -> Watermark | None:
        if self._cursor:
            return self._cursor.watermark
        return None if self._replaces_all else self._before.watermark

    def _draft_of(self, emitter: Emitter) -> Draft:
        if self._discarded and self._before.row_count:
            self._before = without_discarded(self._session, self._before, self._discarded)
        return self._unstaged_draft(emitter.spool()) or super()._draft_of(emitter)

    def _unstaged_draft(self, spool: Spool) -> Draft | None:
        """Write a large delta just once, if it has the table's columns and none of its rows can be a stored one."""
        session, columns, has_rows = self._session, spool.columns, bool(self._base.parts)
        found = next((column for column in columns if column.name == self._asset.cursor), None)
        if not (spool.is_large and spool.rows and found) or self._base.key or self._breaks_contract(found):
            return None
        if self._cannot_widen(found) or self._replaces_all or (has_rows and columns != self._base.columns):
            return None
        if (cursor := Cursor(found, spool, self._before.watermark)).hidden:
            return None

        def values() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in spool.batches([found]):
                cursor.note(batch, start)
                start += batch.num_rows
                yield pa.record_batch([batch[0].unique()], batch.schema) if found.type == "string" else batch

        reader = pa.RecordBatchReader.from_batches(arrow_schema([found]), values())
        seen = session.write(session.dataset(temporary=True), reader, [found])[0]
        if has_rows and NewRows(session, self._base, seen, [found], cursor).overlaps():
            return None
        self._cursor, stored = cursor, (*columns, COMMIT)
        commit, schema = pa.scalar(self._allocation.commit, pa.int64()), arrow_schema(stored)
        batches = (
            pa.record_batch([*each.columns, pa.repeat(commit, len(each))], schema) for each in spool.batches(columns)
        )
        rows = pa.RecordBatchReader.from_batches(schema, batches)
        return self._added(lambda dataset: session.write(dataset, rows, stored), stored, columns, columns)

    def _stage(self, emitter: Emitter) -> tuple[Table, int]:
        """Stage the new rows with their positions and cursor values."""
        if not (spool := emitter.spool()).rows or not self._asset.cursor:
            return super()._stage(emitter)
        self._expect_columns([self._asset.cursor], spool.columns, "cursor")
        found = next(column for column in spool.columns if column.name == self._asset.cursor)
        if self._breaks_contract(found) or self._cannot_widen(found):
            self._fault = PuppiError(f"The cursor {found.name!r} holds {found.type}, unlike before. {self._remedy}")
            if not self._breaks_contract(found):
                raise self._fault
            return super()._stage(emitter)
        cursor = self._cursor = Cursor(found, spool, self._before.watermark)
        if self._replaces_all:
            cursor.watermark = None
        return self._stage_in_order(spool, cursor.staged_columns, cursor.note)

    def _cannot_widen(self, column: Column) -> bool:
        return any(old.name == column.name and widen(old, column) is None for old in self._base.columns)
