"""A ready-made source that reads a table of an open table format."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from puppi import Asset, Ctx, PuppiError
from puppi.plugin import TableRead, suggest
from puppi_adapter_filesystem.lake.table import LakeTable

if TYPE_CHECKING:
    import pyarrow as pa


def lake_source(
    key: str, name: str, *, connection: str, columns: Sequence[str], where: str | None, fields: Mapping[str, Any]
) -> Asset:
    """Declare a source that copies a table of an open table format, and reads no rows while its snapshot is unchanged.

    The connection's client must have a method `_table(name)` that returns the `LakeTable`. `columns` are the ones to
    read, or empty for all. `where` is passed to `LakeTable.scan`. `fields` are the other arguments of `puppi.source`.
    """
    read = TableRead.of(name, columns, where, fields)
    if fields.get("mode") == "append" and not (read.cursor or fields.get("primary_key")):
        raise PuppiError(f'{key!r}: mode="append" needs `cursor` or `primary_key`, or each change would repeat rows.')
    if (fields.get("partitioning") or {}).get("by") == "time":
        raise PuppiError(f"{key!r}: it reads the whole table, so it cannot be partitioned by time. Use `cursor`.")

    def load(ctx: Ctx) -> None:
        _load(ctx, ctx.connection(connection)._table, read)

    return read.declare(key, connection, load, fields)


def _load(ctx: Ctx, open_table: Callable[[str], LakeTable], read: TableRead) -> None:
    from puppi.plugin import Rows

    table = open_table(read.table)
    with table.explaining():
        if not table.load():
            raise PuppiError(f"There is no table {table}. Check its name, and the connection's binding.")
        if ctx.state.get("snapshot") == (snapshot := table.snapshot()) and ctx.keep_latest():
            return
        ctx.state["snapshot"] = snapshot
    ctx.emit(Rows(_batches(table, read, ctx.cursor_from if read.cursor else None)))


def _batches(table: LakeTable, read: TableRead, start: Any) -> Iterator[pa.RecordBatch]:
    import pyarrow as pa
    import pyarrow.compute as pc

    with table.explaining():
        schema = table.schema()
        names = list(read.columns or schema.names)
        for name in (*names, *filter(None, [read.cursor])):
            if name not in schema.names:
                raise PuppiError(f"{table} has no column {name!r}.{suggest(name, schema.names)}")
        least = _least(schema.field(read.cursor), start) if read.cursor in names else {}
        # First, so that a table with no rows still gives its columns.
        yield pa.record_batch({name: pa.nulls(0, schema.field(name).type) for name in names})
        for batch in table.scan(names, read.where, least):
            for name, value in least.items():
                # A row whose cursor is null or NaN is kept, to be refused, and not silently passed over.
                batch = batch.filter(pc.invert(pc.less(batch[name], value)).fill_null(True))
            if len(batch):
                yield batch


def _least(cursor: pa.Field, start: Any) -> dict[str, Any]:
    """Return the cursor's name with the value to read from, in the cursor's own type, or nothing to read all."""
    import pyarrow as pa

    kind, types = cursor.type, pa.types
    is_moment = types.is_timestamp(kind) or types.is_date(kind)
    if not (is_moment or types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)):
        raise PuppiError(f"The cursor {cursor.name!r} is {kind}. Choose a number, a date or a timestamp.")
    if start is None:
        return {}
    if is_moment and isinstance(start, str | dt.date):
        moment = dt.datetime.fromisoformat(str(start))
        if types.is_date(kind):
            return {cursor.name: moment.date()}
        moment = moment.astimezone(dt.UTC) if moment.tzinfo else moment
        return {cursor.name: moment.replace(tzinfo=dt.UTC if kind.tz else None)}
    if is_moment or isinstance(start, str | dt.date):
        raise PuppiError(f"The cursor {cursor.name!r} is {kind}, so it cannot start at {start!r}. Give a like value.")
    return {cursor.name: start}
