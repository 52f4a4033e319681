"""Holds batches of any shape, on disk past a small size, and works out the columns that fit them all."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

import attrs
import pyarrow as pa

from puppi.data.arrow import conform_batch, convert, plain_numbers
from puppi.data.columns import TYPES, Column, Field, arrow_schema, check_names, column_of, columns_of
from puppi.data.declared import declared_column
from puppi.data.fitting import Numbers, Supports, fit
from puppi.data.widen import widen
from puppi.errors import PuppiError

_MEMORY_BYTES = 4_000_000


@attrs.define
class _Seen:
    """What one column has held so far."""

    # Each type with its greatest scale, in order of appearance.
    types: dict[str, Column] = attrs.field(factory=dict)
    numbers: Numbers = attrs.field(factory=Numbers)
    fits_declared: bool = True

    def note(self, array: Any, column: Column, declared: Field | None) -> None:
        if column.type == "null" or (array.null_count == len(array) and (self.types or declared)):
            return
        if column.type not in self.types or column.scale > self.types[column.type].scale:
            self.types[column.type] = column
        self.numbers.note(array, column)
        if declared and self.fits_declared and declared.kind not in (column.type, "json"):
            array = plain_numbers(array)
            self.fits_declared = convert(array, declared_column(declared, column_of("", array.type))) is not None

    def column(self, name: str, declared: Field | None) -> Column:
        """Choose the declared type if all values fit it, else the narrowest that holds them, else json."""
        found = list(self.types.values())
        plain = [self.numbers.without_numerics(column) or column for column in found]
        if declared and self.fits_declared:
            column = declared_column(declared, _widest(name, plain))
            if not column.holds("decimal") or self.numbers.fit_exactly(column):
                return column
        if len(found) > 1 and self.types.keys() <= {"string", "uuid", "time"}:
            return Column(name, "string")
        widest = _widest(name, found) or _widest(name, plain)
        if widest and widest.type == "numeric":
            return Column(name, "numeric")
        return widest if widest and self.numbers.fit_exactly(widest) else Column(name, "json")


def _widest(name: str, columns: Sequence[Column]) -> Column | None:
    start: Column | None = Column(name, "null")
    return functools.reduce(lambda wide, column: wide and widen(wide, column), columns, start)


class Spool:
    """A buffer of batches, for a place that `supports` some types beyond the basic ones.

    A declared type applies only if every value converts exactly. Otherwise the contract sees what was observed.
    A column that is in `stay_json` is JSON in place of any type that is not a basic one.
    """

    def __init__(
        self,
        folder: str | None,
        declared: Sequence[Field] = (),
        *,
        allow_hidden: bool = False,
        supports: Supports = lambda column: False,
        stay_json: Collection[str] = (),
    ) -> None:
        self.rows = 0
        self._folder, self._allow_hidden, self._supports, self._stay_json = folder, allow_hidden, supports, stay_json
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
        seen = {name: self._seen.get(name) or _Seen() for name in names}
        return tuple(self._fit(seen[name].column(name, self._declared.get(name)), seen[name].numbers) for name in names)

    @property
    def python_columns(self) -> tuple[Column, ...]:
        """The columns as Python gets them. A `numeric` is an integer or a decimal, unless neither holds it."""
        found = [(seen.numbers, seen.column(name, None)) for name, seen in self._seen.items()]
        return tuple(numbers.without_numerics(column) or column for numbers, column in found)

    def columns_of(self, batch: pa.RecordBatch) -> tuple[Column, ...]:
        """Return the columns in which the place could hold one of the batches by itself."""
        columns = []
        for column, array in zip(columns_of(batch.schema), batch.columns, strict=True):
            numbers = Numbers()
            if column.holds("numeric"):
                numbers.note(array, column)
            columns.append(self._fit(column, numbers))
        return tuple(columns)

    def kinds(self, name: str) -> set[str]:
        """Return the kinds of value that a column came with."""
        return {column.base_type() for column in self._seen[name].types.values()} if name in self._seen else set()

    def _fit(self, column: Column, numbers: Numbers) -> Column:
        if column.name in self._stay_json and column.type not in TYPES:
            return Column(column.name, "json")
        return fit(column, self._supports, numbers)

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
