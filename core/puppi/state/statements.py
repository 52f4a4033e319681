"""The base class of each group of statements on the state."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")
_CHUNK = 500
Record = Mapping[Any, Any]
# By column: the value that a row must have, or a list of those that it may have. To leave a column free, omit it.
Where = Mapping[str, str | int | list[str] | list[int]]


class Statements:
    """Statements that run in the caller's transaction. `environment` is an id, or empty for those that span all."""

    def __init__(self, connection: sa.Connection, environment: str = "") -> None:
        self._connection, self._environment = connection, environment

    def _here(self, **where: str | int | list[str] | list[int]) -> Where:
        """Narrow some conditions to this environment."""
        return {"environment": self._environment, **where}

    def _insert(self, table: sa.Table, **values: Any) -> int:
        """Insert a row, and return its `id`."""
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
        """Run a statement on the rows that match. Pass a constant: each is compiled once for each shape of `where`."""
        if not where or None in where.values():
            raise ValueError(f"A statement on {table.name} needs a value for each condition, and has {where!r}.")
        given = {
            name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in where.items()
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


def chunks(items: Sequence[T]) -> Iterator[list[T]]:
    """Split a list of values, so that no statement passes the database's limit on parameters."""
    return (list(items[start : start + _CHUNK]) for start in range(0, len(items), _CHUNK))
