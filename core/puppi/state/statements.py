"""What each group of statements stands on."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

Record = Mapping[Any, Any]
# By column: the value that a row must have, or a list of those that it may have. None leaves the column free.
Where = Mapping[str, Any]


class Statements:
    """Runs inside the caller's transaction. `environment` is an id, or empty for what spans them all."""

    def __init__(self, connection: sa.Connection, environment: str = "") -> None:
        self._connection, self._environment = connection, environment

    def _insert(self, table: sa.Table, **values: Any) -> int:
        """Gives the row's `id`."""
        return int(self._add(table, **values).inserted_primary_key[0])

    def _add(self, table: sa.Table, **values: Any) -> Any:
        return self._connection.execute(_of_table(sa.insert, table), values)

    def _find(self, table: sa.Table, where: Where) -> Sequence[sa.Row[Any]]:
        return self._where(_of_table(sa.select, table), table, where).all()

    def _set(self, table: sa.Table, where: Where, **values: Any) -> int:
        return self._where(_of_table(sa.update, table), table, where, **values).rowcount

    def _delete(self, table: sa.Table, where: Where) -> None:
        self._where(_of_table(sa.delete, table), table, where)

    def _where(self, statement: Any, table: sa.Table, where: Where, /, **values: Any) -> sa.CursorResult[Any]:
        """`statement` is a constant. Building one costs several times what running it does, so each is kept."""
        given = {
            name: value[0] if isinstance(value, list) and len(value) == 1 else value
            for name, value in where.items()
            if value is not None
        }
        shape = tuple((name, isinstance(value, list)) for name, value in given.items())
        values |= {f"where_{name}": value for name, value in given.items()}
        return self._connection.execute(_narrowed(statement, table, shape), values)

    def _all(self, query: sa.Select[Any]) -> Sequence[Record]:
        return self._connection.execute(query).mappings().all()

    def _first(self, query: sa.Select[Any]) -> Record | None:
        return self._connection.execute(query.limit(1)).mappings().first()


@functools.cache
def _of_table(verb: Any, table: sa.Table) -> Any:
    return verb(table)


@functools.cache
def _narrowed(statement: Any, table: sa.Table, shape: tuple[tuple[str, bool], ...]) -> sa.Executable:
    for name, several in shape:
        value: Any = sa.bindparam(f"where_{name}", expanding=several)
        statement = statement.where(table.c[name].in_(value) if several else table.c[name] == value)
    return statement  # type: ignore[no-any-return]
