"""The one snapshot that a client's queries read."""

from __future__ import annotations

from puppi import PuppiError, TransientError
from puppi.plugin import subquery
from puppi_adapter_postgres.server import Server, sqlstate
from puppi_adapter_postgres.sessions import READ_ONLY_SNAPSHOT

# The catalog's rows are as of the snapshot, and its functions tell of the present.
_REPLACED = """
    select relation::regclass::text from pg_locks left join pg_class c on c.oid = relation
    where pid = pg_backend_pid() and pg_index_has_property(relation, 'clusterable') is null
        and pg_relation_filenode(relation) is not null
        and (c.oid is null or relfilenode not in (0, pg_relation_filenode(relation)))
"""
_TRIES = 3
_FORBIDDEN = "42501"


class Snapshot:
    """A read-only transaction that begins with the first query."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def enter(self, sql: str | None = None) -> None:
        """Begin if need be, and make sure that the snapshot has the rows of the tables that a select reads.

        A table that was truncated, rewritten or swapped after the snapshot was taken would look empty in it.
        """
        fresh = not self._server.session.in_transaction
        for tries_left in reversed(range(_TRIES if fresh else 1)):
            if fresh:
                self._server.begin(READ_ONLY_SNAPSHOT)
                self._server.run("select")
            if sql is None or not (table := self._replaced(sql)):
                return
            if fresh:
                self.leave()
            if not tries_left:
                raise TransientError(
                    f"{table} was created, truncated or rewritten after this attempt's first query, so their snapshot "
                    "cannot read it. Run again."
                )

    def leave(self) -> None:
        if self._server.connected and self._server.session.in_transaction:
            self._server.end()

    def _replaced(self, sql: str) -> str | None:
        server = self._server
        try:
            with server.transaction():
                # Planning locks the tables, so none can be replaced from here on.
                found: str | None = server.value(f"explain (costs off) {subquery(sql)}; {_REPLACED}")
                return found
        except PuppiError as error:
            # A server may keep its locks from view. If the query itself is forbidden, running it will say so.
            if sqlstate(error) != _FORBIDDEN:
                raise
            return None
