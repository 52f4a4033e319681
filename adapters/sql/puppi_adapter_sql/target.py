"""A destination that is a table. Its receipt is a row of `_puppi_receipts`, written in the same transaction."""

from __future__ import annotations

import contextlib
import hashlib
import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from puppi import PuppiError, TransientError
from puppi.plugin import (
    Address,
    Batch,
    Column,
    Connection,
    Drift,
    Environment,
    Owner,
    Receipt,
    Target,
    WriteMode,
    check_owner,
    refuse_newer,
    split_table_name,
)
from puppi_adapter_sql.database import explaining, open_engine
from puppi_adapter_sql.stage import stage, staging_table
from puppi_adapter_sql.types import has_type, suits, type_for, widen_numbers

FORMAT = 1


class TableTarget(Target):
    """A target that is a table in any database that SQLAlchemy reaches."""

    def __init__(self, connection: Connection, address: Address, environment: Environment) -> None:
        if address.path or address.format:
            raise PuppiError(f"Connection {connection.name!r} holds tables. Give the destination `table`, not a file.")
        self._connection, self._address, self._environment = connection, address, environment
        self._engine = open_engine(connection.config, connection.secrets)
        # Not every database has schemas.
        *schema, self._name = (
            split_table_name(address.table) if address.table else ["_".join([environment.name, *address.stable_name])]
        )
        self._schema = next(iter(schema), None)
        self._id = hashlib.sha256(self._name.encode()).hexdigest()
        self._receipts = sa.Table(
            "_puppi_receipts",
            sa.MetaData(),
            sa.Column("target", sa.String(64), primary_key=True),
            sa.Column("attempt", sa.BigInteger, nullable=False),
            sa.Column("record", sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb"), nullable=False),
            schema=self._schema,
        )
        self._is_own_receipt = self._receipts.c.target == self._id

    def __str__(self) -> str:
        return ".".join(filter(None, [self._schema, self._name]))

    def receipt(self) -> Receipt | None:
        with explaining(), self._engine.connect() as db:
            return self._receipt_of(db, self._record(db))

    def drift(self) -> Drift:
        with explaining(), self._engine.connect() as db:
            if (record := self._record(db)) is None:
                return Drift()
            now, was = _types(db, self._reflected(db)), record.get("types", {})
        return Drift(
            missing=tuple(name for name in record["columns"] if name not in now),
            retyped=tuple(name for name in record["columns"] if name in now and was.get(name, now[name]) != now[name]),
        )

    def holds_rows(self) -> bool:
        with explaining(), self._engine.connect() as db:
            return self._has_rows(db)

    def supports_type(self, column: Column) -> bool:
        # Connected first, since some types depend on the server's version.
        with explaining(), self._engine.connect() as db:
            return has_type(column, db.dialect)

    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        self._connection.expect_writable()
        with explaining(), self._engine.connect() as db:
            record = self._record(db)
            if self._receipt_of(db, record) != expected:
                raise self._conflict()
            record = self._prepare(db, batch, record)
            table = self._reflected(db)
            staged = staging_table(table, batch.columns, db.dialect.name) if table is not None else None
            try:
                if staged is not None and batch.columns:
                    staged.create(db)
                    stage(db, staged, batch, str(self))
                    db.commit()
                # First, so that it locks out any other delivery until this one commits.
                claimed = self._receipts.update().where(
                    self._is_own_receipt, self._receipts.c.attempt == record["attempt"]
                )
                if db.execute(claimed.values(attempt=receipt.attempt)).rowcount != 1:
                    raise self._conflict()
                names = [column.name for column in batch.columns]
                if table is not None and staged is not None:
                    _write(
                        db,
                        batch,
                        table,
                        staged,
                        [name for name in record["columns"] if name not in names and name in table.c],
                    )
                types = {n: kind for n, kind in _types(db, table).items() if n in names or n in record["columns"]}
                delivered = {
                    "attempt": receipt.attempt,
                    "content": receipt.content,
                    "columns": sorted(types),
                    "types": types,
                }
                delivered |= {"asset": self._address.asset, "filled": self._has_rows(db)}
                db.execute(
                    self._receipts.update().where(self._is_own_receipt).values(record=json.dumps(record | delivered))
                )
                db.commit()
            finally:
                with contextlib.suppress(sa.exc.SQLAlchemyError):
                    db.rollback()
                    if staged is not None and batch.columns:
                        staged.drop(db)
                        db.commit()

    def _reflected(self, db: sa.Connection) -> sa.Table | None:
        if not sa.inspect(db).has_table(self._name, self._schema):
            return None
        return sa.Table(self._name, sa.MetaData(), schema=self._schema, autoload_with=db, resolve_fks=False)

    def _has_rows(self, db: sa.Connection) -> bool:
        table = sa.table(self._name, schema=self._schema)
        there = sa.inspect(db).has_table(self._name, self._schema)
        return there and db.execute(sa.select(sa.literal(1)).select_from(table).limit(1)).first() is not None

    def _record(self, db: sa.Connection) -> dict[str, Any] | None:
        """Read the record of the last delivery, if any. Raise unless this destination may write the table."""
        found = sa.inspect(db)
        text = (
            db.scalar(sa.select(self._receipts.c.record).where(self._is_own_receipt))
            if found.has_table(self._receipts.name, self._schema)
            else None
        )
        record: dict[str, Any] | None = json.loads(text) if text else None
        if record:
            refuse_newer(f"The receipt of {self}", record.get("format"), FORMAT)
        if not found.has_table(self._name, self._schema):
            return record if record and not record["columns"] and record["owner"] == self._environment.id else None
        owner = Owner(record["owner"], record["environment"], record["asset"]) if record else None
        check_owner(self, owner, self._address, self._environment, field="table", to_adopt="drop it")
        return record

    def _receipt_of(self, db: sa.Connection, record: dict[str, Any] | None) -> Receipt | None:
        if not record or record["content"] is None:
            return None
        # Whoever reads appended rows may clear them away, and they must not come again.
        lost = record["filled"] and record["content"].get("write") != WriteMode.APPEND and not self._has_rows(db)
        return None if lost else Receipt(record["attempt"], record["content"], record["asset"])

    def _create_receipts(self, db: sa.Connection) -> None:
        """Create the table of receipts, unless it exists or another destination's first delivery gets there first."""
        try:
            self._receipts.create(db, checkfirst=True)
        except sa.exc.DBAPIError:
            db.rollback()
            if not sa.inspect(db).has_table(self._receipts.name, self._schema):
                raise

    def _prepare(self, db: sa.Connection, batch: Batch, record: dict[str, Any] | None) -> dict[str, Any]:
        """Create tables and columns in a transaction of their own, since some databases commit when one changes."""
        dialect, table = _dialect(db), self._reflected(db)
        if record is None:
            self._create_receipts(db)
            owner = {"owner": self._environment.id, "environment": self._environment.name, "asset": self._address.asset}
            record = {"format": FORMAT, **owner, "attempt": 0, "content": None, "created": table is None, "columns": []}
            db.execute(self._receipts.delete().where(self._is_own_receipt))
            db.execute(self._receipts.insert().values(target=self._id, attempt=0, record=json.dumps(record)))
        if table is not None and (lost := [name for name in record["columns"] if name not in table.c]):
            # Added again, such a column is empty until the rows commit, and must count as changed if they never do.
            record = record | {"types": record.get("types", {}) | dict.fromkeys(lost, "")}
            own = self._receipts.update().where(self._is_own_receipt, self._receipts.c.attempt == record["attempt"])
            db.execute(own.values(record=json.dumps(record)))
        columns = [sa.Column(c.name, type_for(c, dialect, key=c.name in batch.key)) for c in batch.columns]
        if table is None and columns:
            index = [sa.Index(f"_puppi_{self._id[:16]}", *batch.key)] if batch.key else []
            sa.Table(self._name, sa.MetaData(), *columns, *index, schema=self._schema).create(db)
        for column, new in zip(batch.columns, columns, strict=True) if table is not None else ():
            self._fit(db, table, column, new, created=record["created"])  # type: ignore[arg-type]
        if table is not None and record["created"]:
            widen_numbers(db, table, batch)
        db.commit()
        return record

    def _fit(self, db: sa.Connection, table: sa.Table, column: Column, new: sa.Column[Any], *, created: bool) -> None:
        from alembic.migration import MigrationContext
        from alembic.operations import Operations

        change = Operations(MigrationContext.configure(db))
        if column.name in table.c:
            held = table.c[column.name]
            if suits(column, held.type, db.dialect.name):
                return
            if not created or db.execute(sa.select(sa.literal(1)).where(held.is_not(None)).limit(1)).first():
                raise PuppiError(
                    f"Column {column.name!r} is {held.type} in {self}, and the new rows hold {column.type}. "
                    "Convert it upstream, or change the column's type."
                )
            change.drop_column(self._name, column.name, schema=self._schema)
        change.add_column(self._name, new, schema=self._schema)

    def _conflict(self) -> TransientError:
        return TransientError(f"Another delivery reached {self} first, so this one wrote nothing.")


def _dialect(db: sa.Connection) -> str:
    return "mariadb" if getattr(db.dialect, "is_mariadb", False) else db.dialect.name


def _types(db: sa.Connection, table: sa.Table | None) -> dict[str, str]:
    """Spell each column's type as the database does."""
    return {
        column.name: "unknown" if isinstance(column.type, sa.types.NullType) else column.type.compile(db.dialect)
        for column in (() if table is None else table.c)
    }


def _write(db: sa.Connection, batch: Batch, table: sa.Table, staged: sa.Table, vanished: list[str]) -> None:
    names = [column.name for column in batch.columns]
    rows = sa.select(*(staged.c[name] for name in names))
    if batch.write == WriteMode.REPLACE or (batch.delete_missing and not names):
        db.execute(table.delete())
    elif batch.write == WriteMode.MERGE and names:
        same = sa.and_(*(table.c[name] == staged.c[name] for name in batch.key))
        if batch.delete_missing:
            db.execute(table.delete().where(~sa.exists().where(same).correlate(table)))
        changes: dict[Any, Any] = {table.c[name]: staged.c[name] for name in names if name not in batch.key}
        if changes := changes | {table.c[name]: sa.null() for name in vanished}:
            db.execute(table.update().where(same).values(changes))
        rows = rows.where(~sa.exists().where(same).correlate(staged))
    if names:
        db.execute(table.insert().from_select(names, rows))
