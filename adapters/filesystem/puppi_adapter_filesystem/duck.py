"""An in-memory DuckDB session that converts results to Puppi's types, and failures to its errors."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from puppi import PuppiError, TransientError
from puppi.plugin import Column, TypePolicy, check_names, literal, quote, subquery, tokenize
from puppi_adapter_filesystem.cells import CellSizes
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.instances import Lease
from puppi_adapter_filesystem.types import Output, output_of

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

T = TypeVar("T")
_BATCH_ROWS, _BATCH_BYTES = 20_000, 16_000_000
# Large cells come in smaller row groups, which are what DuckDB reads at once.
_GROUP_BYTES = "16MB"
# The types whose Arrow arrays, as DuckDB gives them, do not show what they are.
_RETYPED = ("json", "null", "uuid", "list", "struct", "map")


class DuckSession:
    """A DuckDB session over a folder, which starts on first use and spills to the local folder `spill`."""

    def __init__(self, folder: Folder, spill: str) -> None:
        self._folder, self._spill = folder, spill
        self._lease: Lease | None = None
        self._cells = CellSizes()
        self._crowd: int | None = None

    @property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return self._active_lease.connection

    @property
    def _active_lease(self) -> Lease:
        self._lease = self._lease or Lease(self._folder, self._spill, self._crowd)
        return self._lease

    def share_machine(self, sessions: int) -> None:
        if self._lease and sessions != self._crowd and not self._cells.are_large:
            self._lease.size(sessions)
        self._crowd = sessions

    def prevent_reuse(self) -> None:
        """Keep later sessions from reusing this DuckDB instance. Call it before SQL that may outlast the session."""
        self._active_lease.reusable = False

    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        with self._explaining():
            return self._run(sql, lambda: self._connection.execute(sql, list(params)).fetchall())

    def copy_to(self, sql: str, file: str, options: str = "format parquet", params: Sequence[Any] = ()) -> int:
        """Write a query's rows to a local file, and count them."""

        def write() -> int:
            small = f", row_group_size_bytes '{_GROUP_BYTES}'" * (self._cells.are_large and options == "format parquet")
            statement = f"copy ({sql}) to {literal(file)} ({options}{small}, use_tmp_file false)"
            found = self._connection.execute(statement, list(params)).fetchall()
            # Around a `pivot`, DuckDB does not say how many rows it wrote.
            count = f"select count(*) from read_parquet({literal(glob.escape(file))})"
            return int((found or self._connection.execute(count).fetchall())[0][0])

        with self._explaining():
            return self._run(f"copy ({sql})", write)

    def stream(self, sql: str, params: Sequence[Any], policy: TypePolicy) -> pa.RecordBatchReader:
        import pyarrow as pa

        from puppi.plugin import map_leaves, number_field

        outputs = self.describe(sql, params, policy) if self.is_query(sql) else []
        texts = [Output(c, f"cast({value} as text)" if c.type == "numeric" else value) for c, value in outputs]
        wrapped = self.wrap(sql, texts) if outputs else sql
        if not outputs:
            self.prevent_reuse()

        def start() -> Any:
            relation = self._connection.sql(wrapped, params=list(params) or None)
            rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (self._cells.cell_bytes + 1)))
            return pa.table({}).to_reader() if relation is None else relation.to_arrow_reader(rows)

        with self._explaining():
            reader = self._run(wrapped, start)
        fields = list(reader.schema)
        for index, (column, _) in enumerate(outputs):
            if column.base_type() in _RETYPED:
                fields[index] = pa.field(column.name, column.arrow_type())
            elif column.type == "numeric":
                fields[index] = number_field(column.name, pa.string())
        schema, retyped = pa.schema(fields), {n: c for n, (c, _) in enumerate(outputs) if c.base_type() in _RETYPED}

        def batches() -> Iterator[pa.RecordBatch]:
            with self._explaining(streaming=True):
                for batch in _gathered(reader) if self._cells.are_large else reader:
                    found = enumerate(batch.columns)
                    arrays = [map_leaves(array, retyped[n], _retyped) if n in retyped else array for n, array in found]
                    yield pa.RecordBatch.from_arrays(arrays, schema=schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def is_query(self, sql: str) -> bool:
        if any(token.text == ";" for token in tokenize(subquery(sql))):
            return False
        with self._explaining():
            statements = self._connection.extract_statements(sql)
        return bool(statements) and _first_word(sql) != "pragma" and statements[-1].type.name in ("SELECT", "MULTI")

    def describe(self, sql: str, params: Sequence[Any], policy: TypePolicy) -> list[Output]:
        if not params and _first_word(sql) == "describe":
            # Its columns are always the same, so its own query need not be bound for them.
            sql = "describe select 1"
        inner = subquery(sql)
        # Bare where possible, since a subquery renames duplicate columns and so would hide them.
        bare = not {token.name for token in tokenize(sql)} & {"pivot", "describe", "show", "summarize"}
        found = self.execute(f"describe {inner[1:-1]}" if bare else f"describe select * from {inner}", params)
        check_names([row[0] for row in found], allow_hidden=True)
        return [output_of(row[0], row[1], policy, self._connection.sqltype) for row in found]

    @staticmethod
    def wrap(sql: str, outputs: Sequence[Output]) -> str:
        listed = ", ".join(f"{output.sql} as {quote(output.column.name)}" for output in outputs)
        return f"select {listed} from {subquery(sql)} q"

    def close(self) -> None:
        lease, self._lease, self._cells = self._lease, None, CellSizes()
        if lease:
            lease.end()

    def _run(self, sql: str, action: Callable[[], T]) -> T:
        import duckdb

        if self._cells.note(self._connection, sql):
            self._active_lease.spare_memory(self._cells.read_bytes)
        try:
            return action()
        except duckdb.OutOfMemoryException:
            if os.environ.get("PUPPI_SQL_MEMORY") or not (sql.startswith("copy (") or self.is_query(sql)):
                raise
        # Some queries cannot spill to disk. They get the machine's memory, not a failure.
        self.prevent_reuse()
        self._connection.execute("reset memory_limit")
        return action()

    @contextlib.contextmanager
    def _explaining(self, *, streaming: bool = False) -> Iterator[None]:
        import duckdb

        try:
            yield
        except (duckdb.Error, OSError) as error:
            if isinstance(error, OSError) and not streaming:
                raise
            # The excerpt that follows would show Puppi's wrapping, not the user's SQL.
            message = re.split(r"\n+LINE \d+:|\n+At:\n", str(error))[0].strip()
            # An object store's error comes with its stack.
            message = re.sub(r"Traceback \(most recent call last\):\n(?:(?:  .*)?\n)+", "", message)
            # An operator has dozens of signatures, which would bury the user's file and line.
            message = re.sub(r"(\tCandidate functions:(?:\n\t.*){6})(?:\n\t.*)+", r"\1\n\t...", message)
            if "No space left" in message or "File too large" in message or "quota exceeded" in message:
                raise PuppiError(f"The disk is full: {message}. Free some space, and run again.") from error
            if "Out of Memory" in message:
                message = f"{message.splitlines()[0]}. Raise PUPPI_SQL_MEMORY."
            if not self._folder.local and re.search("Connection|Timeout|Payload|SlowDown", message.partition("\n")[0]):
                raise TransientError(f"Cannot read {self._folder}: {message}. Check that the server is up.") from error
            raise PuppiError(f"The SQL failed. {message}") from error


def _first_word(sql: str) -> str | None:
    return next((token.name for token in tokenize(sql) if not token.blank), None)


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join small batches, since a few large cells make DuckDB give all the rows a few at a time."""
    import pyarrow as pa

    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size() + 2000) >= _BATCH_BYTES // 4:
            yield pa.concat_batches(held) if len(held) > 1 else batch
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def _retyped(array: Any, column: Column) -> Any:
    import pyarrow as pa

    from puppi.plugin import convert_array

    if column.type == "null":
        return pa.nulls(len(array))
    if column.type == "json":
        return pa.ExtensionArray.from_storage(pa.json_(), array)
    return convert_array(array, column) if column.type == "uuid" else array.cast(column.arrow_type())
