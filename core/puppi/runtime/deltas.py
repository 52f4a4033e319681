"""Adds a delta to an append source or an incremental model. Its cost follows the delta's size, not the table's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.contracts.attempts import Version, Watermark
from puppi.contracts.columns import COMMIT, ORDER, PLACEHOLDER, POSITION, REPLACES, Column, arrow_schema, widen
from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.reading import digest
from puppi.contracts.relations import parts_sql, table_sql
from puppi.contracts.sql import quote_all
from puppi.contracts.tables import Dataset, History, Table, add_commits
from puppi.contracts.targets import check_widening, widen_columns
from puppi.runtime.checkpoints import positions
from puppi.runtime.cursors import Cursor
from puppi.runtime.discarding import without
from puppi.runtime.drafts import Draft, check_key, stored_rows, unchanged
from puppi.runtime.emitter import Emitter
from puppi.runtime.novelty import Novelty
from puppi.runtime.session import Session

# Below this many replaced rows, reading past them costs less than rewriting the table.
_MIN_SUPERSEDED = 1000


class Delta:
    def __init__(self, session: Session, discarded: Sequence[Any] = ()) -> None:
        self._session, self._assignment = session, session.assignment
        self._asset = asset = session.assignment.asset
        previous = self._assignment.previous
        empty = Table((), key=asset.primary_key, history=History(self._assignment.data_name))
        self._before = (
            previous
            if previous and self._assignment.extends
            else Version(table=empty, storage=asset.storage, row_count=0)
        )
        if discarded and self._before.row_count:
            self._before = without(session, self._before, discarded)
        assert self._before.table
        self._base = self._before.table
        self._cursor: Cursor | None = None
        self._fault: PuppiError | None = None
        self._remedy = f"Convert it in the producer, or start again with `puppi run {asset.key} --full-refresh`."

    def draft(self, emitter: Emitter) -> Draft:
        staged, count = self._stage(emitter)
        if not count:
            return self._nothing_added(staged.columns)
        columns = self._widened(staged)
        if self._fault:
            self._cursor = None
            rows = f"select *, false as {REPLACES.name} from {self._session.relation(staged)} s"
            return self._add(staged, staged.columns, columns, rows)
        if key := self._asset.primary_key:
            self._expect_columns(key, staged.columns, "primary_key")
            if not self._cursor:
                try:
                    check_key(self._session.storage, self._session.relation(staged), key, staged.columns, "primary_key")
                except PuppiError as fault:
                    self._fault = fault
        novelty = Novelty(self._session, self._base, staged, columns, self._cursor)
        return self._add(staged, columns, columns, novelty.keyed() if key else novelty.unkeyed())

    def _stage(self, emitter: Emitter) -> tuple[Table, int]:
        session = self._session
        if self._asset.mode != "append" or not (spool := emitter.spool()).rows:
            return stored_rows(session, emitter, temporary=True)
        columns = spool.columns
        self._expect_columns([self._asset.cursor or ""], columns, "cursor")
        found = next(column for column in columns if column.name == self._asset.cursor)
        if self._breaks_contract(found) or self._cannot_widen(found):
            self._fault = PuppiError(f"The cursor {found.name!r} holds {found.type}, unlike before. {self._remedy}")
            if not self._breaks_contract(found):
                raise self._fault
            return stored_rows(session, emitter, temporary=True)
        cursor = self._cursor = Cursor(found, spool, self._before.watermark)
        stored = (*columns, POSITION, *([cursor.hidden] if cursor.hidden else []))

        def batches() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in spool.batches(columns):
                arrays = [*batch.columns, positions(start, batch.num_rows), cursor.note(batch, start)]
                start += batch.num_rows
                yield pa.RecordBatch.from_arrays(arrays[: len(stored)], schema=arrow_schema(stored))

        reader = pa.RecordBatchReader.from_batches(arrow_schema(stored), batches())
        return session.write(session.dataset(temporary=True), reader, stored)

    def _expect_columns(self, names: tuple[str, ...] | list[str], columns: tuple[Column, ...], field: str) -> None:
        found = [column.name for column in columns]
        for name in names:
            if name not in found:
                raise PuppiError(f"`{field}` names the column {name!r}, which the rows lack.{suggest(name, found)}")

    def _breaks_contract(self, column: Column) -> bool:
        schema = self._asset.schema
        return any(f.name == column.name and f.kind != column.type for f in (schema.columns if schema else ()))

    def _cannot_widen(self, column: Column) -> bool:
        return any(old.name == column.name and widen(old, column) is None for old in self._base.columns)

    def _widened(self, staged: Table) -> tuple[Column, ...]:
        session, old = self._session, self._base.columns if self._before.row_count else ()
        try:
            columns = widen_columns(old, staged.columns, self._remedy)
            check_widening(session.storage, session.relation(staged), staged.columns, columns, self._remedy)
            if old != columns[: len(old)]:
                check_widening(session.storage, session.relation(self._base), old, columns, self._remedy)
        except PuppiError as fault:
            if not any(map(self._breaks_contract, staged.columns)):
                raise
            # The contract will quarantine these rows. As text, they can be read beside the stored ones.
            self._fault = fault
            merged = {column.name: column for column in old}
            for column in staged.columns:
                if merged.setdefault(column.name, column) != column and column.type != "null":
                    merged[column.name] = Column(column.name, "string")
            return tuple(merged.values())
        return columns

    def _nothing_added(self, observed: tuple[Column, ...]) -> Draft:
        previous = self._assignment.previous
        table = self._base if self._before.row_count else attrs.evolve(self._base, columns=observed or (PLACEHOLDER,))
        version = attrs.evolve(self._before, table=table, watermark=self._carried_watermark())
        if previous and self._assignment.may_be_unchanged and self._equals(previous, version):
            return unchanged(previous)
        declared = {field.name: field.kind for field in self._asset.schema.columns} if self._asset.schema else {}
        columns = tuple(Column(name, kind) for name, kind in declared.items()) or table.columns
        return Draft(version=version, added=Table(table.columns), added_columns=columns, written=0, previous=previous)

    def _add(self, staged: Table, kept: tuple[Column, ...], columns: tuple[Column, ...], sql: str) -> Draft:
        """Store the rows of `sql` with the columns `kept`, in a table that then has `columns`."""
        session, commit, base = self._session, self._assignment.commit, self._base
        hidden = [self._cursor.hidden] if self._cursor and self._cursor.hidden else []
        stored = (*kept, *hidden, *([REPLACES] if base.key else []), COMMIT)
        sql = (
            f"select {quote_all(c.name for c in stored[:-1])}, cast({commit} as bigint) as {COMMIT.name} from ({sql}) d"
        )
        if self._before.row_count:
            # Staged first, so that a delta with nothing new leaves no trace in the shared dataset.
            novel, count = session.copy(session.dataset(temporary=True), sql, stored)
            if not count:
                return self._nothing_added(staged.columns)
            sql = parts_sql(session.storage, novel.parts, stored)
        last = base.parts[-1] if base.parts else None
        shared = last and last.columns == stored and self._assignment.purpose == "build"
        assert base.history
        stream = base.history.stream
        if last and session.holds(last.dataset, commit):
            # The state was restored from a backup. Readers may have seen other rows under these commit numbers.
            shared, stream = False, self._assignment.data_name
        dataset = (
            Dataset(last.dataset, (commit, commit), self._lookups()) if last and shared else self._new_dataset(commit)
        )
        written, count = session.copy(dataset, sql, stored)
        parts = (*base.parts, *written.parts)
        if last and shared:
            parts = (*base.parts[:-1], attrs.evolve(last, commits=add_commits(last.commits or (), ((commit, commit),))))
        history = History(stream, add_commits(base.history.commits, ((commit, commit),)))
        replaced = 0
        if base.key and self._before.row_count:
            replaced = session.one(
                f"select count(*) from ({parts_sql(session.storage, written.parts, [COMMIT], REPLACES.name)}) t"
            )[0]
        version = attrs.evolve(
            self._before,
            table=Table(columns, parts, key=base.key, history=history),
            row_count=self._before.row_count + count - replaced,
            superseded=self._before.superseded + replaced,
            watermark=self._carried_watermark(),
        )
        previous = self._assignment.previous
        if (
            previous
            and self._assignment.may_be_unchanged
            and (not self._assignment.extends or self._before.table != previous.table)
            and self._equals(previous, version)
        ):
            return unchanged(previous)
        added = Table((*kept, *(c for c in columns if c.name not in (k.name for k in kept))), written.parts)
        return Draft(
            version=version,
            added=added,
            added_columns=staged.columns,
            written=count,
            previous=previous,
            fault=self._fault,
        )

    def _carried_watermark(self) -> Watermark | None:
        if self._asset.mode == "incremental":
            return self._assignment.inputs[self._asset.cursor or ""].version.watermark
        return self._cursor.watermark if self._cursor else self._before.watermark

    def _equals(self, previous: Version, version: Version) -> bool:
        assert previous.table and version.table
        if previous.row_count != version.row_count:
            return False
        storage = self._session.storage
        return previous.table == version.table or digest(storage, previous.table) == digest(storage, version.table)

    def _lookups(self) -> tuple[tuple[str, ...], ...]:
        if self._base.key or not self._cursor:
            return (self._base.key,) if self._base.key else ()
        return ((ORDER if self._cursor.hidden else self._cursor.column.name,),)

    def _new_dataset(self, first: int) -> Dataset:
        return self._session.dataset(commits=(first, self._assignment.commit), lookups=self._lookups())

    def resolved(self, version: Version) -> Version:
        """The same table, rewritten without its replaced rows once they outnumber the rest."""
        table = version.table
        assert table and table.history
        if self._assignment.keep_superseded or version.superseded <= max(version.row_count, _MIN_SUPERSEDED):
            return version
        hidden = [column for column in table.parts[-1].columns if column.name == ORDER]
        stored = (*table.columns, *hidden, REPLACES, COMMIT)
        rows = table_sql(self._session.storage, table, [*hidden, COMMIT])
        names = quote_all(column.name for column in stored[:-2])
        sql = f"select {names}, false as {REPLACES.name}, {COMMIT.name} from ({rows}) t order by {COMMIT.name}"
        base = self._session.copy(self._new_dataset(table.history.commits[0][0]), sql, stored)[0]
        return attrs.evolve(version, table=attrs.evolve(table, parts=base.parts), superseded=0)
