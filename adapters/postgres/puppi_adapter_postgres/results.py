"""Conversion of query results to Arrow, a column at a time, from the server's own text for each value."""

from __future__ import annotations

import contextlib
import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi import PuppiError
from puppi.plugin import number_field, quote, subquery
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.types import FLOAT4, Output, describe, outputs_of, unstorable

_FIRST_ROWS, _MOST_ROWS, _BATCH_BYTES = 64, 30_000, 8_000_000


def stream(server: Server, sql: str, finished: Callable[[], None]) -> pa.RecordBatchReader:
    """Stream a query's rows through a cursor, in the caller's transaction. `finished` is called after the last."""
    name = f"puppi_{uuid.uuid4().hex}"
    with server.transaction():
        sql, outputs = nested_as_json(server, sql)
        server.run(f"declare {name} no scroll cursor for {subquery(sql)}")

    def batches() -> Iterator[pa.RecordBatch]:
        wanted = _FIRST_ROWS
        while True:
            with server.transaction():
                batch = _batch(server.run(f"fetch {wanted} from {name}").pgresult, outputs)
            if batch.num_rows < wanted:
                break
            yield batch
            wanted = max(1, min(wanted * 16, _MOST_ROWS, wanted * _BATCH_BYTES // (batch.nbytes + 1)))
        server.run(f"close {name}")
        finished()
        yield batch

    rest = batches()
    return pa.RecordBatchReader.from_batches(_schema(outputs), itertools.chain([next(rest)], rest))


def nested_as_json(server: Server, sql: str) -> tuple[str, list[Output]]:
    """Rewrite a query so that its arrays and records are JSON, and return it with its columns."""
    outputs = describe(server, sql)
    if any(output.nested for output in outputs):
        listed = [f"{o.sql} as {quote(o.column.name)}" if o.nested else quote(o.column.name) for o in outputs]
        sql = f"select {', '.join(listed)} from {subquery(sql)} q"
    return sql, outputs


def run_statement(server: Server, sql: str) -> pa.RecordBatchReader:
    """Run a statement that is not a plain select, and stream the rows that it returns, if any."""
    result = server.run(sql).pgresult
    outputs = outputs_of(result)
    return pa.RecordBatchReader.from_batches(_schema(outputs), [_batch(result, outputs)] if outputs else [])


def _schema(outputs: Sequence[Output]) -> pa.Schema:
    columns = [output.column for output in outputs]
    return pa.schema(
        [number_field(c.name, pa.string()) if c.type == "number" else pa.field(c.name, c.arrow_type()) for c in columns]
    )


def _batch(result: Any, outputs: Sequence[Output]) -> pa.RecordBatch:
    rows = range(result.ntuples)
    columns = (list(map(result.get_value, rows, itertools.repeat(index))) for index in range(len(outputs)))
    return parse_batch((pa.array(values, pa.binary()) for values in columns), outputs)


def parse_batch(columns: Iterable[pa.Array], outputs: Sequence[Output]) -> pa.RecordBatch:
    """Parse columns that hold the bytes of each value's text into a typed batch."""
    return pa.RecordBatch.from_arrays(list(map(_array, columns, outputs)), schema=_schema(outputs))


def _array(values: pa.Array, output: Output) -> pa.Array:
    column = output.column
    if column.type == "binary":
        return pa.array([value and bytes.fromhex(value[2:].decode()) for value in values.to_pylist()], pa.binary())
    if column.type == "boolean":
        return pc.equal(values, pa.scalar(b"t"))
    if column.type == "null":
        return pa.nulls(len(values))
    try:
        texts = values.cast(pa.string())
    except pa.ArrowInvalid:
        raise PuppiError(f"Column {column.name!r} holds text that is not UTF-8. Select it as bytea.") from None
    if column.type == "json":
        return pa.ExtensionArray.from_storage(pa.json_(), texts)
    if column.type == "number":
        return texts
    with contextlib.suppress(pa.ArrowInvalid):
        return (texts.cast(pa.float32()) if output.oid == FLOAT4 else texts).cast(column.arrow_type())
    raise unstorable(column)
