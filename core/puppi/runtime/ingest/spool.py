"""Holds batches of any shape, on disk past a small size, and works out the columns that fit them all."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import attrs
import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.arrow import conform_batch, convert
from puppi.data.columns import Column, Field, arrow_schema, check_names, columns_of
from puppi.data.widen import common_type, holds_exactly
from puppi.errors import PuppiError

_MEMORY_BYTES = 4_000_000


@attrs.define
class _Seen:
    """What one column has held so far."""

    kinds: set[str] = attrs.field(factory=set)
    scale: int = 0
    largest: int = 0
    fits_declared: bool = True

    def note(self, array: Any, column: Column, declared: Field | None) -> None:
        if array.null_count == len(array) and (self.kinds or declared):
            return
        if column.type != "null":
            self.kinds.add(column.type)
        self.scale = max(self.scale, column.scale)
        if column.type in ("integer", "decimal") and array.null_count < len(array):
            self.largest = max(self.largest, *(abs(int(bound)) for bound in pc.min_max(array).as_py().values()))
        if declared and self.fits_declared and declared.kind not in (column.type, "json"):
            self.fits_declared = convert(array, attrs.evolve(column, type=declared.kind)) is not None

    def column(self, name: str, declared: Field | None) -> Column:
        """Choose the declared type if all values fit it, else the narrowest that holds them, else json."""
        if declared and self.fits_declared:
            column = self._of_type(name, declared.kind)
            if declared.kind != "decimal" or holds_exactly(column, self.largest):
                return column
        column = self._of_type(name, common_type(self.kinds) or "json")
        return column if holds_exactly(column, self.largest) else Column(name, "json")

    def _of_type(self, name: str, kind: str) -> Column:
        return Column(name, kind, self.scale if kind == "decimal" else 0)


class Spool:
    """A buffer of batches.

    A declared type applies only if every value converts exactly. Otherwise the contract sees what was observed.
    """

    def __init__(self, folder: str | None, declared: Sequence[Field] = (), *, allow_hidden: bool = False) -> None:
        self.rows = 0
        self._folder, self._allow_hidden = folder, allow_hidden
        self._declared: Mapping[str, Field] = {field.name: field for field in declared}
        self._seen: dict[str, _Seen] = {}
        self._entries: list[pa.RecordBatch | tuple[pa.Schema, int, int]] = []
        self._schema: pa.Schema | None = None
        self._held = 0
        self._file: IO[bytes] | None = None
        self._seeking = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_large(self) -> bool:
        return self._file is not None

    def add(self, batch: pa.RecordBatch) -> None:
        """Add a normalized batch. One with no rows still says which columns there are."""
        if self._schema is None or batch.schema != self._schema:
            self._schema, names = batch.schema, batch.schema.names
            check_names([*(name for name in self._seen if name not in names), *names], allow_hidden=self._allow_hidden)
        for column, array in zip(columns_of(self._schema), batch.columns, strict=True):
            self._seen.setdefault(column.name, _Seen()).note(array, column, self._declared.get(column.name))
        self.rows += batch.num_rows
        # Serialized even when it stays in memory, since the caller may go on to change what the batch points at.
        data = batch.serialize()
        self._held += data.size + 1000
        if self._held <= _MEMORY_BYTES:
            self._entries.append(pa.ipc.read_record_batch(data, self._schema))
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 - closed by close()
            with self._seeking:
                self._entries.append((self._schema, self._file.seek(0, 2), data.size))
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            folder = self._folder or tempfile.gettempdir()
            raise PuppiError(f"Cannot hold rows in {folder}: {error.strerror}. Free some space there.") from None

    @property
    def columns(self) -> tuple[Column, ...]:
        """The declared columns that were seen, or may be absent, and then the others."""
        present = [name for name, f in self._declared.items() if name in self._seen or not f.required or not self.rows]
        if not self.rows and self._seen:
            present = [name for name in present if name in self._seen or not self._declared[name].required]
        names = dict.fromkeys([*present, *self._seen])
        return tuple(self._seen.get(name, _Seen()).column(name, self._declared.get(name)) for name in names)

    def originals(self, start: int = 0, end: int | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the batches with the types that they came in."""
        for entry in self._entries[start:end]:
            if isinstance(entry, tuple):
                assert self._file
                schema, offset, size = entry
                with self._seeking:
                    self._file.seek(offset)
                    data = self._file.read(size)
                yield pa.ipc.read_record_batch(pa.py_buffer(data), schema)
            else:
                yield entry

    def batches(self, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        return (conform_batch(batch, columns) for batch in self.originals() if batch.num_rows)

    def reader(self, columns: Sequence[Column]) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(arrow_schema(columns), self.batches(columns))

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    __del__ = close
