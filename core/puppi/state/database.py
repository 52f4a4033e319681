"""Opens the state database, and brings its schema up to date."""

from __future__ import annotations

import contextlib
import functools
import re
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from puppi.errors import PuppiError, TransientError
from puppi.state import postgres
from puppi.state.group_commit import GroupCommit
from puppi.state.schema import REVISION, metadata

_MIGRATIONS = Path(__file__).parent / "migrations"
_REVISIONS = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))
_OUTAGE_SECONDS = 60
# How long SQLite waits for another writer, and for the readers of its log.
_WRITER_SECONDS, _READER_SECONDS = 120, 5


class StateFull(PuppiError):
    """The disk has no room for a change to the state."""


class Database:
    """A SQLite file in WAL mode, or Postgres. Writers queue, across threads and processes, and readers never wait."""

    def __init__(self, place: Path | str) -> None:
        url = _url(place)
        # Whether engines on other machines may be using it too.
        self.shared = url.get_backend_name() == "postgresql"
        self._name = f"{url.host or ''}:{url.port or 5432}/{url.database or ''}" if self.shared else str(url.database)
        self.file = Path(self._name)
        sessions = postgres.Sessions()
        self._engine = sa.create_engine(
            url,
            connect_args=postgres.OPTIONS if self.shared else {"timeout": _WRITER_SECONDS, "isolation_level": None},
            # Given a bare method, psycopg would use that of the first database for every later one.
            json_serializer=functools.partial(sessions.to_json) if self.shared else None,
            max_overflow=-1,
            hide_parameters=True,
            pool_pre_ping=self.shared,
        )
        sa.event.listen(self._engine, "connect", sessions.configure if self.shared else _configure_sqlite)
        if not self.shared:
            sa.event.listen(self._engine, "do_connect", _connect_sqlite)
            sa.event.listen(self._engine, "checkin", _close_if_exclusive)
        self._patience, begin = 0, postgres.BEGIN_WRITING if self.shared else "begin immediate"
        self._writers = GroupCommit(lambda: self._transaction(begin, self._patience))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            with self.reading() as connection:
                found = _revision(connection)
            if self.shared:
                sessions.check_encoding(self._name, new=found is None)
            if found != REVISION:
                self._migrate()
            on_failure.pop_all()
        self._patience = _OUTAGE_SECONDS if self.shared else 0

    @contextlib.contextmanager
    def reading(self, *, wait: bool = True) -> Iterator[sa.Connection]:
        begin = postgres.BEGIN_READING if self.shared else "begin"
        with self._explaining(), self._transaction(begin, self._patience * wait) as connection:
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._explaining(), self._writers.writing() as connection:
            yield connection

    def compact(self) -> bool:
        """Rewrite a SQLite file without its free space, and empty its log. Return False if a reader prevents that."""
        if self.shared:
            return True
        with self._writers.alone(), self._explaining(), self._connect(0) as connection:
            connection.exec_driver_sql("vacuum")
            connection.exec_driver_sql(f"pragma busy_timeout = {_READER_SECONDS * 1000}")
            is_busy = connection.exec_driver_sql("pragma wal_checkpoint(truncate)").scalar()
            connection.exec_driver_sql(f"pragma busy_timeout = {_WRITER_SECONDS * 1000}")
        return not is_busy

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _transaction(self, begin: str, patience: float) -> Iterator[sa.Connection]:
        with self._connect(patience) as connection, connection.begin():
            connection.exec_driver_sql(begin)
            yield connection

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            fault = f"Cannot use the state in {self._name}: {' '.join(str(error.orig).split())}."
            if self.shared and (remedy := postgres.remedy_for(fault)):
                raise PuppiError(f"{fault} {remedy}") from error
            if self.shared and isinstance(error, sa.exc.OperationalError):
                raise TransientError(f"{fault} Check that the server is up, and the state's URL.") from error
            if re.search("full|I/O", str(error.orig)):
                raise StateFull(f"{fault} Free some space on its disk, as `puppi gc` does.") from error
            raise PuppiError(f"{fault} Check its permissions, or restore it from a backup.") from error

    def _connect(self, patience: float) -> sa.Connection:
        """Connect, and wait out a restart of the server, so that runs under way can go on."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return self._engine.connect()
            except sa.exc.OperationalError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.5)

    def _migrate(self) -> None:
        if not self.shared:
            import filelock

            with filelock.FileLock(f"{self._name}.lock"), self._engine.connect() as connection:
                connection.exec_driver_sql("pragma journal_mode = wal")
        with self.writing() as connection:
            if self.shared and not sa.inspect(connection).has_schema(postgres.SCHEMA):
                connection.execute(sa.schema.CreateSchema(postgres.SCHEMA))
            if (found := _revision(connection)) is None:
                metadata.create_all(connection)
                _REVISIONS.create(connection, checkfirst=True)
                connection.execute(_REVISIONS.insert().values(version_num=REVISION))
            elif not any(_MIGRATIONS.glob(f"versions/r{found}_*.py") if found.isdigit() else ()):
                raise PuppiError(
                    f"The state in {self._name} has format version {found}, and this Puppi reads up to {REVISION}. "
                    "Upgrade Puppi to open it."
                )
            elif found != REVISION:
                upgrade(connection)


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)


def _url(place: Path | str) -> sa.URL:
    if isinstance(place, Path):
        return sa.URL.create("sqlite", database=str(place))
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(place)
        if url.get_backend_name() in ("postgres", "postgresql") and "@" not in f"{url.host}{url.database}":
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database and Path(url.database).parent.is_dir():
            return sa.URL.create("sqlite", database=str(Path(url.database).resolve()))
    raise PuppiError(
        "The state's URL is not valid. Write postgresql://user:password@host/database, with special characters "
        "percent-encoded, or sqlite:///FILE in a folder that exists."
    )


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_REVISIONS.name):
        return None
    return connection.scalar(sa.select(_REVISIONS))


def _connect_sqlite(_dialect: object, record: Any, arguments: Any, options: Any) -> sqlite3.Connection:
    """Connect. On a disk too full for the log's shared index, keep that in memory, which shuts all others out."""
    connection: sqlite3.Connection = sqlite3.connect(*arguments, **options)
    try:
        connection.execute("pragma schema_version").fetchall()
    except sqlite3.Error as error:
        connection.close()
        if not error.sqlite_errorname.startswith(("SQLITE_IOERR_SHM", "SQLITE_FULL")):
            raise
        connection = sqlite3.connect(*arguments, **options)
        connection.execute("pragma locking_mode = exclusive")
        record.info["exclusive"] = True
    return connection


def _close_if_exclusive(_connection: object, record: Any) -> None:
    if record.info.pop("exclusive", False):
        record.invalidate()


def _configure_sqlite(connection: Any, _record: object) -> None:
    # Full, since files are deleted on the strength of a commit, which must then outlast a power cut.
    connection.execute("pragma synchronous = full")
    connection.execute("pragma foreign_keys = on")
