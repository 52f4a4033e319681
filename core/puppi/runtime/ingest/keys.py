"""Collects the keys that a producer gives to `ctx.delete` or `ctx.keep_only`, in any form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from puppi.data.arrow import convert, plain_numbers
from puppi.data.columns import PLACEHOLDER, POSITION, Column, arrow_schema, column_of
from puppi.data.json_text import fields_of
from puppi.data.tables import Table
from puppi.data.values import PLAIN_TYPES, array_of
from puppi.errors import PuppiError, suggest
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.ingest.streams import batches_of, is_stream
from puppi.runtime.session import Session

_BATCH_KEYS = 20_000


class Keys:
    """The keys of all the calls of one `method`, each with the `POSITION` of the next row that was to be emitted."""

    def __init__(self, session: Session, method: str) -> None:
        self._session, self._method = session, method
        self.clear()

    def clear(self) -> None:
        self._spool = Spool(self._session.scratch, allow_hidden=True, supports=self._session.supports)
        self._names: Sequence[str] = ()
        self._listed: list[tuple[Any, ...]] = []
        # Whether the method was called, even with no keys, and the position at its last call.
        self.called, self.last_position = False, 0

    def add(self, keys: Any, names: Sequence[str], position: int) -> None:
        """Add values, tuples or dicts, one or many, or a stream that has the key's columns `names`."""
        self.called, self._names, self.last_position = True, names, position
        # A series has a `dtype`, and is a list of values.
        if is_stream(keys) and not hasattr(keys, "dtype"):
            with batches_of(keys, self._session.policy, array_of) as batches:
                if batches is not None:
                    return self._add_batches(batches, position)
        is_one = not _is_collection(keys) or (isinstance(keys, tuple) and len(names) > 1 and _are_values(keys))
        for key in [keys] if is_one else keys:
            self._listed.append((*self._values_of(key), position))
            if len(self._listed) >= _BATCH_KEYS:
                self._flush()
        return None

    def spool(self) -> Spool:
        """Return the spool, with every key so far."""
        self._flush()
        return self._spool

    def restore(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in filter(len, batches):
            self._spool.add(batch)
            self.called, self.last_position = True, max(self.last_position, *batch[POSITION.name].to_pylist())

    def stage(self, key: Sequence[Column]) -> Table:
        """Store the keys in a temporary dataset, in the types of the table's `key`, with their positions."""
        columns, session = (*key, POSITION), self._session
        schema = arrow_schema(columns)
        batches = (
            pa.record_batch([self._as_stored(batch, column) for column in columns], schema)
            for batch in self.spool().originals()
        )
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        return session.write(session.dataset(temporary=True), reader, columns)[0]

    def _values_of(self, key: Any) -> Iterator[Any]:
        names = self._names
        if _is_value(key):
            values = [key]
        elif (fields := fields_of(key)) is not None and (not isinstance(key, tuple) or set(names) <= set(fields)):
            self._expect_columns(list(fields))
            values = [fields[name] for name in names]
        else:
            values = list(key)
        if len(values) != len(names) or not _are_values(values):
            form = "its value" if len(names) == 1 else f"a tuple of {len(names)} values"
            raise PuppiError(
                f"{self._method} was given {key!a:.80}, which is not a key. The `primary_key` is "
                f"({', '.join(names)}), so give {form} or a dict for each row."
            )
        return (value.as_py() if isinstance(value, pa.Scalar) else value for value in values)

    def _expect_columns(self, found: Sequence[str]) -> None:
        for name in self._names:
            if name not in found:
                raise PuppiError(f"{self._method} was given keys that lack the column {name!r}.{suggest(name, found)}")

    def _add_batches(self, batches: Iterable[pa.RecordBatch], position: int) -> None:
        self._flush()
        for batch in batches:
            # With no rows, the columns may be unknown. Wrong ones must not make `keep_only` empty the table.
            if len(batch) or batch.schema.names not in ([], [PLACEHOLDER.name]):
                self._expect_columns(batch.schema.names)
            if len(batch):
                self._hold([*(batch[name] for name in self._names), pa.repeat(pa.scalar(position), len(batch))])

    def _flush(self) -> None:
        if listed := self._listed:
            self._listed, names = [], [*self._names, POSITION.name]
            self._hold([array_of(name, each) for name, each in zip(names, zip(*listed, strict=True), strict=True)])

    def _hold(self, arrays: Sequence[pa.Array]) -> None:
        batch = pa.record_batch(list(arrays), names=[*self._names, POSITION.name])
        for name in self._names:
            if batch[name].null_count:
                raise PuppiError(
                    f"{self._method} was given a key whose {name!r} is null, as no row's is. Leave it out."
                )
        self._spool.add(batch)

    def _as_stored(self, batch: pa.RecordBatch, column: Column) -> pa.Array:
        if column.name not in batch.schema.names:
            raise PuppiError(f"{self._method} was called under another key. Set ctx.primary_key before the first call.")
        array = batch[column.name]
        if (converted := convert(array, column)) is None and column.type != "numeric":
            converted = convert(plain_numbers(array), column)
        if converted is None:
            given = column_of("", array.type).type
            raise PuppiError(
                f"{self._method} was given {'mixed' if given == 'json' else given} values for the key's column "
                f"{column.name!r}, which is {column.type} and cannot hold them. Convert them in the producer."
            )
        return converted


def _is_collection(value: Any) -> bool:
    """Say whether a value holds several values or keys. Text and dicts do not."""
    if isinstance(value, str | bytes | bytearray | memoryview | pa.Scalar) or getattr(value, "ndim", None) == 0:
        return False
    return isinstance(value, tuple) or (isinstance(value, Iterable) and fields_of(value) is None)


def _is_value(value: Any) -> bool:
    return type(value) in PLAIN_TYPES or not (_is_collection(value) or fields_of(value) is not None)


def _are_values(values: Sequence[Any]) -> bool:
    return len(values) > 0 and all(map(_is_value, values))
