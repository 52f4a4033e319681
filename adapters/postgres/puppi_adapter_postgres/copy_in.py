"""Loading Arrow rows into a table through COPY. They go as CSV, so the server parses each for its column's type."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from puppi import PuppiError
from puppi.plugin import Column, columns_of, convert_array, map_leaves, quote, quote_all
from puppi_adapter_postgres.server import Server, check_name
from puppi_adapter_postgres.types import sql_type

_PIECE_BYTES = 4_000_000
_ESCAPED_NUL = r"(^|[^\\])(\\\\)*\\u0000"


def definitions(columns: Sequence[Column]) -> str:
    return ", ".join(f"{quote(check_name(column.name, 'Column'))} {sql_type(column)}" for column in columns)


def copy_in(server: Server, table: str, rows: pa.RecordBatchReader) -> int:
    count, names = 0, rows.schema.names
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
    statement = f"copy {table} ({quote_all(names)}) from stdin (format csv)"
    with server.explaining(), server.connection.cursor().copy(statement.encode()) as copy:
        for batch in rows:
            arrays = [
                _writable(name, array, (count + 1).__add__) for name, array in zip(names, batch.columns, strict=True)
            ]
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(arrays, names=names), text, options)
            data = memoryview(text.getvalue()).cast("B")
            # In pieces, or libpq would hold a second copy of a large cell.
            for start in range(0, len(data), _PIECE_BYTES):
                copy.write(data[start : start + _PIECE_BYTES])
                _flush(server)
            count += batch.num_rows
    return count


def _flush(server: Server) -> None:
    """Wait until the server has taken all that was sent. libpq would buffer it, and memory would grow with the rows."""
    import selectors

    pgconn = server.connection.pgconn
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while pgconn.flush():
            selector.select(1)
            pgconn.consume_input()


def _writable(name: str, array: pa.Array, row_of: Callable[[int], int]) -> pa.Array:
    """Convert an array to what the CSV writer spells as Postgres reads it. `row_of` numbers the row of a position."""
    kind = array.type
    if isinstance(kind, pa.JsonType) or pa.types.is_string(kind):
        plain = pa.types.is_string(kind)
        array = array if plain else array.storage
        found = pc.match_substring(array, "\0") if plain else pc.match_substring_regex(array, _ESCAPED_NUL)
        if (index := pc.index(found, True).as_py()) >= 0:
            raise PuppiError(
                f"Column {name!r} holds a NUL character in row {row_of(index)}, and Postgres text cannot. "
                "Remove it, or emit the value as bytes."
            )
    elif pa.types.is_binary(kind):
        return pa.array([None if value is None else f"\\x{value.hex()}" for value in array.to_pylist()], pa.string())
    elif pa.types.is_timestamp(kind):
        # The session is in UTC, and Arrow formats a zoned value several times slower.
        return array.cast(pa.timestamp("us"))
    elif pa.types.is_null(kind):
        return array.cast(pa.string())
    elif isinstance(kind, pa.OpaqueType):
        return array.storage
    elif pa.types.is_interval(kind) or kind == pa.uuid():
        return convert_array(array, Column(name, "string"))
    elif pa.types.is_list(kind):
        return _array_literals(name, array, row_of)
    return array


def _array_literals(name: str, lists: pa.Array, row_of: Callable[[int], int]) -> pa.Array:
    def row_of_item(index: int) -> int:
        return row_of(pc.list_parent_indices(lists)[index].as_py())

    texts = _writable(name, lists.flatten(), row_of_item).cast(pa.string())
    escaped = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    items = pc.binary_join_element_wise('"', escaped, '"', "").fill_null("NULL")
    quoted = map_leaves(lists, columns_of(pa.schema([(name, lists.type)]))[0], lambda *_: items)
    return pc.binary_join_element_wise("{", pc.binary_join(quoted, ","), "}", "")
