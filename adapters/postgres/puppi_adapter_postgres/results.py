"""Conversion of query results to Arrow, a column at a time, from the server's own text for each value."""

from __future__ import annotations

import contextlib
import itertools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi import PuppiError
from puppi.plugin import Column, TypePolicy, convert_array, map_leaves, number_field, quote, subquery
from puppi_adapter_postgres.fetching import BATCH_BYTES, Pages, fetch_rows
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.types import FLOAT4, Output, describe, outputs_of, sql_type, unstorable

_FIRST_ROWS, _MOST_ROWS = 64, 30_000


def stream(server: Server, sql: str, policy: TypePolicy, finished: Callable[[], None]) -> pa.RecordBatchReader:
    """Stream a query's rows through a cursor, in the caller's transaction. `finished` is called after the last."""
    name = f"puppi_{uuid.uuid4().hex}"
    with server.transaction():
        sql, outputs = nested_as_json(server, sql, policy)
        server.run(f"declare {name} no scroll cursor for {subquery(sql)}")

    def batches() -> Iterator[pa.RecordBatch]:
        wanted, more = _FIRST_ROWS, True
        while more:
            # A fetch must end before other statements can run, so what it brings beyond one batch waits on disk.
            with contextlib.closing(Pages()) as pages:
                fetched = fetch_rows(server, f"fetch {wanted} from {name}", len(outputs))
                with server.transaction(), contextlib.closing(fetched):
                    for rows in fetched:
                        columns = zip(*rows, strict=True) if rows else [()] * len(outputs)
                        pages.add(parse_batch((pa.array(values, pa.binary()) for values in columns), outputs))
                if not (more := pages.rows == wanted):
                    server.run(f"close {name}")
                    finished()
                yield from pages
            wanted = max(1, min(wanted * 16, _MOST_ROWS, wanted * BATCH_BYTES // (pages.size + 1)))

    rest = batches()
    return pa.RecordBatchReader.from_batches(schema_of(outputs), itertools.chain([next(rest)], rest))


def nested_as_json(server: Server, sql: str, policy: TypePolicy) -> tuple[str, list[Output]]:
    """Rewrite a query so that its arrays and records are JSON, and return it with its columns."""
    outputs = describe(server, sql, policy)
    changed = {
        o: o.sql if o.nested else _texts(quote(o.column.name), o.column)
        for o in outputs
        if o.nested or o.column.children()
    }
    if changed:
        listed = ", ".join(f"{changed.get(o, name)} as {name}" for o in outputs for name in [quote(o.column.name)])
        sql = f"select {listed} from {subquery(sql)} q"
    return sql, outputs


def _texts(value: str, column: Column, depth: int = 0) -> str:
    """Build JSON that has each plain value inside an array or a record as its text, so that none is approximated."""
    children, index = column.children(), f"_puppi_{depth}"
    if not children:
        return f"to_json(cast(cast({value} as {sql_type(column)}) as text))"
    if column.base_type() == "struct":
        fields = ", ".join(_texts(f"({value}).{quote(child.name)}", child, depth) for child in children)
        return f"case when num_nulls({value}) = 0 then to_json(array[{fields}]) end"
    if not children[0].children():
        return f"to_json(cast(cast({value} as {sql_type(column)}) as text[]))"
    item = _texts(f"({value})[{index}]", children[0], depth + 1)
    items = f"to_json(array(select {item} from generate_subscripts({value}, 1) {index} order by {index}))"
    return f"case when array_ndims({value}) > 1 then '[0]'::json when {value} is not null then {items} end"


def run_statement(server: Server, sql: str) -> pa.RecordBatchReader:
    """Run a statement that is not a plain select, and stream the rows that it returns, if any."""
    result = server.run(sql).pgresult
    outputs = outputs_of(result)
    return pa.RecordBatchReader.from_batches(schema_of(outputs), [_batch(result, outputs)] if outputs else [])


def schema_of(outputs: Sequence[Output]) -> pa.Schema:
    return pa.schema(
        number_field(c.name, pa.string()) if c.type == "numeric" else pa.field(c.name, c.arrow_type())
        for c, _, _ in outputs
    )


def _batch(result: Any, outputs: Sequence[Output]) -> pa.RecordBatch:
    rows = range(result.ntuples)
    columns = (list(map(result.get_value, rows, itertools.repeat(index))) for index in range(len(outputs)))
    return parse_batch((pa.array(values, pa.binary()) for values in columns), outputs)


def parse_batch(columns: Iterable[pa.Array], outputs: Sequence[Output]) -> pa.RecordBatch:
    """Parse columns that hold the bytes of each value's text into a typed batch."""
    return pa.RecordBatch.from_arrays(list(map(_array, columns, outputs)), schema=schema_of(outputs))


def _array(values: pa.Array, output: Output) -> pa.Array:
    column = output.column
    if column.children():
        return _nested(values, column)
    if column.type == "binary":
        return pa.array([value and bytes.fromhex(value[2:].decode()) for value in values.to_pylist()], pa.binary())
    if column.type == "boolean":
        return pc.starts_with(values, "t")
    if column.type == "null":
        return pa.nulls(len(values))
    try:
        texts = values.cast(pa.string())
    except pa.ArrowInvalid:
        raise PuppiError(f"Column {column.name!r} holds text that is not UTF-8. Select it as bytea.") from None
    if column.type == "json":
        return pa.ExtensionArray.from_storage(pa.json_(), texts)
    if column.type == "numeric":
        return texts
    if column.type in ("interval", "time", "uuid"):
        return convert_array(texts, column)
    with contextlib.suppress(pa.ArrowInvalid):
        return (texts.cast(pa.float32()) if output.oid == FLOAT4 else texts).cast(column.arrow_type())
    raise unstorable(column)


def _nested(values: pa.Array, column: Column) -> pa.Array:
    """Parse what `_texts` wrote."""

    def tuples(value: Any, of: Column) -> Any:
        if value is None or not of.holds("struct"):
            return value
        if of.base_type() == "list":
            return [tuples(item, of.children()[0]) for item in value]
        return tuple(map(tuples, value, of.children()))

    def parse(texts: pa.Array, leaf: Column) -> pa.Array:
        leaf = Column(column.name, leaf.type, leaf.scale)
        array = _array(texts.cast(pa.binary()), Output(leaf, 0))
        return pa.ExtensionArray.from_storage(leaf.arrow_type(), array) if leaf.type == "numeric" else array

    shape = column.with_leaves(lambda leaf: Column(leaf.name, "string")).arrow_type()
    try:
        texts = pa.array([value and tuples(json.loads(value), column) for value in values.to_pylist()], shape)
    except (pa.ArrowException, TypeError):
        raise PuppiError(
            f"Column {column.name!r} holds an array of several dimensions, which is not a list. Select it with "
            'to_jsonb(), or give the asset types="portable".'
        ) from None
    return map_leaves(texts, column, parse)
