"""One session on a Postgres server, with its failures translated into Puppi's errors."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from puppi import PuppiError, TransientError
from puppi.plugin import to_json, tokenize

if TYPE_CHECKING:
    import psycopg

MAX_NAME_BYTES = 63
# Values travel as text, so how the server spells them must not depend on its own settings.
_SETTINGS = """
    set timezone = 'UTC'; set datestyle = 'ISO, YMD'; set intervalstyle = 'postgres'; set bytea_output = 'hex';
    set extra_float_digits = 3; set standard_conforming_strings = on; set client_min_messages = notice;
    set default_transaction_isolation = 'read committed'; set cursor_tuple_fraction = 1; set lock_timeout = '30s';
    set jit = off; set synchronize_seqscans = off
"""
_NAME_TRUNCATED = "42622"
_TRANSIENT_STATES = ("08", "40001", "40P01", "53300", "55P03", "57P")
_REFUSALS = re.compile("password|authentication|does not exist|pg_hba|certificate|not support SSL|invalid|permission")


class Server:
    """A session on a Postgres server, which connects on first use. Outside `transaction`, each statement commits."""

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        self._config, self._secrets = config, secrets
        self._truncated: list[str] = []
        self._connection: psycopg.Connection[Any] | None = None

    def __str__(self) -> str:
        options = self.options
        port = f":{options['port']}" if "port" in options else ""
        return f"Postgres at {options.get('host', 'its default host')}{port}"

    @functools.cached_property
    def options(self) -> dict[str, Any]:
        """The connection parameters: those of the URL, overridden by the binding's other fields."""
        from psycopg import Error, conninfo

        url = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", self._secrets.get("url", ""))
        try:
            options: dict[str, Any] = conninfo.conninfo_to_dict(url)
            # An unescaped character in the password would move part of it into a field that errors show.
            if "@" in f"{options.get('host')}{options.get('dbname')}" or re.search(r"[^\d,]", options.get("port", "")):
                raise Error
        except Error:
            raise PuppiError(
                "The secret `url` is not a Postgres URL. Write postgresql://user:password@host:port/database, "
                "with special characters percent-encoded."
            ) from None
        fields = {"dbname" if name == "database" else name: value for name, value in self._config.items()}
        if "password" in self._secrets:
            fields["password"] = self._secrets["password"]
        return {"connect_timeout": 10, "application_name": "puppi", "keepalives_idle": 60, **options, **fields}

    @property
    def connection(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    @property
    def connected(self) -> bool:
        return self._connection is not None and not self._connection.closed

    def _connect(self) -> psycopg.Connection[Any]:
        import psycopg

        try:
            options = {**self.options, "client_encoding": "utf8"}
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            message = " ".join(str(error).partition("Multiple connection attempts")[0].split()).rpartition("failed: ")[
                2
            ]
            if _REFUSALS.search(str(error)):
                raise PuppiError(f"{self} refused the connection: {message}. Correct its binding.") from error
            raise TransientError(
                f"Cannot reach {self}: {message.partition(' Is the server')[0]}. "
                "Check that it is up, and the binding's host and port."
            ) from error
        connection.add_notice_handler(self._on_notice)
        with self.explaining():
            connection.execute(_SETTINGS)
        # So that the server drops a killed worker's query, and its locks. Not every server can.
        with contextlib.suppress(psycopg.Error):
            connection.execute("set client_connection_check_interval = '1s'")
        return connection

    def _on_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.sqlstate == _NAME_TRUNCATED:
            self._truncated.append(notice.message_primary or "")

    def run(self, sql: str) -> psycopg.Cursor[Any]:
        """Run statements, and return a cursor at the last one's result."""
        if "\0" in sql:
            raise PuppiError("The SQL holds a NUL character, which Postgres cannot take. Remove it.")
        self._truncated.clear()
        with self.explaining():
            cursor = self.connection.execute(sql.encode())
        if self._truncated:
            raise PuppiError(f"Postgres cuts names at {MAX_NAME_BYTES} bytes: {self._truncated[0]}. Shorten it.")
        while cursor.nextset():
            pass
        return cursor

    def rows(self, sql: str, *params: Any) -> list[Any]:
        return self.run(self.bind(sql, params)).fetchall()

    def value(self, sql: str, *params: Any) -> Any:
        return next((row[0] for row in self.rows(sql, *params)), None)

    def has(self, relation: str) -> bool:
        return bool(self.value("select to_regclass($1) is not null", relation))

    def lock(self, name: str) -> None:
        """Take the advisory lock `name`, which keeps out other sessions until the transaction ends."""
        number = int.from_bytes(hashlib.sha256(f"puppi {name}".encode()).digest()[:7], "big")
        self.run(f"select pg_advisory_xact_lock({number})")

    def bind(self, sql: str, params: Sequence[Any]) -> str:
        """Inline parameters as quoted literals, which work in every kind of statement and need no declared type."""
        if not params:
            return sql
        tokens = list(tokenize(sql))
        used = {int(token.text[1:]) for token in tokens if token.kind == "parameter"}
        if used != set(range(1, len(params) + 1)):
            named = ", ".join(f"${number}" for number in sorted(used)) or "no parameter"
            raise PuppiError(f"The SQL uses {named}, and was given {len(params)}. Give one value for each of $1, $2...")
        return "".join(self._literal(params[int(t.text[1:]) - 1]) if t.kind == "parameter" else t.text for t in tokens)

    def _literal(self, value: Any) -> str:
        from psycopg import sql

        if isinstance(value, dict):
            return f"({self._literal(to_json(value))}::jsonb)"
        if isinstance(value, float):
            return f"('{float(value)!r}'::float8)"
        with self.explaining():
            return f"({sql.Literal(list(value) if isinstance(value, tuple) else value).as_string(self.connection)})"

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a transaction, or in a savepoint if one is open already."""
        with self.explaining(), self.connection.transaction():
            yield

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: psycopg.Error) -> PuppiError:
        import psycopg

        state, found = error.sqlstate or "", error.diag
        parts = [found.message_primary or " ".join(str(error).split()), found.message_detail]
        parts += [None if "CASCADE" in (found.message_hint or "") else found.message_hint]
        parts += [found.context if (found.context or "").startswith("COPY") else None]
        message = " ".join(f"{part.rstrip('.')}." for part in parts if part)
        if state == "55P03":
            return TransientError(f"Another session on {self} holds a lock that Puppi needs. End its transaction.")
        if state.startswith(_TRANSIENT_STATES) or (not state and isinstance(error, psycopg.OperationalError)):
            if not self.connected:
                return TransientError(f"The connection to {self} was lost: {message} Check the server, and run again.")
            return TransientError(f"{self} could not finish: {message} Run again.")
        if state == "53100":
            return PuppiError(f"The disk of {self} is full: {message} Free some space, and run again.")
        if state == "54000" and "row is too big" in message:
            return PuppiError(
                f"A row has too many columns for Postgres: {message} That is about 1,000 numbers, or 450 long texts, "
                "that are not null. Nest some in a json column, or store the asset on files."
            )
        if state == "42501":
            return PuppiError(f"{self} refused: {message} Grant that right to the bound user.")
        return PuppiError(f"The SQL failed. {message}")

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def sqlstate(error: PuppiError) -> str | None:
    return getattr(error.__cause__, "sqlstate", None)


def check_name(name: str, what: str) -> str:
    if len(name.encode()) > MAX_NAME_BYTES:
        raise PuppiError(f"{what} {name!r} is over {MAX_NAME_BYTES} bytes, where Postgres would cut it. Shorten it.")
    return name
