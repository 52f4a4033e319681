"""Turns what a producer gives to `ctx.emit`, in any form, into Arrow batches."""

from __future__ import annotations

import contextlib
import itertools
import logging
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.arrow import batch_rows, empty_batch, with_plain_numbers
from puppi.data.batches import BATCH_BYTES, slices
from puppi.data.columns import TYPES, Column, check_names
from puppi.data.declared import declared_column
from puppi.data.json_text import fields_of
from puppi.data.tables import Table, table_of
from puppi.data.values import PLAIN_TYPES
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.modes.base import DeltaPlan
from puppi.protocol.assignments import Purpose
from puppi.runtime.ingest.early_write import EarlyWrite
from puppi.runtime.ingest.python_values import PythonValues, size_of
from puppi.runtime.ingest.results import Result, Rows
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.ingest.streams import batches_of, is_stream
from puppi.runtime.session import Session
from puppi.spi.queries import fit_query, read_rows
from puppi.spi.storage import RemoteQuery
from puppi.sql.relations import select_list

PAYLOAD = "payload"
_BATCH_ROWS = 20_000
# What a cell takes beside its text or bytes.
_CELL_BYTES = 20
_PAGE_ROWS, _PAGE_SAMPLE = 500, 50
CopyFrom = Callable[[RemoteQuery, Callable[[int], None]], tuple[Table, int] | None]

_log = logging.getLogger("puppi")


class Emitter:
    """The collector of an attempt's rows. All are spooled, unless the SQL engine may `capture` a lone query.

    `staged` says that the writer will copy the rows again, so that their first dataset is temporary. `copy_from` is
    the writer's way to store a connector's lone query.
    """

    def __init__(
        self, session: Session, progress: Callable[[int], None], copy_from: CopyFrom, *, staged: bool, may_capture: bool
    ) -> None:
        asset = session.asset
        self._session, self._progress, self._staged = session, progress, staged
        self._copy_from = copy_from
        self._declared = asset.schema.columns if asset.schema else ()
        self._raw = asset.role is Role.RAW
        self._beside = [name for name in (asset.cursor, *asset.primary_key, asset.partitioning.column) if name]
        self._may_capture = may_capture and not self._raw
        self._rows: list[dict[Any, Any]] = []
        self._characters = 0
        # How many rows came from streams that then failed.
        self._torn = 0
        self._captured: tuple[Table, int] | None = None
        self._policy, plan = session.policy, session.task.plan
        stored = plan.previous.table if isinstance(plan, DeltaPlan) and plan.extends and plan.previous else None
        # Earlier deltas have settled these, so lists and long numbers go on as JSON.
        self._stay_json = {column.name for column in stored.columns if column.type == "json"} if stored else set()
        self._spool = self._new_spool()
        json = {field.name for field in self._declared if field.kind == "json"} | ({PAYLOAD} if self._raw else set())
        self._values = PythonValues(
            self._policy, self._declared, always_json=json, stay_json=self._stay_json, whole=not staged
        )
        self._may_overlap = not staged and session.task.purpose is Purpose.BUILD
        self._early: EarlyWrite | None = None
        if self._raw and PAYLOAD in self._beside:
            raise PuppiError(f"A raw source keeps its records in {PAYLOAD!r}, so that cannot be its cursor or key.")

    def emit(self, rows: Any) -> None:
        if type(rows) is dict:
            self._add(rows)
        elif isinstance(rows, Result):
            with self._session.lock:
                if not self._capture(rows):
                    self._add_batches(rows.spool().originals())
        elif isinstance(rows, Rows) and rows._hand_over(self._take):
            return
        elif is_stream(rows):
            self._add_stream(rows)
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

    @property
    def count(self) -> int:
        """How many rows have been emitted so far."""
        return self._spool.rows + len(self._rows) + (self._captured[1] if self._captured else 0)

    def clear(self) -> None:
        """Forget the rows so far, and their columns. What comes next is a whole table, which settles its own types."""
        self._stay_json.clear()
        self._torn = 0
        self._rows, self._characters, self._captured, self._spool = [], 0, None, self._new_spool()

    def restore(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._spool.add(batch)

    def captured(self) -> tuple[Table, int] | None:
        """Return the stored table and its row count, if all that was emitted is one query that was captured."""
        return None if self._rows else self._captured

    def written(self) -> tuple[Table, int] | None:
        """Return the stored table and its row count, if the spool was written as it grew. Emit nothing after."""
        return self._early.finish() if self._early else None

    def note_losses(self) -> None:
        """Tell of half-read streams, and of columns that no type could hold. Call it once all rows are stored."""
        if self._torn:
            _log.warning(
                "A ctx.emit failed part of the way, and the producer went on. The %s rows that it had added are kept. "
                "For all or nothing, emit the result's `.arrow()`.",
                f"{self._torn:,}",
            )
        self._values.note_losses(self._spool)
        self._session.warn_of_long_numbers(self._spool.columns)

    def close(self) -> None:
        if self._early:
            self._early.abandon()

    def _new_spool(self) -> Spool:
        session = self._session
        return Spool(session.scratch, self._declared, supports=session.supports, stay_json=self._stay_json)

    @property
    def _is_empty(self) -> bool:
        return not (self._rows or self._captured or len(self._spool))

    def _must_change_type(self, column: Column) -> bool:
        return column.type not in TYPES and (column.name in self._stay_json or not self._session.supports(column))

    def _is_as_declared(self, columns: Iterable[Column]) -> bool:
        found = {column.name: column for column in columns}
        return all(f.name in found and found[f.name] == declared_column(f, found[f.name]) for f in self._declared)

    def _declared_first(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        found = {column.name: column for column in columns}
        return (*[found.pop(field.name) for field in self._declared], *found.values())

    def _take(self, query: RemoteQuery) -> bool:
        """Have the storage copy a connector's query, if that is all so far and its columns need no change."""
        with self._session.lock:
            fits = self._is_as_declared(query.columns) and not any(map(self._must_change_type, query.columns))
            if self._raw or not (fits and self._is_empty):
                return False
            check_names([column.name for column in query.columns])
            if (columns := self._declared_first(query.columns)) != query.columns:
                listed = self._session.dialect.quote_all(column.name for column in columns)
                query = attrs.evolve(query, sql=f"select {listed} from ({query.sql}) t", columns=columns)
            self._captured = self._copy_from(query, self._progress)
            return self._captured is not None

    def _capture(self, result: Result) -> bool:
        if not (self._may_capture and self._is_empty) or result.ran:
            return False
        self._may_capture = False
        dataset = self._session.dataset(temporary=self._staged)
        if (stored := self._session.storage.capture(dataset, result.sql, result.params)) is None:
            return False
        result.mark_read()
        check_names([column.name for column in stored[0]])
        self._captured = table_of(dataset, stored[0]), stored[1]
        if any(map(self._must_change_type, stored[0])):
            self._flush()
        elif self._declared:
            self._apply_schema()
        self._progress(stored[1])
        return True

    def _apply_schema(self) -> None:
        """Give captured rows their declared types and order: in the SQL engine if that is sure, else by spooling."""
        assert self._captured
        session, (table, count), kinds = self._session, self._captured, {f.name: f.kind for f in self._declared}
        columns, sql = table.columns, session.storage.select(table)
        if numbers := [c for c in columns if c.type == "numeric" and kinds.get(c.name) in ("integer", "decimal")]:
            plain = dict(
                zip(numbers, fit_query(session.storage, sql, numbers, lambda c: c.type in TYPES)[1], strict=True)
            )
            plain |= {old: Column(old.name, kinds[old.name]) for old, new in plain.items() if new.type == "integer"}
            columns = tuple(plain[c] if c in plain and plain[c].type == kinds[c.name] else c for c in columns)
        if not self._is_as_declared(columns):
            self._flush()
            return
        if columns != table.columns:
            sql = f"select {select_list(session.dialect, table.columns, columns)} from ({sql}) t"
            table = session.copy(session.dataset(temporary=self._staged), sql, columns)[0]
        self._captured = Table(self._declared_first(columns), table.parts), count

    def _add(self, row: Any) -> None:
        fields = row if type(row) is dict else fields_of(row)
        if self._raw:
            fields = {**{name: _field(fields or {}, name) for name in self._beside}, PAYLOAD: row}
        elif fields is None:
            if not hasattr(row, "__arrow_c_stream__") and not isinstance(row, pa.RecordBatch):
                raise _not_rows(row)
            return self.emit(row)
        # A copy, since producers reuse and change the objects that they emit.
        copy = dict(fields)
        if PLAIN_TYPES.issuperset(map(type, copy.values())):
            size = sum(map(operator.length_hint, copy.values()))
        else:
            copy = {
                name: value if type(value) in PLAIN_TYPES else self._values.copy(value) for name, value in copy.items()
            }
            size = sum(map(size_of, copy.values()))
        with self._session.lock:
            self._rows.append(copy)
            self._characters += size + _CELL_BYTES * len(copy)
            if len(self._rows) > _BATCH_ROWS or self._characters > BATCH_BYTES:
                self._flush()
        return None

    def _add_page(self, rows: list[dict[Any, Any]]) -> None:
        """Convert a list of dicts at once, so that its rows need no copies."""
        sample = rows[:: len(rows) // _PAGE_SAMPLE]
        size = sum(_CELL_BYTES + size_of(value) for row in sample for value in row.values()) // len(sample)
        length = max(min(BATCH_BYTES // (size + 1), _BATCH_ROWS), 1)
        batches = (self._batch_of(rows[start : start + length]) for start in range(0, len(rows), length))
        self._add_batches(piece for batch in batches for piece in slices(batch, _BATCH_ROWS))

    def _add_stream(self, rows: Any) -> None:
        before = self.count
        try:
            with batches_of(rows, self._policy, self._values.array) as batches:
                if batches is None:
                    raise _not_rows(rows)
                self._add_batches(batches)
        except Exception:
            self._torn += self.count - before
            raise

    def _add_batches(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            if self._raw:
                self.emit(batch_rows(with_plain_numbers(batch)))
                continue
            with self._session.lock:
                self._flush()
                self._hold(batch)

    def _flush(self) -> None:
        if self._captured:
            (table, count), self._captured = self._captured, None
            storage = self._session.storage
            stored = read_rows(storage, storage.select(table), table.columns)
            self.restore(stored if count else [empty_batch(stored.schema)])
        if not (rows := self._rows):
            return
        self._rows, self._characters = [], 0
        self._hold(self._batch_of(rows))

    def _batch_of(self, rows: list[dict[Any, Any]]) -> pa.RecordBatch:
        columns = _columns(rows)
        check_names(list(columns))
        if not columns:
            raise PuppiError("The emitted rows have no columns. Emit dicts that have at least one key.")
        arrays = [self._values.array(name, values) for name, values in columns.items()]
        return pa.RecordBatch.from_arrays(arrays, names=list(columns))

    def _hold(self, batch: pa.RecordBatch) -> None:
        self._spool.add(batch)
        self._progress(self._spool.rows)
        if self._early:
            self._early.catch_up()
        elif self._may_overlap and self._spool.is_large:
            self._early = EarlyWrite(self._session, self._spool)


def _field(fields: Mapping[Any, Any], name: str) -> Any:
    """Return the field of a raw record that has this name, or else the one at this dotted path."""
    if name in fields or "." not in name:
        return fields.get(name)
    step, _, rest = name.partition(".")
    if isinstance(inside := fields.get(step), list):
        inside = {str(n): inside[n] for n in range(-len(inside), len(inside))}
    return _field(fields_of(inside) or {}, rest)


def _columns(rows: list[dict[Any, Any]]) -> dict[Any, list[Any]]:
    if set(map(len, rows)) == {len(rows[0])}:
        with contextlib.suppress(KeyError):
            return {name: list(map(operator.itemgetter(name), rows)) for name in rows[0]}
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))}


def _not_rows(value: Any) -> PuppiError:
    return PuppiError(
        f"ctx.emit was given a {type(value).__name__}, which is not a row. "
        "Emit dicts or schema objects, a query result, or an Arrow stream such as a data frame."
    )
