"""One Iceberg table: what it holds, and how to read it.

The record of a delivery is in the table's properties, which are set in the same commit as the snapshot and outlast it.
"""

from __future__ import annotations

import datetime as dt
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from puppi import PuppiError
from puppi_adapter_filesystem import LakeChange, LakeTable
from puppi_adapter_iceberg.catalogs import LazyCatalog
from puppi_adapter_iceberg.partitions import parse_entry, spell_entry

if TYPE_CHECKING:
    import pyarrow as pa
    from pyiceberg.table import Table

PROPERTY = "puppi.receipt"
_INTEGERS = ("int", "long")


def identifier_of(name: str) -> tuple[str, ...]:
    parts = tuple(name.split("."))
    if len(parts) < 2 or not all(re.fullmatch(r"\w([\w -]*\w)?", part) for part in parts):
        raise PuppiError(f"`table` is {name!r}. Write namespace.name, each of letters, digits, '_', '-' and spaces.")
    return parts


class IcebergTable(LakeTable):
    """A table of a catalog, on its main branch."""

    field = "table"

    def __init__(self, catalog: LazyCatalog, name: str) -> None:
        self._catalog, self._identifier = catalog, identifier_of(name)
        self._found: Table | None = None

    def __str__(self) -> str:
        return ".".join(self._identifier)

    @property
    def _table(self) -> Table:
        assert self._found
        return self._found

    @property
    def _receipt(self) -> dict[str, Any]:
        """The last `record`, with the `snapshot` that it came in, its `order`, and the `ids` that the columns had."""
        return dict(json.loads(self._table.properties.get(PROPERTY, "{}")))

    def explaining(self) -> AbstractContextManager[None]:
        return self._catalog.explaining(self)

    def load(self) -> bool:
        self._found = self._catalog.find(self._identifier)
        return self._found is not None

    def schema(self) -> pa.Schema:
        from pyiceberg.io.pyarrow import schema_to_pyarrow

        return schema_to_pyarrow(self._table.schema(), include_field_ids=False)

    def partition_by(self) -> tuple[str, ...]:
        name_of = self._table.schema().find_column_name
        fields = (field for field in self._table.spec().fields if str(field.transform) != "void")
        return tuple(spell_entry(name_of(field.source_id) or "", str(field.transform)) for field in fields)

    def snapshot(self) -> str:
        metadata = self._table.metadata
        return f"{metadata.table_uuid} {metadata.current_snapshot_id} {metadata.current_schema_id}"

    def has_rows(self) -> bool:
        from pyiceberg.manifest import ManifestContent

        manifests = snapshot.manifests(self._table.io) if (snapshot := self._table.current_snapshot()) else []
        data = (each for each in manifests if each.content == ManifestContent.DATA)
        return any(each.has_added_files() or each.has_existing_files() for each in data)

    def record(self) -> dict[str, Any] | None:
        return self._receipt.get("record")

    def is_undone(self) -> bool:
        from pyiceberg.table.snapshots import ancestors_of

        receipt, line = self._receipt, list(ancestors_of(self._table.current_snapshot(), self._table.metadata))
        if "snapshot" not in receipt or any(each.snapshot_id == receipt["snapshot"] for each in line):
            return False
        # If all that is left of the line came later, the delivery's snapshot may only have expired.
        return not line or [line[-1].sequence_number, line[-1].timestamp_ms] < receipt["order"]

    def replaced_columns(self) -> Collection[str]:
        table, ids = self._table, self._receipt["ids"]
        # A rollback keeps the schema, and brings back files whose columns may have other ids.
        if (snapshot := table.current_snapshot()) and snapshot.schema_id in table.schemas() and self.is_undone():
            ids |= {each.name: each.field_id for each in table.schemas()[snapshot.schema_id].fields}
        return [each.name for each in table.schema().fields if ids.get(each.name, each.field_id) != each.field_id]

    def scan(self, names: Sequence[str], where: str | None, least: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
        from pyiceberg.expressions import AlwaysTrue, And, GreaterThanOrEqual, IsNull, Or, parser

        test: Any = parser.parse(where) if where else AlwaysTrue()
        _expect_exact(test, self._table.schema())
        kept: Any = test
        for name, value in least.items():
            if self._can_skip_by(name, value):
                kept = And(kept, Or(_compare(GreaterThanOrEqual, name, value), _compare(IsNull, name)))
        for task in self._table.scan(kept).plan_files():
            yield from self._batches(task, names, test)

    def files(self, bounds: Mapping[str, tuple[int, int]]) -> Sequence[Any]:
        from pyiceberg.expressions import GreaterThanOrEqual, LessThanOrEqual

        scan = self._table.scan()
        for name, (low, high) in bounds.items():
            scan = scan.filter(_compare(GreaterThanOrEqual, name, low)).filter(_compare(LessThanOrEqual, name, high))
        return list(scan.plan_files())

    def read(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        from pyiceberg.expressions import AlwaysTrue

        return self._batches(file, names, AlwaysTrue())

    def commit(self, change: LakeChange) -> None:
        from puppi_adapter_iceberg.commits import commit, create

        table = self._found or create(self._catalog.open(), self._identifier, change, PROPERTY)
        commit(table, change, PROPERTY, repartitions=not self._found or change.partition_by != self.partition_by())

    @staticmethod
    def partition_column(entry: str) -> str:
        return parse_entry(entry)[0]

    def close(self) -> None:
        self._catalog.close()

    def _can_skip_by(self, name: str, value: Any) -> bool:
        return isinstance(value, dt.date) or (
            type(value) is int and str(self._table.schema().find_type(name)) in _INTEGERS
        )

    def _batches(self, task: Any, names: Sequence[str], test: Any) -> Iterator[pa.RecordBatch]:
        from pyiceberg.io.pyarrow import ArrowScan, _read_all_delete_files
        from pyiceberg.schema import Schema

        table = self._table
        fields = {field.name: field for field in table.schema().fields}
        scan = ArrowScan(table.metadata, table.io, Schema(*(fields[name] for name in names)), test)
        # Its public methods read every file whole, and all at once.
        return scan._record_batches_from_scan_tasks_and_deletes([task], _read_all_delete_files(table.io, [task]))


def _expect_exact(test: Any, schema: Any) -> None:
    """Refuse a filter that compares integers with a fraction, which PyIceberg would round."""
    for part in filter(None, (getattr(test, name, None) for name in ("left", "right", "child"))):
        _expect_exact(part, schema)
    for literal in getattr(test, "literals", None) or ([test.literal] if hasattr(test, "literal") else ()):
        # A number may also come in quotes.
        is_whole = re.fullmatch(r"\s*[+-]?\d+(\.0*)?\s*", str(literal.value))
        if not is_whole and str(schema.find_type(test.term.name)) in _INTEGERS:
            raise PuppiError(
                f"`where` compares the integers of {test.term.name!r} with {literal.value}. Use a whole number."
            )


def _compare(test: Any, *terms: Any) -> Any:
    """Make a filter. PyIceberg's type hints do not allow for the arguments that its filters take."""
    return test(*terms)
