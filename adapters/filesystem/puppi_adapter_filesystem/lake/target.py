"""A destination that is a table of an open table format."""

from __future__ import annotations

import logging

from puppi import PuppiError, TransientError
from puppi.plugin import (
    Address,
    Batch,
    Column,
    Connection,
    Drift,
    Environment,
    Owner,
    Receipt,
    Target,
    WriteMode,
    check_owner,
)
from puppi_adapter_filesystem.lake.records import Record
from puppi_adapter_filesystem.lake.table import LakeTable, partition_option

_log = logging.getLogger("puppi.lake")


class LakeTarget(Target):
    """A target that delivers to a `LakeTable`. It keeps the receipts, converts the types, and computes merges."""

    def __init__(self, table: LakeTable, connection: Connection, address: Address, environment: Environment) -> None:
        self._table, self._connection, self._address, self._environment = table, connection, address, environment
        self._exists = self._is_loaded = self._is_undone = False
        self._record: Record | None = None

    def __str__(self) -> str:
        return str(self._table)

    def receipt(self) -> Receipt | None:
        table = self._table
        with table.explaining():
            self._load()
            if (record := self._record) is None or record.content is None or self._is_undone:
                return None
            # Whoever reads appended rows may clear them away, and they must not come again.
            if record.filled and record.content.get("write") != WriteMode.APPEND and not table.has_rows():
                return None
        return Receipt(record.attempt, record.content, record.owner.asset)

    def drift(self) -> Drift:
        from puppi_adapter_filesystem.lake.layout import is_as_delivered

        with self._table.explaining():
            if not self._is_loaded:
                self._load()
            if self._record is None:
                return Drift()
            now, replaced = {field.name: field for field in self._table.schema()}, self._table.replaced_columns()
        columns = self._record.columns
        kept = [name for name in columns if name in now]
        return Drift(
            missing=tuple(name for name in columns if name not in now),
            retyped=tuple(name for name in kept if name in replaced or not is_as_delivered(now[name], columns[name])),
        )

    def holds_rows(self) -> bool:
        with self._table.explaining():
            self._load()
            if self._is_undone:
                _log.warning("%s was taken back to before its last delivery, so its receipt no longer holds.", self)
            return self._exists and self._table.has_rows()

    def supports_type(self, column: Column) -> bool:
        # Spark, among other readers, has no type for these.
        return not column.holds("numeric", "interval", "time", "uuid")

    def supports_deletes(self) -> bool:
        return True

    def keeps_history(self) -> bool:
        return True

    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        from puppi_adapter_filesystem.lake.change import TableWrite

        self._connection.expect_writable()
        if self.receipt() != expected:
            raise TransientError(f"Another delivery reached {self} first, so this one wrote nothing.")
        environment, self._is_loaded = self._environment, False
        owner = Owner(environment.id, environment.name, self._address.asset)
        write = TableWrite(self._table, self._exists, self._record, batch, partition_option(self._address))
        with self._table.explaining():
            if self._is_undone and batch.write == WriteMode.MERGE and not batch.delete_missing:
                self._review_undoing()
            write.commit(Record(owner=owner, attempt=receipt.attempt, content=receipt.content), environment.scratch)

    def close(self) -> None:
        self._table.close()

    def _load(self) -> None:
        """Read the table's newest record. Raise unless this destination may write to it."""
        table = self._table
        self._exists, self._record = table.load(), None
        if self._exists:
            self._record = Record.from_json(found, self) if (found := table.record()) else None
            owner = self._record.owner if self._record else None
            check_owner(self, owner, self._address, self._environment, field=table.field, to_adopt="drop it")
        self._is_undone = bool(self._record and self._record.content is not None and table.is_undone())
        self._is_loaded = True

    def _review_undoing(self) -> None:
        """Say what a merge that deletes nothing cannot put right, in a table that was taken back."""
        found = f"{self} was taken back to before its last delivery"
        if lost := self._table.replaced_columns():
            raise PuppiError(
                f"{found}, and to before column {min(lost)!r} changed its type, so that is now null in its rows. Take "
                f"it forward again, or deliver it all again with `puppi run {self._address.asset} --full-refresh`."
            )
        _log.warning(
            "%s. The upstream is merged again. Rows whose keys it no longer has stay as they were then.", found
        )
