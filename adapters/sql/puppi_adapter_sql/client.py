"""The client that `ctx.connection` returns for a SQLAlchemy database."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from puppi import PuppiError, QueryResult
from puppi.plugin import TableRead, TypePolicy

if TYPE_CHECKING:
    import sqlalchemy as sa

    from puppi_adapter_sql.tables import Select

_FIRST_ROWS, _BATCH_ROWS, _BATCH_BYTES = 1, 5000, 8_000_000


class Client:
    """A client that queries and changes any database that SQLAlchemy reaches."""

    # Whether `execute` is refused. It is set in a preview, and when the connection is bound with `read_only`.
    read_only = False

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        from puppi_adapter_sql.database import open_engine

        self._engine = open_engine(config, secrets, must_exist=True)
        self._streams = contextlib.ExitStack()
        self.type_policy = TypePolicy()

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Stream a select, with `$1` parameters. It runs in a transaction that is never committed."""
        from puppi_adapter_sql.database import statement_of
        from puppi_adapter_sql.tables import Select

        select = Select(statement_of(sql, params))
        return self._stream(lambda _: select)

    def execute(self, sql: str, params: Sequence[Any] | None = None) -> int:
        """Run and commit a statement, and return the count of rows that it changed."""
        from puppi_adapter_sql.database import explaining, statement_of

        if self.read_only:
            raise PuppiError("Cannot execute: the connection is bound with read_only, or this is a preview.")
        with explaining(), self._engine.begin() as connection:
            return max(connection.execute(statement_of(sql, params)).rowcount, 0)

    def check(self) -> str:
        """Test the connection for `puppi doctor`, and name the kind of database."""
        from puppi_adapter_sql.database import explaining

        with explaining(), self._engine.connect():
            return f"{self._engine.name} answers"

    def close(self) -> None:
        """Close the connections of any results that were not read to their end."""
        with contextlib.suppress(Exception):
            self._streams.close()

    def _table(self, read: TableRead, start: Any) -> QueryResult[dict[str, Any]]:
        from puppi_adapter_sql.tables import select_table

        return self._stream(lambda connection: select_table(connection, read, start, self.type_policy))

    def _stream(self, prepare: Callable[[sa.Connection], Select]) -> QueryResult[dict[str, Any]]:
        import pyarrow as pa

        from puppi.plugin import Rows, check_names
        from puppi_adapter_sql.database import MYSQL, explaining
        from puppi_adapter_sql.values import array_of, real_dates

        policy = self.type_policy
        with explaining():
            connection = self._streams.enter_context(self._engine.connect())
            if guard := {
                "sqlite": "pragma query_only = on",
                **dict.fromkeys(("postgresql", *MYSQL), "set transaction read only"),
            }.get(self._engine.name):
                connection.exec_driver_sql(guard)
            select = prepare(connection)
            result = connection.execute(select.statement, execution_options={"stream_results": True})
            check_names(names := list(result.keys()))
            dates = _review_mysql_types(result.cursor.description, policy) if self._engine.name in MYSQL else ()

        def array(name: str, values: Sequence[Any]) -> Any:
            if convert := select.converters.get(name):
                values = convert(values)
            return array_of(name, real_dates(name, values, policy) if name in dates else values, policy)

        def batches() -> Iterator[Any]:
            with explaining(), connection, result:
                yield pa.record_batch({name: pa.nulls(0) for name in names})
                wanted = _FIRST_ROWS
                while fetched := result.fetchmany(wanted):
                    if not (rows := list(filter(select.keeps, fetched)) if select.keeps else fetched):
                        continue
                    columns = zip(names, zip(*rows, strict=True), strict=True)
                    arrays = {name: array(name, values) for name, values in columns}
                    size = sum(each.nbytes for each in arrays.values())
                    wanted = max(1, min(4 * wanted, _BATCH_ROWS, len(rows) * _BATCH_BYTES // (size + 1)))
                    yield pa.record_batch(arrays)

        return Rows(batches(), policy=policy)


def _review_mysql_types(description: Sequence[Sequence[Any]], policy: TypePolicy) -> Collection[str]:
    """Warn of the columns of a result that the server rounds, and return those that are dates."""
    from puppi_adapter_sql.mysql import ANY_SCALE, DATE_CODES, FLOAT_CODE

    for name, code, _, _, _, scale, *_ in description:
        if code == FLOAT_CODE and (scale is None or scale >= ANY_SCALE):
            policy.warn(
                f"Column {name!r} is a FLOAT, of which the database sends only six digits. "
                "Select it with cast(... as double), or read its table with sql.table."
            )
    return {name for name, code, *_ in description if code in DATE_CODES}
