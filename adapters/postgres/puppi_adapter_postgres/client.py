"""The client that `ctx.connection` returns for a Postgres database."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from puppi import PuppiError, QueryResult
from puppi.plugin import TypePolicy
from puppi_adapter_postgres.server import Server


class Client:
    """A client that queries and changes a Postgres database."""

    read_only = False

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        self._reader, self._writer = Server(config, secrets), Server(config, secrets)
        self._in_snapshot = False
        self._unread = 0
        self.type_policy = TypePolicy()

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Stream a select, with `$1` parameters. All queries see one read-only snapshot, until an `execute`."""
        from puppi.plugin import Rows
        from puppi_adapter_postgres.bulk import is_large, stream_copy
        from puppi_adapter_postgres.results import run_statement, stream
        from puppi_adapter_postgres.types import is_query

        sql = self._reader.bind(sql, _values(params))
        if not self._in_snapshot:
            self._reader.run("begin isolation level repeatable read read only; select")
            self._in_snapshot = True
        if not is_query(sql):
            if sql.split()[:1] not in (["show"], ["SHOW"], ["explain"], ["EXPLAIN"]) or ";" in sql.rstrip("; \n"):
                raise PuppiError("`query` takes a single select. For other statements, use `execute`.")
            with self._reader.transaction():
                return Rows(run_statement(self._reader, sql))
        reader, policy, finished = self._reader, self.type_policy, self._finish_read

        def later() -> Iterator[Any]:
            yield from stream(reader, sql, policy, finished)

        if is_large(reader, sql):
            rows = Rows(later(), bulk=lambda: stream_copy(reader, sql, policy, finished), policy=policy)
        else:
            rows = Rows(stream(reader, sql, policy, finished), policy=policy)
        self._unread += 1
        return rows

    def execute(self, sql: str, params: Sequence[Any] | None = None) -> int:
        """Run and commit statements, and return the count of rows that the last one changed."""
        if self.read_only:
            raise PuppiError("Cannot execute: the connection is bound with read_only. Remove that to write.")
        if self._in_snapshot and not self._unread:
            self._in_snapshot = False
            self._reader.run("commit")
        return max(self._writer.run(self._writer.bind(sql, _values(params))).rowcount, 0)

    def check(self) -> str:
        """Test the connection for `puppi doctor`, and name the server and the user."""
        return f"{self._reader} answers, as {self._reader.value('select current_user')}"

    def close(self) -> None:
        """Close the client's sessions."""
        self._reader.close()
        self._writer.close()

    def _finish_read(self) -> None:
        self._unread -= 1


def _values(params: Sequence[Any] | None) -> list[Any]:
    if isinstance(params, str | bytes | dict):
        raise PuppiError("Give a list of the values for $1, $2 and so on.")
    return list(params or ())
