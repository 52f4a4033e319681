"""Writes a large delta once, straight to its dataset, where none of its rows can be a stored one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import attrs
import pyarrow as pa

from puppi.data.arrow import normalized
from puppi.data.columns import COMMIT, REPLACES, Column, arrow_schema
from puppi.data.tables import Dataset, Table
from puppi.runtime.ingest.cursors import Cursor
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.runtime.write.keys import faulty_key
from puppi.spi.storage import RemoteQuery
from puppi.sql.relations import commit_item

# The types whose greatest value SQL finds just as `Cursor` would.
PLAIN_ORDERS = ("integer", "decimal", "date", "timestamp", "timestamptz")


@attrs.frozen
class DirectWrite:
    """One such write, of rows with `columns`. With a `key` it is the table's first, so that it replaces no row."""

    session: Session
    columns: tuple[Column, ...]
    key: tuple[str, ...]

    @property
    def stored(self) -> tuple[Column, ...]:
        return (*self.columns, *[REPLACES] * bool(self.key), COMMIT)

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


def can_be_first(columns: Sequence[Column], key: Sequence[str]) -> bool:
    """Say whether rows with these columns can have this key, so that writing them is worth a try."""
    return set(key) <= {column.name for column in columns if column.type != "null"}
