"""A destination that is a table. Its receipt is a row of `_puppi_receipts`, written in the same transaction."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGTEXT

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
from puppi_adapter_sql import guards, mysql
from puppi_adapter_sql.database import MYSQL, explaining, open_engine
from puppi_adapter_sql.deletes import delete_keys, fill_keys
from puppi_adapter_sql.layout import create_table, fit_table, spelled_types
from puppi_adapter_sql.reflection import reflect
from puppi_adapter_sql.stage import fill_rows, staging
from puppi_adapter_sql.types import has_type
from puppi_adapter_sql.writes import write

FORMAT = 1


class TableTarget(Target):
    """A target that is a table, reached through SQLAlchemy."""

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
            sa.Column("record", sa.Text().with_variant(LONGTEXT(), *MYSQL), nullable=False),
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
            now, was = spelled_types(db, self._reflected(db)), record.get("types", {})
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

    def supports_deletes(self) -> bool:
        return True

    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        self._connection.expect_writable()
        with explaining(), self._engine.connect() as db:
            guards.expect_capable(db.dialect, batch)
            if db.dialect.name in MYSQL:
                mysql.prepare_to_write(db)
            record = self._record(db)
            if self._receipt_of(db, record) != expected:
                raise self._conflict()
            record = self._prepare(db, batch, record)
            table, names = self._reflected(db), [column.name for column in batch.columns]
            deleted = batch.deleted
            with staging(db, table, batch, fill_rows) as staged, staging(db, table, deleted, fill_keys) as keys:
                # First, so that it locks out any other delivery until this one commits.
                if db.execute(self._update(record).values(attempt=receipt.attempt)).rowcount != 1:
                    raise self._conflict()
                if table is not None:
                    if deleted and keys is not None:
                        delete_keys(db, table, keys, deleted)
                    vanished = [name for name in record["columns"] if name not in names and name in table.c]
                    write(db, batch, table, staged, vanished)
                types = {n: kind for n, kind in spelled_types(db, table).items() if n in (*names, *record["columns"])}
                record |= {"attempt": receipt.attempt, "content": receipt.content, "asset": self._address.asset}
                record |= {"columns": sorted(types), "types": types, "filled": self._has_rows(db)}
                db.execute(self._update(record).values(record=json.dumps(record)))
                db.commit()

    def _update(self, record: dict[str, Any]) -> sa.Update:
        """Start an update of the receipt, which changes nothing unless that is still from the record's attempt."""
        return self._receipts.update().where(self._is_own_receipt, self._receipts.c.attempt == record["attempt"])

    def _reflected(self, db: sa.Connection) -> sa.Table | None:
        if not sa.inspect(db).has_table(self._name, self._schema):
            return None
        return reflect(db, self._name, self._schema)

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
        if db.dialect.name in MYSQL:
            self._receipts.dialect_kwargs.update(mysql.table_options(db))
        try:
            self._receipts.create(db, checkfirst=True)
        except sa.exc.DBAPIError:
            db.rollback()
            if not sa.inspect(db).has_table(self._receipts.name, self._schema):
                raise

    def _prepare(self, db: sa.Connection, batch: Batch, record: dict[str, Any] | None) -> dict[str, Any]:
        """Create tables and columns in a transaction of their own, since some databases commit when one changes."""
        if (table := self._reflected(db)) is not None:
            guards.expect_safe(db, table, batch)
        if record is None:
            self._create_receipts(db)
            owner = {"owner": self._environment.id, "environment": self._environment.name, "asset": self._address.asset}
            record = {"format": FORMAT, **owner, "attempt": 0, "content": None, "created": table is None, "columns": []}
            db.execute(self._receipts.delete().where(self._is_own_receipt))
            db.execute(self._receipts.insert().values(target=self._id, attempt=0, record=json.dumps(record)))
        if table is not None and (lost := [name for name in record["columns"] if name not in table.c]):
            # Added again, such a column is empty until the rows commit, and must count as changed if they never do.
            record = record | {"types": record.get("types", {}) | dict.fromkeys(lost, "")}
            db.execute(self._update(record).values(record=json.dumps(record)))
        index = f"_puppi_{self._id[:16]}"
        if table is not None:
            fit_table(db, table, batch, index, created=record["created"])
        elif batch.columns:
            create_table(db, self._name, self._schema, batch, index)
        db.commit()
        guards.expect_rollback(db, self._receipts, self._is_own_receipt)
        return record

    def _conflict(self) -> TransientError:
        return TransientError(f"Another delivery reached {self} first, so this one wrote nothing.")
