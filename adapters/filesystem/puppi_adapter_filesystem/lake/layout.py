"""Decides which columns and types a lake's table has after a delivery, and gives rows that form."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

import attrs
import pyarrow as pa

from puppi import PuppiError
from puppi.plugin import Column, widen_columns
from puppi_adapter_filesystem.lake.types import column_like, from_table, stored, to_table

# A table needs a column. This one stands in until the upstream has had a row.
PLACEHOLDER = Column("_empty", "null")
_RESTART = "Cast it in a model, or run the destination with --full-refresh."


@attrs.frozen
class Layout:
    """A table's schema, with the types of the columns that Puppi delivers, and the former types of the `retyped`."""

    schema: pa.Schema
    delivered: Mapping[str, Column]
    retyped: Mapping[str, Column]

    def of_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Convert an upstream's rows. The columns that they lack are null."""
        present = set(batch.schema.names)
        arrays = [
            to_table(batch[field.name], self.delivered[field.name], field.type)
            if field.name in present
            else pa.nulls(len(batch), field.type)
            for field in self.schema
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def of_table(self, batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
        """Convert some columns of rows that the table holds."""
        present = set(batch.schema.names)

        def values(field: pa.Field) -> pa.Array:
            if field.name not in present:
                return pa.nulls(len(batch), field.type)
            if was := self.retyped.get(field.name):
                return to_table(from_table(batch[field.name], was), self.delivered[field.name], field.type)
            return batch[field.name].cast(field.type)

        return pa.record_batch({name: values(self.schema.field(name)) for name in names})

    def of_keys(self, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        """Convert deleted keys. One that its column cannot hold is left out, since no row has it."""
        with contextlib.suppress(PuppiError):
            names = batch.schema.names
            types = (self.schema.field(name).type for name in names)
            return [pa.record_batch([*map(to_table, batch, map(self.delivered.__getitem__, names), types)], names)]
        half = len(batch) // 2
        return self.of_keys(batch[:half]) + self.of_keys(batch[half:]) if half else []


def is_as_delivered(field: pa.Field, delivered: Column) -> bool:
    return column_like(field.name, field.type) == stored(delivered)


def plan_layout(
    held: pa.Schema,
    delivered: Mapping[str, Column],
    columns: Sequence[Column],
    *,
    created: bool,
    replaces: bool,
    is_empty: Callable[[str], bool],
) -> Layout:
    """Fit a batch's `columns` to a table. A type changes only if Puppi `created` that, and `delivered` the column."""
    fields, retyped = {field.name: field for field in held}, {}
    kinds = {name: kind for name, kind in delivered.items() if name in fields and is_as_delivered(fields[name], kind)}
    if columns and kinds.get(PLACEHOLDER.name) == PLACEHOLDER:
        del fields[PLACEHOLDER.name], kinds[PLACEHOLDER.name]
    # A restore may have given one of its own columns an earlier type.
    drifted = {name: column_like(name, fields[name].type) for name in delivered.keys() & fields.keys() - kinds.keys()}
    folded = {name.lower(): name for name in fields}
    for new in columns or [PLACEHOLDER] * (not fields):
        name, was = new.name, kinds.get(new.name) or (drifted.get(new.name) if created else None)
        if (found := folded.get(name.lower(), name)) != name:
            raise PuppiError(f"Column {name!r} differs only in case from the table's {found!r}. Rename one.")
        if name not in fields:
            fields[name], kinds[name] = pa.field(name, stored(new).arrow_type()), new
        elif created and was:
            kinds[name] = kind = _own_type(was, new, replaces=replaces, is_empty=is_empty)
            if stored(kind) != stored(was):
                fields[name], retyped[name] = fields[name].with_type(stored(kind).arrow_type()), was
        else:
            kinds[name] = _given_type(fields[name], None if replaces else was, new)
    return Layout(pa.schema(list(fields.values())), kinds, retyped)


def _own_type(was: Column, new: Column, *, replaces: bool, is_empty: Callable[[str], bool]) -> Column:
    try:
        return widen_columns([was], [new], _RESTART)[0]
    except PuppiError:
        if was.type == "json" and (new.children() or not replaces):
            return was
        if replaces or is_empty(new.name):
            return new
        raise


def _given_type(field: pa.Field, was: Column | None, new: Column) -> Column:
    if (held := column_like(field.name, field.type)) is None:
        raise PuppiError(f"Column {new.name!r} is {field.type} in the table, which Puppi cannot fill. Leave it out.")
    if held.type == "string" and (new.children() or "json" in (new.type, was and was.type)):
        return Column(new.name, "json")
    return new if new.children() and stored(new) == held else held
