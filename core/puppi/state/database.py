"""Opens the state database, and brings its schema up to date."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa

from puppi.contracts.errors import PuppiError
from puppi.state.schema import REVISION, metadata

_MIGRATIONS = Path(__file__).parent / "migrations"
_REVISIONS = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


class Database:
    """SQLite in WAL mode. Writers queue, across threads and processes, and readers never wait."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(file)),
            connect_args={"timeout": 120, "isolation_level": None},
            max_overflow=-1,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", _configure)
        self._writer = threading.Lock()
        if self._revision() != REVISION:
            with filelock.FileLock(f"{file}.lock"):
                self._migrate()

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._transaction("begin") as connection:
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._writer, self._transaction("begin immediate") as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except sa.exc.DatabaseError as error:
            full = "full" in str(error.orig) or "I/O" in str(error.orig)
            remedy = "Free some space on its disk." if full else "Check its permissions, or restore it from a backup."
            raise PuppiError(f"Cannot use the state in {self._file}: {error.orig}. {remedy}") from error

    def _revision(self) -> str | None:
        with self.reading() as connection:
            if not sa.inspect(connection).has_table(_REVISIONS.name):
                return None
            return connection.scalar(sa.select(_REVISIONS))

    def _migrate(self) -> None:
        if (found := self._revision()) is None:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("pragma journal_mode = wal")
            with self.writing() as connection:
                metadata.create_all(connection)
                _REVISIONS.create(connection, checkfirst=True)
                connection.execute(_REVISIONS.insert().values(version_num=REVISION))
        elif not any(_MIGRATIONS.glob(f"versions/r{found}_*.py") if found.isdigit() else ()):
            raise PuppiError(
                f"The state in {self._file} has format version {found}, and this Puppi reads up to {REVISION}. "
                "Upgrade Puppi to open it."
            )
        elif found != REVISION:
            with self.writing() as connection:
                upgrade(connection)


def upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


def _configure(connection: Any, _record: object) -> None:
    # Full, since files are deleted on the strength of a commit, which must then outlast a power cut.
    connection.execute("pragma synchronous = full")
    connection.execute("pragma foreign_keys = on")
