"""Writes a large delta once, straight to its dataset, where none of its rows can be a stored one."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator

import attrs
import pyarrow as pa

from puppi.data.arrow import normalized
from puppi.data.columns import COMMIT, REPLACES, Column, arrow_schema
from puppi.data.tables import Dataset, Table
from puppi.runtime.ingest.cursors import Cursor, cannot_widen
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.runtime.write.keys import faulty_key
from puppi.runtime.write.new_rows import NewRows
from puppi.spi.storage import RemoteQuery
from puppi.sql.relations import commit_item

# The types whose greatest value SQL finds just as `Cursor` would.
_PLAIN_ORDERS = ("integer", "decimal", "date", "timestamp", "timestamptz")


@attrs.frozen
class DirectWrite:
    """One such write to `base`, of rows with `columns`. With a `key` it is the first, so that it replaces no row."""

    session: Session
    base: Table
    columns: tuple[Column, ...]
    key: tuple[str, ...]

    @property
    def stored(self) -> tuple[Column, ...]:
        return (*self.columns, *[REPLACES] * bool(self.key), COMMIT)

    @property
    def cursor_column(self) -> Column | None:
        return next((column for column in self.columns if column.name == self.session.asset.cursor), None)

    def suits_query(self) -> bool:
        """Say whether a connector's query is worth a try: it is a first load, whose watermark SQL can find."""
        found = self.cursor_column
        return not self.base.parts and self._has_key_and_cursor() and (not found or found.type in _PLAIN_ORDERS)

    def suits_spool(self, spool: Spool) -> bool:
        """Say whether a spool is worth a try: it is large, and a first load or one that its cursor may prove new."""
        if self.base.parts and (self.key or not self.cursor_column or self.columns != self.base.columns):
            return False
        return bool(spool.is_large and spool.rows) and self._has_key_and_cursor()

    def _has_key_and_cursor(self) -> bool:
        """Say whether the columns include the key and the cursor, if any, in types that the table can take."""
        found = self.cursor_column
        if self.session.asset.cursor and (not found or cannot_widen(self.base.columns, found)):
            return False
        return set(self.key) <= {column.name for column in self.columns if column.type != "null"}

    def are_all_new(self, spool: Spool, cursor: Cursor) -> bool:
        """Raise the watermark to cover the spool, and say whether no stored row has one of its cursor values."""
        session, found = self.session, cursor.column

        def values() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in spool.batches([found]):
                cursor.note(batch, start)
                start += batch.num_rows
                yield pa.record_batch([batch[0].unique()], batch.schema) if found.type == "string" else batch

        if not self.base.parts:
            collections.deque(values(), 0)
            return True
        reader = pa.RecordBatchReader.from_batches(arrow_schema([found]), values())
        seen = session.write(session.dataset(temporary=True), reader, [found])[0]
        return not NewRows(session, self.base, seen, [found], cursor).overlaps()

    def from_spool(self, dataset: Dataset, spool: Spool) -> tuple[Table, int]:
        schema = arrow_schema(self.stored)
        stamps = [*[pa.scalar(False)] * bool(self.key), pa.scalar(self.session.task.allocation.commit, pa.int64())]

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in spool.batches(self.columns):
                yield pa.record_batch([*batch.columns, *(pa.repeat(each, len(batch)) for each in stamps)], schema)

        return self.session.write(dataset, pa.RecordBatchReader.from_batches(schema, batches()), self.stored)

    def from_query(
        self, dataset: Dataset, query: RemoteQuery, progress: Callable[[int], None]
    ) -> tuple[Table, int] | None:
        dialect = self.session.dialect
        flag = f"false as {dialect.quote(REPLACES.name)}, " * bool(self.key)
        sql = f"select t.*, {flag}{commit_item(dialect, self.session.task.allocation.commit)} from ({query.sql}) t"
        return self.session.copy_from(dataset, attrs.evolve(query, sql=sql, columns=self.stored), progress)

    def has_sound_key(self, written: Table) -> bool:
        """Say whether no key is null or repeated. If one is, the rows must be staged, to pick or to refuse."""
        return not (self.key and faulty_key(self.session.storage, self._rows(written), self.key))

    def note_greatest(self, cursor: Cursor, written: Table) -> bool:
        """Raise the watermark to cover the rows. Return False if one has no cursor value."""
        name = self.session.dialect.quote(cursor.column.name)
        greatest = f"case when count({name}) = count(*) then max({name}) end"
        sql = f"select {self.session.dialect.cast(greatest, cursor.column)} as {name} from {self._rows(written)} t"
        (found,) = filter(len, normalized(self.session.storage.query(sql)))
        if found[0].null_count:
            return False
        cursor.note(found, 0)
        return True

    def _rows(self, written: Table) -> str:
        # The dataset is new, and with no condition an index of the key can answer alone.
        return self.session.storage.scan(written.parts[0])
