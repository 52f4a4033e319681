"""Turns what a producer gives to `ctx.emit`, in any form, into Arrow batches."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from puppi.data.arrow import normalize_batch, normalized
from puppi.data.columns import Column, check_names
from puppi.data.json_text import fields_of, jsonable, plain_scalar
from puppi.data.tables import Table, table_of
from puppi.data.values import array_of, json_array, to_rows
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.protocol.assignments import Purpose
from puppi.runtime.ingest.early_write import EarlyWrite
from puppi.runtime.ingest.results import Result, Rows
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session

PAYLOAD = "payload"
_BATCH_ROWS = 20_000
_BATCH_CHARACTERS = 8_000_000
_SAMPLE_EVERY = 16
_PAGE_ROWS, _PAGE_SAMPLE = 500, 50
_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, Decimal, dt.date, dt.datetime})


class Emitter:
    """The collector of an attempt's rows. All are spooled, unless the SQL engine may `capture` a lone query.

    `staged` says that the writer will copy the rows again, so that their first dataset is temporary.
    """

    def __init__(self, session: Session, progress: Callable[[int], None], *, staged: bool, may_capture: bool) -> None:
        asset = session.asset
        self._session, self._progress, self._staged = session, progress, staged
        self._declared = asset.schema.columns if asset.schema else ()
        self._raw = asset.role is Role.RAW
        self._beside = [name for name in (asset.cursor, *asset.primary_key, asset.partitioning.column) if name]
        self._json = {field.name for field in self._declared if field.kind == "json"}
        self._may_capture = may_capture and not self._raw
        self._rows: list[dict[Any, Any]] = []
        self._characters = 0
        self._captured: tuple[Table, int] | None = None
        self._spool = Spool(session.scratch, self._declared)
        self._may_overlap = not staged and session.task.purpose is Purpose.BUILD
        self._early: EarlyWrite | None = None
        if self._raw:
            if PAYLOAD in self._beside:
                raise PuppiError(f"A raw source keeps its records in {PAYLOAD!r}, so that cannot be its cursor or key.")
            self._json.add(PAYLOAD)

    def emit(self, rows: Any) -> None:
        if type(rows) is dict:
            self._add(rows)
        elif isinstance(rows, Result):
            with self._session.lock:
                if not self._capture(rows):
                    self._add_batches(rows.spool().originals())
        elif isinstance(rows, Rows):
            with rows._draining() as batches:
                self._add_batches(batches)
        elif type(rows).__module__.startswith("pandas") and hasattr(rows, "columns"):
            self._add_batches(_pandas_batches(rows))
        elif hasattr(rows, "__arrow_c_stream__") or isinstance(rows, pa.RecordBatch):
            self._add_batches(normalized(_arrow_reader(rows)))
        elif fields_of(rows) is not None:
            self._add(rows)
        elif type(rows) is list and len(rows) >= _PAGE_ROWS and not self._raw and set(map(type, rows)) == {dict}:
            self._add_page(rows)
        elif isinstance(rows, Iterable) and not isinstance(rows, str | bytes):
            for row in rows:
                self._add(row)
        else:
            raise _not_rows(rows)

    def spool(self) -> Spool:
        """Return the spool, with everything emitted so far."""
        with self._session.lock:
            self._flush()
            return self._spool

    def restore(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._spool.add(batch)

    def captured(self) -> tuple[Table, int] | None:
        """Return the stored table and its row count, if all that was emitted is one query that was captured."""
        return None if self._rows else self._captured

    def written(self) -> tuple[Table, int] | None:
        """Return the stored table and its row count, if the spool was written as it grew. Emit nothing after."""
        return self._early.finish() if self._early else None

    def close(self) -> None:
        if self._early:
            self._early.abandon()

    def _capture(self, result: Result) -> bool:
        if not self._may_capture or result.ran or self._rows or self._captured or len(self._spool):
            return False
        self._may_capture = False
        dataset = self._session.dataset(temporary=self._staged)
        if (stored := self._session.storage.capture(dataset, result.sql, result.params)) is None:
            return False
        result.mark_read()
        check_names([column.name for column in stored[0]])
        self._captured = table_of(dataset, stored[0]), stored[1]
        if self._declared:
            self._apply_schema(stored[0])
        self._progress(stored[1])
        return True

    def _apply_schema(self, columns: tuple[Column, ...]) -> None:
        assert self._captured
        found = {column.name: column for column in columns}
        if all(field.name in found and found[field.name].type == field.kind for field in self._declared):
            ordered = [found.pop(field.name) for field in self._declared]
            table, count = self._captured
            self._captured = Table((*ordered, *found.values()), table.parts), count
        else:
            self._flush()

    def _add(self, row: Any) -> None:
        fields = row if type(row) is dict else fields_of(row)
        if self._raw:
            fields = {**{name: (fields or {}).get(name) for name in self._beside}, PAYLOAD: row}
        elif fields is None:
            if not hasattr(row, "__arrow_c_stream__") and not isinstance(row, pa.RecordBatch):
                raise _not_rows(row)
            return self.emit(row)
        # A copy, since producers reuse and change the objects that they emit.
        copy = dict(fields)
        if not _IMMUTABLE.issuperset(map(type, copy.values())):
            copy = {name: value if type(value) in _IMMUTABLE else _snapshot(value) for name, value in copy.items()}
        with self._session.lock:
            self._rows.append(copy)
            if len(self._rows) % _SAMPLE_EVERY == 1:
                self._characters += _SAMPLE_EVERY * sum(map(_size, copy.values()))
                if len(self._rows) > _BATCH_ROWS or self._characters > _BATCH_CHARACTERS:
                    self._flush()
        return None

    def _add_page(self, rows: list[dict[Any, Any]]) -> None:
        """Convert a list of dicts at once, so that its rows need no copies."""
        sample = rows[:: len(rows) // _PAGE_SAMPLE]
        size = sum(_size(value) for row in sample for value in row.values()) // len(sample)
        length = max(min(_BATCH_CHARACTERS // (size + 1), _BATCH_ROWS), 1)
        pieces = (rows[start : start + length] for start in range(0, len(rows), length))
        self._add_batches(self._batch_of(piece) for piece in pieces)

    def _add_batches(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            if self._raw:
                self.emit(to_rows(batch))
                continue
            with self._session.lock:
                self._flush()
                self._hold(batch)

    def _flush(self) -> None:
        if self._captured:
            (table, _), self._captured = self._captured, None
            storage = self._session.storage
            self.restore(normalized(storage.query(storage.select(table))))
        if not (rows := self._rows):
            return
        self._rows, self._characters = [], 0
        self._hold(self._batch_of(rows))

    def _batch_of(self, rows: list[dict[Any, Any]]) -> pa.RecordBatch:
        columns = _columns(rows)
        check_names(list(columns))
        if not columns:
            raise PuppiError("The emitted rows have no columns. Emit dicts that have at least one key.")
        arrays = [(json_array if name in self._json else array_of)(name, values) for name, values in columns.items()]
        return pa.RecordBatch.from_arrays(arrays, names=list(columns))

    def _hold(self, batch: pa.RecordBatch) -> None:
        self._spool.add(batch)
        self._progress(self._spool.rows)
        if self._early:
            self._early.catch_up()
        elif self._may_overlap and self._spool.is_large:
            self._early = EarlyWrite(self._session, self._spool)


def _columns(rows: list[dict[Any, Any]]) -> dict[Any, list[Any]]:
    if set(map(len, rows)) == {len(rows[0])}:
        with contextlib.suppress(KeyError):
            return {name: list(map(operator.itemgetter(name), rows)) for name in rows[0]}
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))}


def _snapshot(value: Any) -> Any:
    value = plain_scalar(value)
    if isinstance(value, list | tuple | set) or fields_of(value) is not None:
        # If it has no JSON form, the batch reports that, with the column's name.
        with contextlib.suppress(ValueError):
            return jsonable(value)
    return value


def _size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    with contextlib.suppress(RecursionError, ValueError):
        return 4 * len(str(value)) if isinstance(value, dict | list) else 20
    return 0


def _arrow_reader(rows: Any) -> pa.RecordBatchReader:
    if isinstance(rows, pa.RecordBatch):
        return pa.RecordBatchReader.from_batches(rows.schema, [rows])
    try:
        return rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows)
    except pa.ArrowInvalid:
        raise _not_rows(rows) from None


def _pandas_batches(frame: Any) -> Iterable[pa.RecordBatch]:
    """Convert a frame column by column, since pyarrow's guess for `object` truncates and drops values."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(
            [name for name in frame.index.names if name is not None and name not in frame.columns]
        )
    names = list(frame.columns)
    check_names(names)
    for start in range(0, max(len(frame), 1), _BATCH_ROWS):
        arrays = []
        for name in names:
            series = frame[name].iloc[start : start + _BATCH_ROWS]
            if series.dtype == object:
                missing = series.isna().tolist()
                arrays.append(array_of(name, [None if gap else v for v, gap in zip(series, missing, strict=True)]))
            else:
                array = pa.array(series, from_pandas=True)
                arrays.append(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)
        yield normalize_batch(pa.RecordBatch.from_arrays(arrays, names=names))


def _not_rows(value: Any) -> PuppiError:
    return PuppiError(
        f"ctx.emit was given a {type(value).__name__}, which is not a row. "
        "Emit dicts or schema objects, a query result, or an Arrow stream such as a data frame."
    )
