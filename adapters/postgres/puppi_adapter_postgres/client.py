"""The client that `ctx.connection` returns for a Postgres database."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from puppi import PuppiError, QueryResult
from puppi.plugin import TypePolicy
from puppi_adapter_postgres.copying import is_large
from puppi_adapter_postgres.cursors import resuming
from puppi_adapter_postgres.row_security import RowSecurity
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.snapshots import Snapshot
from puppi_adapter_postgres.transfer import remote_query
from puppi_adapter_postgres.types import is_query

# Starts the name of each replication slot that Puppi makes.
OWN_SLOTS = "puppi_"
_SLOTS = """
    select count(*), pg_size_pretty(coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)) from pg_replication_slots
    where starts_with(slot_name, $1) and database = current_database() having count(*) > 0
"""


class Client:
    """A client that queries and changes a Postgres database."""

    # Whether `execute` is refused. It is set in a preview, and when the connection is bound with `read_only`.
    read_only = False

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        self._reader, self._writer = Server(config, secrets), Server(config, secrets)
        self._snapshot, self._security = Snapshot(self._reader), RowSecurity(self._reader)
        # The results that still need the snapshot. One that its caller has dropped does not.
        self._unread: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        self.type_policy = TypePolicy()

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Stream a select, with `$1` parameters. All queries see one read-only snapshot, until an `execute`."""
        from puppi.plugin import Rows
        from puppi_adapter_postgres.results import run_statement

        sql = self._reader.bind(sql, _values(params))
        if not is_query(sql):
            if sql.split()[:1] not in (["show"], ["SHOW"], ["explain"], ["EXPLAIN"]) or ";" in sql.rstrip("; \n"):
                raise PuppiError("`query` takes a single select. For other statements, use `execute`.")
            self._snapshot.enter()
            with self._reader.transaction():
                return Rows(run_statement(self._reader, sql))
        self._snapshot.enter(sql)
        self._security.warn_of_query(sql)
        return self._stream(sql)

    def execute(self, sql: str, params: Sequence[Any] | None = None) -> int:
        """Run and commit statements, and return the count of rows that the last one changed."""
        if self.read_only:
            raise PuppiError("Cannot execute: the connection is bound with read_only, or this is a preview.")
        if not self._unread:
            self._snapshot.leave()
        return max(self._writer.send(self._writer.bind(sql, _values(params))).rowcount, 0)

    def check(self) -> str:
        """Test the connection for `puppi doctor`, and name the server and the user."""
        answer = f"{self._reader} answers, as {self._reader.value('select current_user')}"
        # A slot outlasts the declaration that it was made for, so this tells of it whatever is declared.
        with contextlib.suppress(PuppiError), self._reader.transaction():
            for count, held in self._reader.rows(_SLOTS, OWN_SLOTS):
                answer += f". It has {count} of Puppi's replication slots, which hold {held} of WAL"
        return answer

    def close(self) -> None:
        """Close the client's sessions."""
        self._reader.close()
        self._writer.close()

    def _resuming(self, table: str, cursor: str, start: Any) -> str:
        return resuming(self._reader, table, cursor, start)

    def _query_whole(self, sql: str) -> QueryResult[dict[str, Any]]:
        """Do as `query` does, but refuse if some rows may be hidden."""
        if not is_query(sql):
            raise PuppiError("A table's `where` must be one condition, and no statement. Correct it.")
        self._snapshot.enter(sql)
        self._security.expect_whole(sql)
        return self._stream(sql)

    def _stream(self, sql: str) -> QueryResult[dict[str, Any]]:
        from puppi.plugin import Rows
        from puppi_adapter_postgres.bulk import stream_copy
        from puppi_adapter_postgres.results import stream

        reader, policy, key, ended = self._reader, self.type_policy, object(), False

        def finished() -> None:
            nonlocal ended
            ended = True
            self._unread.pop(key, None)

        def later() -> Iterator[Any]:
            yield from stream(reader, sql, policy, finished)

        if is_large(reader, sql):
            rows = Rows(
                later(),
                bulk=lambda: stream_copy(reader, sql, policy, finished),
                policy=policy,
                remote=lambda: remote_query(reader, sql, policy, finished),
            )
        else:
            rows = Rows(stream(reader, sql, policy, finished), policy=policy)
        if not ended:
            self._unread[key] = rows
        return rows


def server_of(client: object, connection: str) -> Server:
    """Return the session that a client reads through, for work that no stand-in could do."""
    if not isinstance(client, Client):
        raise PuppiError(f"This needs a real connection of the type postgres, which {connection!r} is not.")
    return client._reader


def _values(params: Sequence[Any] | None) -> list[Any]:
    if isinstance(params, str | bytes | dict):
        raise PuppiError("Give a list of the values for $1, $2 and so on.")
    return list(params or ())
