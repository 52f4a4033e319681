"""One Delta table: what it holds, and how to read it."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from puppi import PuppiError
from puppi.plugin import quote, tokenize
from puppi_adapter_deltalake.receipts import FOLDER, read_receipt
from puppi_adapter_deltalake.store import Store
from puppi_adapter_filesystem import LakeChange, LakeTable

if TYPE_CHECKING:
    import pyarrow as pa
    from deltalake import DeltaTable

_FLOAT, _FLOAT_DIGITS = re.compile(r"\d*\.\d+(?:[eE][+-]?\d+)?|\b\d+[eE][+-]?\d+"), 15
_PLAIN_FEATURES = {"timestampNtz", "appendOnly", "invariants"}


class DeltaLakeTable(LakeTable):
    """A Delta table. One that needs the library's own reader and writer is not plain, and counts as one file."""

    field = "path"

    def __init__(self, store: Store, above: Sequence[Store]) -> None:
        """`above` are the folders that hold it, up to the root."""
        self._store, self._above = store, above
        self._found: DeltaTable | None = None
        self._receipt: dict[str, Any] | None = None

    def __str__(self) -> str:
        return str(self._store)

    @property
    def _table(self) -> DeltaTable:
        assert self._found
        return self._found

    def explaining(self) -> AbstractContextManager[None]:
        return self._store.explaining()

    def load(self) -> bool:
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        try:
            self._found = (
                DeltaTable(self._store.url, storage_options=self._store.options) if self._store.may_exist else None
            )
        except TableNotFoundError:
            self._found = None
        return self._found is not None

    def schema(self) -> pa.Schema:
        import pyarrow as pa

        return pa.schema(self._table.schema().to_arrow())

    def partition_by(self) -> tuple[str, ...]:
        return tuple(self._table.metadata().partition_columns)

    def snapshot(self) -> str:
        # A copy of a table has its id, and may have gone on in another way.
        return f"{self._table.metadata().id} {self._table.version()} {self._store.url}"

    def has_rows(self) -> bool:
        return any(count != 0 for count in self._adds()["num_records"].to_pylist())

    def record(self) -> dict[str, Any] | None:
        self._receipt = read_receipt(self._store, self._table)
        return self._receipt and self._receipt["record"]

    def is_undone(self) -> bool:
        assert self._receipt
        delivered = self._receipt["version"]
        since = self._table.history(count) if (count := self._table.version() - delivered) > 0 else []
        reached = self._table.version()
        for each in since:
            if each.get("operation") == "RESTORE" and each["version"] <= reached:
                # One that went by a time does not say which version it chose.
                reached = int((each.get("operationParameters") or {}).get("version") or -1)
        return bool(reached < delivered)

    def scan(self, names: Sequence[str], where: str | None, least: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
        import pyarrow as pa

        unquoted = "".join(token.text for token in tokenize(where or "") if token.text[0] not in "'\"")
        for number in _FLOAT.findall(unquoted):
            if len(number.lower().partition("e")[0].replace(".", "").strip("0")) > _FLOAT_DIGITS:
                raise PuppiError(
                    f"`where` has {number}, which would be rounded. Write cast('{number}' as decimal(38, N))."
                )
        tests = [f"(\n{where}\n)"] if where else []
        for name, value in least.items():
            if (start := _start(value)) and not pa.types.is_decimal(self.schema().field(name).type):
                tests.append(f"({quote(name)} >= {start} or {quote(name)} is null)")
        # It gives string views, which pyarrow cannot filter.
        schema = pa.schema(list(map(self.schema().field, names)))
        for batch in pa.RecordBatchReader.from_stream(self._table.scan(list(names), " and ".join(tests) or None)):
            yield batch.cast(schema)

    def files(self, bounds: Mapping[str, tuple[int, int]]) -> Sequence[Any]:
        if not self._is_plain():
            return [" and ".join(f"{quote(name)} between {low} and {high}" for name, (low, high) in bounds.items())]

        def may_match(add: dict[str, Any], name: str) -> bool:
            low, high = ((add.get(end) or {}).get(name) for end in ("min", "max"))
            return low is None or high is None or (low <= bounds[name][1] and high >= bounds[name][0])

        return [add for add in _described(self._adds(), list(bounds)) if all(may_match(add, name) for name in bounds)]

    def read(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if isinstance(file, str):
            yield from self.scan(names, file, {})
            return
        schema, partition = self.schema(), file.get("partition") or {}
        with self._store.files.open_input_file(unquote(file["path"])) as opened:
            # Spark writes timestamps in a form that would be read as nanoseconds, which end in the year 2262.
            parquet = pq.ParquetFile(opened, pre_buffer=False, coerce_int96_timestamp_unit="us")
            in_file = set(parquet.schema_arrow.names) - partition.keys()
            held = [name for name in names if name in in_file]
            constants = {n: pa.scalar(partition.get(n), schema.field(n).type) for n in names if n not in in_file}
            # By name, `a.b` would mean a field of `a`.
            dotted = any("." in name for name in held)
            for batch in parquet.iter_batches(20_000, columns=None if dotted or not held else held):
                yield pa.record_batch(
                    {n: batch[n] if n in in_file else pa.repeat(constants[n], len(batch)) for n in names}
                )

    def commit(self, change: LakeChange) -> None:
        from puppi_adapter_deltalake.commits import commit, expect_removable

        for folder in self._above if self._found is None else ():
            if {"_delta_log", FOLDER}.intersection(folder.names("")):
                raise PuppiError(
                    f"{self} is inside the table {folder}, whose vacuum would delete it. Use another `path`."
                )
        is_plain = self._found is None or self._is_plain()
        if self._found and (change.replaces or (change.removed and not is_plain)):
            expect_removable(self._store, self._adds()["path"].to_pylist())
        else:
            expect_removable(self._store, (file["path"] for file in change.removed))
        commit(self._store, self._found, change, is_plain=is_plain)

    @staticmethod
    def partition_column(entry: str) -> str:
        if not re.fullmatch(r"\w[\w -]*", entry):
            raise PuppiError(
                f"`partition_by` has {entry!r}. Delta Lake partitions by whole columns, whose names become folders. "
                "Use a column whose name has only letters, digits, spaces, '_' and '-', which a model can derive."
            )
        return entry

    def _adds(self) -> pa.Table:
        import pyarrow as pa

        return pa.table(self._table.get_add_actions())

    def _is_plain(self) -> bool:
        protocol = self._table.protocol()
        basic = protocol.min_writer_version <= 2 or (
            protocol.min_writer_version == 7 and _PLAIN_FEATURES.issuperset(protocol.writer_features or ())
        )
        return basic and "delta.invariants" not in self._table.schema().to_json()


def _described(adds: pa.Table, names: Sequence[str]) -> list[dict[str, Any]]:
    """List each file's path, size and partition, with the statistics of these columns alone."""
    import pyarrow.compute as pc

    files: list[dict[str, Any]] = adds.select(
        [name for name in ("path", "size_bytes", "partition") if name in adds.column_names]
    ).to_pylist()
    for end in {"min", "max"}.intersection(adds.column_names):
        for name in names:
            if (index := adds[end].type.get_field_index(name)) >= 0:
                for file, value in zip(files, pc.struct_field(adds[end], [index]).to_pylist(), strict=True):
                    file.setdefault(end, {})[name] = value
    return files


def _start(value: Any) -> str | None:
    """Spell a cursor value by which files can be skipped. Statistics cut a timestamp to milliseconds."""
    if isinstance(value, dt.datetime):
        return f"'{value.isoformat(timespec='milliseconds')}'"
    return f"'{value}'" if isinstance(value, dt.date) else str(value) if type(value) is int else None
