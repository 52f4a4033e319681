"""Loading Arrow rows into a table through COPY. They go as CSV, so the server parses each for its column's type."""

from __future__ import annotations

import io
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from puppi import PuppiError
from puppi.plugin import Column, columns_of, convert_array, map_leaves
from puppi_adapter_postgres.copying import copying_in
from puppi_adapter_postgres.row_hash import RowHash
from puppi_adapter_postgres.server import Server

_ESCAPED_NUL = r"(^|[^\\])(\\\\)*\\u0000"


def copy_in(server: Server, table: str, rows: pa.RecordBatchReader, *, is_new: bool = False) -> tuple[int, str]:
    """Add rows to a table, and return their count and their hash."""
    count, names, columns = 0, rows.schema.names, columns_of(rows.schema)
    hashed = RowHash(f"csv of pyarrow {pa.__version__}", columns, loose=["json"])
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
    with copying_in(server, table, columns, "csv", is_new=is_new) as send:
        for batch in rows:
            arrays = [
                _writable(name, array, (count + 1).__add__) for name, array in zip(names, batch.columns, strict=True)
            ]
            sink = io.BytesIO()
            pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(arrays, names=names), sink, options)
            send(text := sink.getvalue())
            hashed.add_csv(text, batch.num_rows)
            count += batch.num_rows
    return count, str(hashed)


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
