"""The client that `ctx.connection` returns for a SQLAlchemy database."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from puppi import PuppiError, QueryResult
from puppi.plugin import TableRead, TypePolicy, split_table_name, suggest, tokenize

if TYPE_CHECKING:
    import sqlalchemy as sa

_FIRST_ROWS, _BATCH_ROWS, _BATCH_BYTES = 1, 5000, 8_000_000


class Client:
    """A client that queries and changes any database that SQLAlchemy reaches."""

    read_only = False

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        from puppi_adapter_sql.database import open_engine

        self._engine = open_engine(config, secrets, must_exist=True)
        self._streams = contextlib.ExitStack()
        self.type_policy = TypePolicy()

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Stream a select, with `$1` parameters. It runs in a transaction that is never committed."""
        return self._stream(_statement(sql, params))

    def execute(self, sql: str, params: Sequence[Any] | None = None) -> int:
        """Run and commit a statement, and return the count of rows that it changed."""
        from puppi_adapter_sql.database import explaining

        if self.read_only:
            raise PuppiError("Cannot execute: the connection is bound with read_only. Remove that to write.")
        with explaining(), self._engine.begin() as connection:
            return max(connection.execute(_statement(sql, params)).rowcount, 0)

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
        import sqlalchemy as sa

        from puppi_adapter_sql.database import explaining
        from puppi_adapter_sql.types import as_stored

        *schema, name = split_table_name(read.table)
        with explaining():
            table = sa.Table(
                name, sa.MetaData(), schema=next(iter(schema), None), autoload_with=self._engine, resolve_fks=False
            )
        read.expect_key(lambda: table.primary_key.columns.keys())
        for missing in {*read.columns, *filter(None, [read.cursor])} - {*table.c.keys()}:
            raise PuppiError(f"{read.table} has no column {missing!r}.{suggest(missing, table.c.keys())}")
        columns = {each: as_stored(table.c[each], self._engine.name) for each in table.c.keys()}  # noqa: SIM118 - not a dict
        statement = sa.select(*(columns[each].label(each) for each in read.columns or columns))
        if read.where:
            statement = statement.where(_statement(f"(\n{read.where}\n)", None))
        if read.cursor and start is not None:
            cursor = columns[read.cursor]
            if self._engine.name == "sqlite" and (isinstance(start, dt.date) or str(start)[4:5] == "-"):
                # Moments are text there, in any spelling. Too early a start does no harm.
                resumed = sa.func.coalesce(
                    sa.func.julianday(cursor) >= sa.func.julianday(str(start)) - 1e-5, cursor >= str(start)
                )
            else:
                resumed = cursor >= start
            # A null cursor is read too, to be refused, and not silently passed over.
            statement = statement.where(sa.or_(resumed, cursor.is_(None)))
        return self._stream(statement)

    def _stream(self, statement: sa.Executable) -> QueryResult[dict[str, Any]]:
        import pyarrow as pa

        from puppi.plugin import Rows, check_names
        from puppi_adapter_sql.database import MYSQL, explaining

        with explaining():
            connection = self._streams.enter_context(self._engine.connect())
            if guard := {
                "sqlite": "pragma query_only = on",
                **dict.fromkeys(("postgresql", *MYSQL), "set transaction read only"),
            }.get(self._engine.name):
                connection.exec_driver_sql(guard)
            result = connection.execute(statement, execution_options={"stream_results": True})
            check_names(names := list(result.keys()))
        policy = self.type_policy

        def batches() -> Iterator[Any]:
            with explaining(), connection:
                yield pa.record_batch({name: pa.nulls(0) for name in names})
                wanted = _FIRST_ROWS
                while rows := result.fetchmany(wanted):
                    columns = zip(names, zip(*rows, strict=True), strict=True)
                    arrays = {name: _array(name, values, policy) for name, values in columns}
                    size = sum(array.nbytes for array in arrays.values())
                    wanted = max(1, min(4 * wanted, _BATCH_ROWS, wanted * _BATCH_BYTES // (size + 1)))
                    yield pa.record_batch(arrays)

        return Rows(batches(), policy=policy)


def _array(name: str, values: Sequence[Any], policy: TypePolicy) -> Any:
    import pyarrow as pa

    from puppi.plugin import Column, array_under

    kinds = set(map(type, values)) - {type(None)}
    if dt.timedelta in kinds and not policy.native:
        policy.converted[name] = "interval"
        values = _plain(values)
    array = array_under(name, values, policy)
    if kinds == {Decimal} and isinstance(array.type, pa.JsonType):
        # Too long for a `decimal`, and still numbers.
        texts = pa.array([None if value is None else format(value, "f") for value in values], pa.string())
        return pa.ExtensionArray.from_storage(Column(name, "numeric").arrow_type(), texts)
    return array


def _plain(values: Sequence[Any]) -> Sequence[Any]:
    """Convert durations to text. MySQL's TIME is one."""
    if dt.timedelta not in set(map(type, values)):
        return values

    def spelled(span: dt.timedelta) -> str:
        hours, rest = divmod(abs(span), dt.timedelta(hours=1))
        return f"{'-' * (span.days < 0)}{hours:02}{str(rest)[1:]}"

    return [spelled(value) if isinstance(value, dt.timedelta) else value for value in values]


def _statement(sql: str, params: Sequence[Any] | None) -> sa.TextClause:
    import sqlalchemy as sa

    if isinstance(params, str | bytes | dict):
        raise PuppiError("Give a list of the values for $1, $2 and so on.")
    text = "".join(f" :p{t.text[1:]} " if t.kind == "parameter" else t.text.replace(":", "\\:") for t in tokenize(sql))
    return sa.text(text).bindparams(**{f"p{number}": value for number, value in enumerate(params or (), 1)})
