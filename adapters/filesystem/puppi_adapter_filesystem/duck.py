"""An in-memory DuckDB session that converts results to Puppi's types, and failures to its errors."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from puppi import PuppiError, TransientError
from puppi.plugin import Column, check_names, literal, quote, subquery, tokenize
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.instances import Lease

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

T = TypeVar("T")
_BATCH_ROWS = 20_000
_PLAIN = {
    "BOOLEAN": "boolean",
    "VARCHAR": "string",
    "BLOB": "binary",
    "JSON": "json",
    "DATE": "date",
    "TIMESTAMP WITH TIME ZONE": "timestamptz",
    '"NULL"': "null",
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"), "integer"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS"), "timestamp"),
}
_WIDE_INTEGERS = ("HUGEINT", "UHUGEINT", "UBIGINT", "BIGNUM", "VARINT")


class Output(NamedTuple):
    """An output column of a query, with the SQL that converts it to Puppi's type.

    Its `type` may also be `number` or `nanoseconds`, if the real type depends on the values.
    """

    column: Column
    sql: str


class DuckSession:
    """A DuckDB session over a folder, which starts on first use and spills to the local folder `spill`."""

    def __init__(self, folder: Folder, spill: str) -> None:
        self._folder, self._spill = folder, spill
        self._lease: Lease | None = None

    @property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return self._active_lease.connection

    @property
    def _active_lease(self) -> Lease:
        self._lease = self._lease or Lease(self._folder, self._spill)
        return self._lease

    def prevent_reuse(self) -> None:
        """Keep later sessions from reusing this DuckDB instance. Call it before SQL that may outlast the session."""
        self._active_lease.reusable = False

    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        with self._explaining():
            return self._run(sql, lambda: self._connection.execute(sql, list(params)).fetchall())

    def stream(self, sql: str, params: Sequence[Any] = ()) -> pa.RecordBatchReader:
        import pyarrow as pa

        from puppi.plugin import number_field

        outputs = self.describe(sql, params) if self.is_query(sql) else None
        wrapped = self.wrap(sql, outputs) if outputs else sql
        if not outputs:
            self.prevent_reuse()

        def start() -> Any:
            relation = self._connection.sql(wrapped, params=list(params) or None)
            return pa.table({}).to_reader() if relation is None else relation.to_arrow_reader(_BATCH_ROWS)

        with self._explaining():
            reader = self._run(wrapped, start)
        fields = list(reader.schema)
        for index, (column, _) in enumerate(outputs or ()):
            if column.type in ("json", "null"):
                fields[index] = pa.field(column.name, column.arrow_type())
            elif column.type == "number":
                fields[index] = number_field(column.name, pa.string())
        schema = pa.schema(fields)

        def retyped(array: Any, kind: Any) -> Any:
            if array.type == kind:
                return array
            return pa.nulls(len(array)) if pa.types.is_null(kind) else pa.ExtensionArray.from_storage(kind, array)

        def batches() -> Iterator[pa.RecordBatch]:
            with self._explaining(streaming=True):
                for batch in reader:
                    yield pa.RecordBatch.from_arrays(list(map(retyped, batch.columns, schema.types)), schema=schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def is_query(self, sql: str) -> bool:
        if any(token.text == ";" for token in tokenize(subquery(sql))):
            return False
        with self._explaining():
            statements = self._connection.extract_statements(sql)
        first = next((token.name for token in tokenize(sql) if not token.blank), None)
        return bool(statements) and first != "pragma" and statements[-1].type.name in ("SELECT", "MULTI")

    def describe(self, sql: str, params: Sequence[Any] = ()) -> list[Output]:
        inner = subquery(sql)
        # Bare where possible, since a subquery renames duplicate columns and so would hide them.
        bare = not {token.name for token in tokenize(sql)} & {"pivot", "describe", "show", "summarize"}
        found = self.execute(f"describe {inner[1:-1]}" if bare else f"describe select * from {inner}", params)
        check_names([row[0] for row in found], allow_hidden=True)
        return [_output(row[0], row[1]) for row in found]

    @staticmethod
    def wrap(sql: str, outputs: Sequence[Output]) -> str:
        listed = ", ".join(f"{output.sql} as {quote(output.column.name)}" for output in outputs)
        return f"select {listed} from {subquery(sql)} q"

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            lease.end()

    def _run(self, sql: str, action: Callable[[], T]) -> T:
        import duckdb

        try:
            return action()
        except duckdb.OutOfMemoryException:
            if os.environ.get("PUPPI_SQL_MEMORY") or not (self.is_query(sql) or sql.startswith("copy (")):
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
            if "No space left" in message or "File too large" in message or "quota exceeded" in message:
                raise PuppiError(f"The disk is full: {message}. Free some space, and run again.") from error
            if "Out of Memory" in message:
                message = f"{message.splitlines()[0]}. Raise PUPPI_SQL_MEMORY."
            if not self._folder.local and re.search("Connection|Timeout|Payload|SlowDown", message.partition("\n")[0]):
                raise TransientError(f"Cannot read {self._folder}: {message}. Check that the server is up.") from error
            raise PuppiError(f"The SQL failed. {message}") from error


def _output(name: str, kind: str) -> Output:
    value = quote(name)
    if kind in _PLAIN:
        return Output(Column(name, _PLAIN[kind]), value)
    if match := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", kind):
        return Output(Column(name, "decimal", int(match[1])), value)
    if kind in _WIDE_INTEGERS:
        return Output(Column(name, "number"), f"cast({value} as text)")
    if kind == "TIMESTAMP_NS":
        return Output(Column(name, "nanoseconds"), value)
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "TUPLE", "VARIANT")):
        return Output(Column(name, "json"), f"cast({value} as json)" if kind == "VARIANT" else f"to_json({value})")
    return Output(Column(name, "string"), f"cast({value} as text)")


def error_if(condition: str, value: str, message: str) -> str:
    """Build an expression that evaluates to `value`, or fails the query with `message` where `condition` holds."""
    return f"case when {condition} then error({literal(message)}) else {value} end"
