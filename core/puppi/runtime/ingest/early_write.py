"""Writes a spool's rows to storage while the producer is still adding to it."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

import pyarrow as pa

from puppi.data.arrow import conform_batch
from puppi.data.columns import arrow_schema
from puppi.data.tables import Table, table_of
from puppi.errors import PuppiError
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.spi.storage import hash_taken

# A producer this slow gains nothing, and may be waiting on something that an open write holds up.
_PATIENCE_SECONDS = 3
# Python's usual 5 ms would be the wait for each call that the writer makes, beside a busy producer.
# `benchmarks/shortcuts.py` measures the gain.
_SWITCH_SECONDS = 0.0005


class EarlyWrite:
    """A write that assumes the columns so far. If they change, or it fails, it stores nothing."""

    def __init__(self, session: Session, spool: Spool) -> None:
        self._session, self._spool, self._columns, self._dataset = session, spool, spool.columns, session.dataset()
        self._news = threading.Condition()
        self._ready, self._ended, self._lost = len(spool), False, False
        self._count: int | None = None
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def catch_up(self, *, ended: bool = False) -> None:
        with self._news:
            self._lost = self._lost or self._spool.columns != self._columns
            self._ready, self._ended = len(self._spool), ended
            self._news.notify()

    def finish(self) -> tuple[Table, int] | None:
        self.catch_up(ended=True)
        self._thread.join()
        return (table_of(self._dataset, self._columns), self._spool.rows) if self._count == self._spool.rows else None

    def abandon(self) -> None:
        self._lost = True
        self.finish()

    def _write(self) -> None:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        rows = pa.RecordBatchReader.from_batches(arrow_schema(self._columns), self._batches())
        with contextlib.suppress(Exception), contextlib.closing(self._session.second_storage()) as storage:
            self._count = storage.write(self._dataset, rows)
            self._session.write_hashes[self._dataset.name] = hash_taken(storage, self._dataset.name)
        sys.setswitchinterval(usual)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        done = 0
        while True:
            with self._news:
                if self._ready == done and not self._ended and not self._news.wait(_PATIENCE_SECONDS):
                    self._lost = True
                ready, ended = self._ready, self._ended
            for batch in self._spool.originals(done, ready):
                if batch.num_rows and not self._lost:
                    yield conform_batch(batch, self._columns)
            if self._lost:
                raise PuppiError("The early write was given up.")
            if ended:
                return
            done = ready
