"""The `sql` connection: databases that SQLAlchemy reaches, as sources and as destinations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from puppi import Asset, Ctx, adapter, hookimpl
from puppi.plugin import Address, Connection, Connector, Environment, TableRead, Target
from puppi_adapter_sql.client import Client

__all__ = ["Client", "table"]


def table(
    key: str,
    table: str,
    *,
    connection: str,
    columns: Sequence[str] = (),
    where: str | None = None,
    deletes: Literal["reconcile"] | None = None,
    **fields: Any,
) -> Asset:
    """Declare a source that copies a table or view, or with `cursor` only its new and changed rows.

    `table` is `name` or `schema.name`. It reads only the given `columns`, if any, and the rows that meet the SQL
    condition `where`.

    With `deletes="reconcile"` it also removes the rows whose keys are gone. `fields` are those of a source.
    """
    read = TableRead.of(table, columns, where, fields)

    def load(ctx: Ctx) -> None:
        ctx.emit(ctx.connection(connection)._table(read, ctx.cursor_from))

    def select(ctx: Ctx, part: TableRead, start: Any) -> Any:
        return ctx.connection(connection)._table(part, start)

    return read.declare(key, connection, read.finding_deletes(deletes, load, select, fields), fields)


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type="sql",
            client=Client,
            client_module=__name__,
            config_schema={"file": "string|null"},
            secret_fields=["url"],
            path_fields=["file"],
            field_notes={
                "file": "A SQLite file, in place of `url`",
                "url": "A SQLAlchemy URL, such as `mariadb+pymysql://user:password@host/db`",
            },
            sample_binding={"file": None},
        )
    ]


@hookimpl
def puppi_target(connection: Connection, address: Address, environment: Environment) -> Target | None:
    if connection.type != "sql":
        return None
    from puppi_adapter_sql.target import TableTarget

    return TableTarget(connection, address, environment)
