"""How a connection keeps its settings and begins its transactions, with or without a pooler in between.

A pooler does not say which mode it is in, so each is treated as one that may give every transaction another session.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from puppi import PuppiError
from puppi.plugin import tokenize

if TYPE_CHECKING:
    import psycopg

# Values travel as text, so how the server spells them must not depend on its own settings.
_SETTINGS = {
    "timezone": "UTC",
    "datestyle": "ISO, YMD",
    "intervalstyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    "client_min_messages": "notice",
    "default_transaction_isolation": "read committed",
    "cursor_tuple_fraction": "1",
    "lock_timeout": "30s",
    "jit": "off",
    "synchronize_seqscans": "off",
}
# So that the server drops a killed worker's query, and its locks. Not every server can.
_OPTIONAL = {"client_connection_check_interval": "1s"}
# PgBouncer keeps these for each client, and applies them to whichever session serves it.
_TRACKED = ("timezone", "datestyle", "standard_conforming_strings")
_ENDINGS = [
    [verb, *noun] for verb in ("commit", "end", "rollback", "abort") for noun in ([], ["work"], ["transaction"])
]
READ_COMMITTED = "isolation level read committed"
READ_ONLY_SNAPSHOT = "isolation level repeatable read read only"


class Session:
    """A session that belongs to one connection, as it does with no pooler."""

    pooled = False

    def __init__(self, connection: psycopg.Connection[Any], settings: dict[str, str]) -> None:
        self.connection, self._settings = connection, settings
        self.in_transaction = False

    def configure(self) -> None:
        self._set(self._settings)

    def begin(self, mode: str = READ_COMMITTED) -> None:
        self.connection.execute(self._beginning(mode))
        self.in_transaction = True

    def begin_statement(self) -> None:
        """Begin the transaction of a single statement, which needs one only behind a pooler."""
        self.begin()

    def end(self, *, commit: bool) -> None:
        self.in_transaction = False
        self.connection.execute("commit" if commit else "rollback")

    def adapt(self, sql: str) -> str:
        """Return a user's statements as they must be sent."""
        return sql

    def leave(self) -> None:
        """Prepare for the connection to close."""

    def _beginning(self, mode: str) -> str:
        return f"begin {mode}"

    def _set(self, names: Iterable[str]) -> None:
        self.connection.execute("; ".join(f"set {name} = '{self._settings[name]}'" for name in names))


class SharedSession(Session):
    """A pooler's sessions, one for each transaction. Settings end with that, so other clients inherit none."""

    pooled = True

    def configure(self) -> None:
        self._set(_TRACKED)

    def leave(self) -> None:
        # A pooler ends a session that is left in a transaction, and could not use it again.
        if self.in_transaction:
            self.end(commit=False)

    def _beginning(self, mode: str) -> str:
        local = (f"set local {name} = '{value}'" for name, value in self._settings.items())
        return "; ".join([f"begin {mode}", *local])


class HeldSession(Session):
    """One of a pooler's sessions, kept for the sake of its temporary tables and views.

    A pooler takes a session back only when the server reports it idle. So the message that ends a transaction also
    begins an empty one, which holds no lock and no snapshot. The connection closes in that, and the pooler then ends
    the session, with all that was set or made in it.
    """

    pooled = True
    _HOLD = f"begin {READ_COMMITTED}; set local idle_in_transaction_session_timeout = 0"

    def configure(self) -> None:
        self.connection.execute(self._HOLD)
        self._set(self._settings)
        self.end(commit=True)

    def begin_statement(self) -> None:
        self.in_transaction = True

    def end(self, *, commit: bool) -> None:
        import psycopg

        self.in_transaction = False
        if self.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self.connection.close()
            raise PuppiError("A statement ended its transaction, so the pooler took the session back. Leave it out.")
        if not commit:
            self.connection.execute(f"rollback; {self._HOLD}")
            return
        try:
            # A deferred constraint must fail before the commit, which would leave the session idle.
            self.connection.execute(f"set constraints all immediate; commit; {self._HOLD}")
        except psycopg.Error:
            with contextlib.suppress(psycopg.Error, PuppiError):
                self.end(commit=False)
            raise

    def adapt(self, sql: str) -> str:
        """Have each `commit` or `rollback` begin another transaction."""
        pieces: list[str] = []
        words: list[str] = []
        for text, blank in [*((token.text, token.blank) for token in tokenize(sql)), ("", False)]:
            if text in (";", ""):
                pieces.append("\nand chain" * (words in _ENDINGS))
                words = []
            elif not blank:
                words.append(text.lower())
            pieces.append(text)
        return "".join(pieces)

    def leave(self) -> None:
        # For a pooler that only rolls back what its client has left open.
        resets = "; ".join(f"reset {name}" for name in self._settings)
        self.connection.execute(f"rollback; begin; {resets}; commit; begin")

    def _beginning(self, mode: str) -> str:
        # Afresh, so that `now()` is not the time at which the last one ended.
        return f"rollback; begin {mode}"


def start_session(connection: psycopg.Connection[Any], *, hold: bool) -> Session:
    """Set up a new connection. `hold` says that it needs the same session from start to end."""
    import psycopg

    settings = dict(_SETTINGS)
    for name, value in _OPTIONAL.items():
        with contextlib.suppress(psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError):
            connection.execute(f"select current_setting('{name}'), set_config('{name}', '{value}', true)")
            settings[name] = value
    # A pooler greets its clients with a process number of its own making.
    direct = connection.execute("select pg_backend_pid()").fetchall() == [(connection.info.backend_pid,)]
    session = (Session if direct else HeldSession if hold else SharedSession)(connection, settings)
    session.configure()
    return session
