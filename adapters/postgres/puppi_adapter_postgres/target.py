"""A destination that is a table. Its receipt is a row of `_puppi_deliveries` in the same schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
    quote,
    quote_all,
    refuse_newer,
    split_table_name,
)
from puppi_adapter_postgres import schemas
from puppi_adapter_postgres.casts import ColumnMapping, target_type
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.storage import PostgresStorage
from puppi_adapter_postgres.types import has_type

_STAGED = "pg_temp._puppi_batch"
# The key, beside those of the receipt in `content`, of the `_layout` that the delivery left.
_LAYOUT = "_puppi_columns"


class _Record(NamedTuple):
    """A row of `_puppi_deliveries`, with the fields in the order of `_COLUMNS`."""

    format: int
    owner: str
    environment: str
    asset: str
    attempt: int
    content: dict[str, Any]
    # Whether Puppi made the table, whether it left rows in it, and every column that it has delivered.
    created: bool
    filled: bool
    columns: list[str]


_COLUMNS = {
    "format": "integer",
    "owner": "text",
    "environment": "text",
    "asset": "text",
    "attempt": "bigint",
    "content": "jsonb",
    "created": "boolean",
    "filled": "boolean",
    "columns": "text[]",
}


class TableTarget(Target):
    """A target that is a Postgres table."""

    def __init__(self, connection: Connection, address: Address, environment: Environment) -> None:
        if address.path or address.format:
            raise PuppiError(f"Connection {connection.name!r} holds tables. Give the destination `table`, not a file.")
        self._connection, self._address, self._environment = connection, address, environment
        self._server = Server(connection.config, connection.secrets)
        schema, name = address.stable_name
        self._parts = split_table_name(address.table) if address.table else [f"{environment.name}_{schema}", name]

    def __str__(self) -> str:
        return ".".join(self._parts)

    @property
    def _schema(self) -> str:
        if len(self._parts) == 1:
            sql = (
                "select nspname from pg_namespace n join pg_class c on n.oid = relnamespace where c.oid = "
                "to_regclass($1)"
            )
            found = self._server.value(sql, quote(self._parts[0])) or self._server.value("select current_schema()")
            self._parts.insert(0, found or "public")
        return self._parts[0]

    @property
    def _table(self) -> str:
        return schemas.qualified(self._schema, self._parts[-1])

    @property
    def _receipts(self) -> str:
        return schemas.qualified(self._schema, "_puppi_deliveries")

    def receipt(self) -> Receipt | None:
        return self._receipt_of(self._record())

    def drift(self) -> Drift:
        if (record := self._record()) is None:
            return Drift()
        now, was = self._layout(), record.content.get(_LAYOUT, {})
        return Drift(
            missing=tuple(name for name in record.columns if name not in now),
            retyped=tuple(name for name in record.columns if name in now and was.get(name, now[name]) != now[name]),
        )

    def holds_rows(self) -> bool:
        return bool(self._kind() and self._server.value(f"select true from {self._table} limit 1"))

    def supports_type(self, column: Column) -> bool:
        return has_type(column)

    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        self._connection.expect_writable()
        server, table = self._server, self._table
        self._record()
        self._create_receipts_table()
        with server.transaction():
            self._stage(batch)
            server.lock(table)
            record = self._record()
            if self._receipt_of(record) != expected:
                raise TransientError(f"Another delivery reached {self} first, so this one wrote nothing.")
            if new := not self._kind():
                server.run(
                    f"create table {table} ({', '.join(f'{quote(c.name)} {target_type(c)}' for c in batch.columns)})"
                )
            created = new or bool(record and record.created)
            values = ColumnMapping(server, table, _STAGED, created).values(batch.columns)
            layout = self._layout()
            delivered = [n for n in dict.fromkeys([*(record.columns if record else ()), *values]) if n in layout]
            self._write(batch, values, [name for name in delivered if name not in values])
            if created and batch.key and values:
                self._index(batch.key)
            environment = self._environment
            row = _Record(
                schemas.FORMAT,
                environment.id,
                environment.name,
                self._address.asset,
                receipt.attempt,
                receipt.content | {_LAYOUT: {name: layout[name] for name in delivered}},
                created,
                self.holds_rows(),
                delivered,
            )
            slots = ", ".join(f"${number + 2}" for number in range(len(row)))
            statements = (
                f"delete from {self._receipts} where target = $1::regclass;"
                f"insert into {self._receipts} values ($1::regclass, {slots})"
            )
            server.run(server.bind(statements, [table, *row]))

    def close(self) -> None:
        self._server.close()

    def _kind(self) -> str | None:
        found: str | None = self._server.value(
            "select relkind::text from pg_class c join pg_namespace n on n.oid = relnamespace "
            "where nspname = $1 and relname = $2",
            self._schema,
            self._parts[-1],
        )
        return found

    def _layout(self) -> dict[str, str]:
        """Spell each column's type, with its number, which shows one that was dropped and added again."""
        sql = (
            "select attname, attnum || ' ' || format_type(atttypid, atttypmod) from pg_attribute "
            "where attrelid = $1::regclass and attnum > 0 and not attisdropped"
        )
        return {row[0]: row[1] for row in self._server.rows(sql, self._table)}

    def _record(self) -> _Record | None:
        """Read the record of the last delivery, if any. Raise unless this destination may write the table."""
        server = self._server
        schemas.is_ours(server, self._schema, self._environment)
        if not (kind := self._kind()):
            return None
        if kind not in "rp":
            raise PuppiError(f"{self} exists, and is not a table. Drop it, or set `table` to another name.")
        sql = f"select {quote_all(_COLUMNS)} from {self._receipts} where target = $1::regclass"
        found = server.rows(sql, self._table) if server.has(self._receipts) else []
        if record := _Record(*found[0]) if found else None:
            refuse_newer(f"The receipt of {self}", record.format, schemas.FORMAT)
        owner = Owner(record.owner, record.environment, record.asset) if record else None
        to_adopt = f"drop it, or delete its row in {self._receipts}"
        check_owner(self, owner, self._address, self._environment, field="table", to_adopt=to_adopt)
        return record

    def _receipt_of(self, record: _Record | None) -> Receipt | None:
        if record is None:
            return None
        # Whoever reads appended rows may clear them away, and they must not come again.
        must_hold = record.filled and record.content.get("write") != WriteMode.APPEND
        if must_hold and not self._server.value(f"select true from {self._table} limit 1"):
            return None
        content = {name: value for name, value in record.content.items() if name != _LAYOUT}
        return Receipt(record.attempt, content, record.asset)

    def _create_receipts_table(self) -> None:
        server = self._server
        if self._address.table is None:
            schemas.claim(server, self._schema, self._environment)
        if not server.has(self._receipts):
            with server.transaction():
                schemas.create(server, self._schema)
                columns = ", ".join(f"{name} {kind}" for name, kind in _COLUMNS.items())
                server.run(f"create table if not exists {self._receipts} (target regclass primary key, {columns})")

    def _stage(self, batch: Batch) -> None:
        from puppi_adapter_postgres.copy_in import copy_in, definitions

        server, source = self._server, batch.source
        server.run(f"create table {_STAGED} ({definitions(batch.columns)}) on commit drop")
        same_server = isinstance(source, PostgresStorage) and source.server.options == server.options
        if batch.columns and same_server and not batch.needs_session:
            server.run(f"insert into {_STAGED} {batch.sql}")
        elif batch.columns:
            copy_in(server, _STAGED, batch.rows())
        server.run(f"analyze {_STAGED}")

    def _write(self, batch: Batch, values: Mapping[str, str], vanished: Sequence[str]) -> None:
        server, table, only_new = self._server, self._table, ""
        if batch.write == WriteMode.REPLACE or (batch.delete_missing and not values):
            self._expect_no_cascade()
            # Not TRUNCATE, which would block readers, and show an empty table to older snapshots.
            server.run(f"delete from {table}")
        elif batch.write == WriteMode.MERGE and values:
            same = " and ".join(f"t.{quote(name)} = {values[name]}" for name in batch.key if name in values) or "false"
            if batch.delete_missing:
                server.run(f"delete from {table} t where not exists (select from {_STAGED} s where {same})")
            changes = {name: value for name, value in values.items() if name not in batch.key}
            if changes := changes | dict.fromkeys(vanished, "null"):
                listed = ", ".join(f"{quote(name)} = {value}" for name, value in changes.items())
                differs = " or ".join(f"t.{quote(n)}::text is distinct from ({v})::text" for n, v in changes.items())
                server.run(f"update {table} t set {listed} from {_STAGED} s where {same} and ({differs})")
            only_new = f"where not exists (select from {table} t where {same})"
        if values:
            server.run(
                f"insert into {table} ({quote_all(values)}) overriding system value "
                f"select {', '.join(values.values())} from {_STAGED} s {only_new}"
            )

    def _expect_no_cascade(self) -> None:
        sql = (
            "select conname, conrelid::regclass::text from pg_constraint "
            "where confrelid = $1::regclass and conrelid <> confrelid and confdeltype in ('c', 'n', 'd')"
        )
        for constraint, other in self._server.rows(sql, self._table):
            raise PuppiError(f'Replacing {self} would change rows of {other}, through {constraint}. Use write="merge".')

    def _index(self, key: Sequence[str]) -> None:
        sql = (
            "select 1 from pg_index where indrelid = $1::regclass and $2::name[] = "
            "array(select attname from unnest(indkey) with ordinality k(n, place) "
            "join pg_attribute on attrelid = indrelid and attnum = n order by place)"
        )
        if not self._server.value(sql, self._table, list(key)):
            self._server.run(f"create index on {self._table} ({quote_all(key)}); analyze {self._table}")
