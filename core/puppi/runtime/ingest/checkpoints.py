"""Makes emitted rows durable at each checkpoint, and reads them back on resume."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.arrow import conform_batch
from puppi.data.columns import COMMIT, DELETED, POSITION, Column, arrow_schema
from puppi.data.records import dump
from puppi.data.tables import Dataset, Part
from puppi.errors import PuppiError
from puppi.protocol.assignments import Checkpoint, Purpose
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.removals import Removals
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.spi.queries import read_rows

MAX_STATE_BYTES = 1_000_000
_NONE = Checkpoint(None)


def positions(start: int, count: int) -> pa.Array:
    return pa.arange(start, start + count)


class _Trail:
    """The parts that one spool's batches have been saved in. An attempt adds only to datasets of its own."""

    def __init__(self, session: Session, inherited: Iterable[Part]) -> None:
        self._session, self.parts = session, list(inherited)
        self._inherited = len(self.parts)
        # How many of the spool's batches they hold.
        self.saved = 0

    def read(self, *hidden: Column) -> Iterator[pa.RecordBatch]:
        for part in self.parts:
            session, dialect = self._session, self._session.dialect
            columns = [*(column for column in part.columns if not column.hidden), *hidden]
            rows, names = session.parts_sql([part], part.columns), dialect.quote_all(c.name for c in columns)
            sql = f"select {names} from ({rows}) t order by {dialect.quote(POSITION.name)}"
            yield from read_rows(session.storage, sql, columns)

    def save(
        self,
        spool: Spool,
        layout_of: Callable[[pa.RecordBatch], tuple[Column, ...]],
        extra: Column,
        values: Callable[[int], pa.Array],
    ) -> None:
        """Store the spool's new batches, each with one `extra` column, whose `values` follow from its length."""
        for columns, group in itertools.groupby(filter(len, spool.originals(self.saved)), layout_of):
            self._store(columns, group, extra, values)
        self.saved = len(spool)

    def _store(
        self,
        columns: tuple[Column, ...],
        batches: Iterator[pa.RecordBatch],
        extra: Column,
        values: Callable[[int], pa.Array],
    ) -> None:
        stored = (*columns, extra, COMMIT)
        last = self.parts[-1] if len(self.parts) > self._inherited and self.parts[-1].columns == stored else None
        commit = last.commits[0][1] + 1 if last and last.commits else 1
        name, schema = last.dataset if last else self._session.dataset().name, arrow_schema(stored)
        numbered = (
            pa.record_batch(
                [*conform_batch(batch, columns).columns, values(len(batch)), pa.repeat(pa.scalar(commit), len(batch))],
                schema,
            )
            for batch in batches
        )
        self._session.storage.write(
            Dataset(name, (commit, commit)), pa.RecordBatchReader.from_batches(schema, numbered)
        )
        if last:
            self.parts[-1] = attrs.evolve(last, commits=((1, commit),))
        else:
            self.parts.append(Part(name, stored, ((1, 1),)))


class Checkpoints:
    """An attempt's checkpoints. Batches keep the types they came in, so a resumed attempt widens them alike."""

    def __init__(
        self, session: Session, emitter: Emitter, removals: Removals, send: Callable[[dict[str, Any]], None]
    ) -> None:
        self._session, self._emitter, self._removals, self._send = session, emitter, removals, send
        self.last = session.task.checkpoint
        self._start(self.last.parts if self.last else ())
        emitter.restore(self._rows.read())
        removals.deleted.restore(self._deletes.read(POSITION))
        self._rows.saved, self._deletes.saved = len(emitter.spool()), len(removals.deleted.spool())

    @property
    def datasets(self) -> set[str]:
        return {part.dataset for part in (*self._rows.parts, *self._deletes.parts, *(self.last or _NONE).parts)}

    def clear(self) -> None:
        """Leave all that has been saved out of the next checkpoint."""
        self._start(())

    def save(self, state: Any, own_state: dict[str, Any], pages: list[Any], discarded: list[Any]) -> None:
        removals = self._removals
        if removals.kept.called:
            raise PuppiError("A checkpoint cannot hold the keys of ctx.keep_only. Give them after the last checkpoint.")
        if self._session.task.purpose is not Purpose.BUILD:
            self.last = Checkpoint(state)
            return
        with self._session.lock:
            self._rows.save(self._emitter.spool(), self._layout_of, POSITION, self._next_positions)
            keys = removals.deleted.spool()
            self._deletes.save(keys, keys.columns_of, DELETED, lambda count: pa.repeat(True, count))
            parts = (*self._rows.parts, *self._deletes.parts)
            reads = tuple(sorted(self._session.reads.names)), self._session.reads.read_environment
            self.last = Checkpoint(state, parts, own_state, pages, discarded, removals.truncated, *reads)
            self._send({"kind": "checkpoint", "durable": True, "checkpoint": dump(self.last)})

    def _start(self, parts: Sequence[Part]) -> None:
        self._rows = _Trail(self._session, (part for part in parts if DELETED not in part.columns))
        self._deletes = _Trail(self._session, (part for part in parts if DELETED in part.columns))
        self._layout: dict[str, Column] = {}
        self._position = 0

    def _layout_of(self, batch: pa.RecordBatch) -> tuple[Column, ...]:
        # A column that is absent or all null takes its last type, so that sparse pages share a dataset.
        for column in self._emitter.spool().columns_of(batch):
            if column.type != "null" or column.name not in self._layout:
                self._layout[column.name] = column
        return tuple(self._layout.values())

    def _next_positions(self, count: int) -> pa.Array:
        self._position += count
        return positions(self._position - count, count)


def json_state(value: Any, what: str) -> Any:
    """Copy a value through JSON, or raise unless it comes back just as it is."""
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise PuppiError(f"{what} must be JSON: {error}. Turn dates and other objects into text.") from None
    if len(text) > MAX_STATE_BYTES:
        raise PuppiError(f"{what} is over {MAX_STATE_BYTES:,} bytes, which is the limit. Keep rows out of it.")
    if not _text_keys(value):
        raise PuppiError(f"{what} has a key that is not text, and JSON would change it. Use str(key).")
    return json.loads(text)


def _text_keys(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _text_keys(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_text_keys, value))
