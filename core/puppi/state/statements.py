"""What each group of statements stands on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

Record = Mapping[Any, Any]


class Statements:
    """Runs inside the caller's transaction. `environment` is an id, or empty for what spans them all."""

    def __init__(self, connection: sa.Connection, environment: str = "") -> None:
        self._connection, self._environment = connection, environment

    def _insert(self, table: sa.Table, **values: Any) -> int:
        return int(self._connection.execute(table.insert().values(values).returning(table.c.id)).scalar_one())

    def _all(self, query: sa.Select[Any]) -> Sequence[Record]:
        return self._connection.execute(query).mappings().all()

    def _first(self, query: sa.Select[Any]) -> Record | None:
        return self._connection.execute(query.limit(1)).mappings().first()
