"""Writes the delta of an append source, and moves its watermark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.columns import POSITION, Column, arrow_schema
from puppi.data.tables import Table
from puppi.data.versions import Watermark
from puppi.data.widen import widen
from puppi.errors import PuppiError
from puppi.project.modes.append import AppendPlan
from puppi.runtime.ingest.checkpoints import positions
from puppi.runtime.ingest.cursors import Cursor, resume_from
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.session import Session
from puppi.runtime.write.base import Steps, Written
from puppi.runtime.write.delta import DeltaWriter
from puppi.runtime.write.discard import discard_call, without_discarded
from puppi.runtime.write.ledger import StoredLedger
from puppi.spi.ledger import Ledger


class AppendWriter(DeltaWriter[AppendPlan]):
    # Each row's cursor value is read in Python.
    may_capture = False

    def __init__(self, session: Session, plan: AppendPlan) -> None:
        super().__init__(session, plan)
        self._discarded = list(session.task.checkpoint.discarded) if session.task.checkpoint else []
        self._ledger = StoredLedger(session, self._before.ledger)

    def write(self, steps: Steps) -> Written:
        written = super().write(steps)
        (output,) = written.outputs
        version = attrs.evolve(output.version, ledger=self._ledger.save())
        return attrs.evolve(written, outputs=[attrs.evolve(output, version=version)])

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
        return resume_from(self._asset, self._before.watermark)

    def _watermark(self) -> Watermark | None:
        return self._cursor.watermark if self._cursor else self._before.watermark

    def _stage(self, emitter: Emitter) -> tuple[Table, int]:
        """Leave out the discarded rows, and stage the new ones with their positions and cursor values."""
        session = self._session
        if self._discarded and self._before.row_count:
            self._before = without_discarded(session, self._before, self._discarded)
        if not (spool := emitter.spool()).rows:
            return super()._stage(emitter)
        columns = spool.columns
        self._expect_columns([self._asset.cursor or ""], columns, "cursor")
        found = next(column for column in columns if column.name == self._asset.cursor)
        if self._breaks_contract(found) or self._cannot_widen(found):
            self._fault = PuppiError(f"The cursor {found.name!r} holds {found.type}, unlike before. {self._remedy}")
            if not self._breaks_contract(found):
                raise self._fault
            return super()._stage(emitter)
        cursor = self._cursor = Cursor(found, spool, self._before.watermark)
        stored = (*columns, POSITION, *cursor.staged_columns)

        def batches() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in spool.batches(columns):
                arrays = [*batch.columns, positions(start, batch.num_rows), *cursor.note(batch, start)]
                start += batch.num_rows
                yield pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(stored))

        reader = pa.RecordBatchReader.from_batches(arrow_schema(stored), batches())
        return session.write(session.dataset(temporary=True), reader, stored)

    def _cannot_widen(self, column: Column) -> bool:
        return any(old.name == column.name and widen(old, column) is None for old in self._base.columns)
