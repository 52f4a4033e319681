"""The assets' marks, in a table beside the datasets."""

from __future__ import annotations

from puppi_adapter_postgres import schemas
from puppi_adapter_postgres.server import Server


class Marks:
    """The table of marks in one schema. A schema that 0.1.0 made gains it on the first write."""

    def __init__(self, server: Server, schema: str) -> None:
        self._server, self._table, self._exists = server, schemas.qualified(schema, "_puppi_marks"), False

    def read(self, name: str) -> str | None:
        self._exists = self._exists or self._server.has(self._table)
        return self._server.value(f"select mark from {self._table} where name = $1", name) if self._exists else None

    def write(self, name: str, text: str) -> None:
        server = self._server
        if not (self._exists or server.has(self._table)):
            with server.transaction():
                server.lock(self._table)
                server.run(f"create table if not exists {self._table} (name text primary key, mark text)")
        sql = f"insert into {self._table} values ($1, $2) on conflict (name) do update set mark = excluded.mark"
        server.run(server.bind(sql, [name, text]))
