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
from puppi_adapter_postgres import comments, publications, schemas
from puppi_adapter_postgres.casts import ColumnMapping, target_type
from puppi_adapter_postgres.row_security import RowSecurity
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.storage import PostgresStorage, large_source
from puppi_adapter_postgres.transfer import transfer
from puppi_adapter_postgres.types import definitions, has_type

_RECEIPTS = "_puppi_deliveries"
_STAGED = "pg_temp._puppi_batch"
# The deleted keys as they came, and in the types of the target.
_DELETED, _KEYS = "pg_temp._puppi_deleted_keys", "pg_temp._puppi_held_keys"
# The key, beside those of the receipt in `content`, of the `_layout` that the delivery left.
_LAYOUT = "_puppi_columns"
# The foreign keys by which a delete from a table, and so from its partitions and heirs, changes other tables.
_CASCADES = """
    with recursive tree(id) as (
        select $1::regclass::oid union select inhrelid from pg_inherits join tree on inhparent = id)
    select conname, conrelid::regclass::text from pg_constraint
    where confrelid in (table tree) and conrelid not in (table tree) and confdeltype in ('c', 'n', 'd')
"""
# The columns that take different texts, such as `ann` and `Ann`, for equal.
_CASELESS = """
    select attname from pg_attribute join pg_type t on t.oid = atttypid left join pg_collation c on c.oid = attcollation
    where attrelid = $1::regclass and (not collisdeterministic or typoutput::text ~ 'citext')
"""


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
        self._security = RowSecurity(self._server)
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
        return schemas.qualified(self._schema, _RECEIPTS)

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
        if not self._kind():
            return False
        if self._shows_rows():
            return True
        # Where policies hide rows, the space that they take is the only sign of them.
        parts = "select $1::regclass union select relid from pg_partition_tree($1)"
        size = f"select sum(pg_relation_size(part)) from ({parts}) t(part)"
        hidden = not self._server.allows_row_security and self._security.restricts(self._table, "select")
        return hidden and bool(self._server.value(size, self._table))

    def supports_type(self, column: Column) -> bool:
        return has_type(column)

    def supports_deletes(self) -> bool:
        return True

    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        self._connection.expect_writable()
        server, table = self._server, self._table
        if (record := self._record()) and record.created and batch.write != WriteMode.APPEND:
            publications.identify_if_published(server, table)
        self._create_receipts_table()
        with server.transaction():
            self._stage(batch, _STAGED)
            if batch.deleted:
                self._stage(batch.deleted, _DELETED)
            server.lock(table)
            record = self._record()
            if self._receipt_of(record) != expected:
                raise TransientError(f"Another delivery reached {self} first, so this one wrote nothing.")
            if new := not self._kind():
                server.run(
                    f"create table {table} ({', '.join(f'{quote(c.name)} {target_type(c)}' for c in batch.columns)})"
                )
                publications.identify(server, table)
            created = new or bool(record and record.created)
            values = ColumnMapping(server, table, _STAGED, created).values(batch.columns)
            layout = self._layout()
            delivered = [n for n in dict.fromkeys([*(record.columns if record else ()), *values]) if n in layout]
            if batch.deleted and not new:
                self._delete(batch.deleted.columns)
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
                self._shows_rows(),
                delivered,
            )
            slots = ", ".join(f"${number + 2}" for number in range(len(row)))
            statements = (
                f"delete from {self._receipts} where target = $1::regclass;"
                f"insert into {self._receipts} values ($1::regclass, {slots})"
            )
            server.run(server.bind(statements, [table, *row]))

    def read_comments(self) -> comments.Comments:
        """A table that Puppi did not create is not Puppi's to describe."""
        record = self._record()
        return comments.read(self._server, [self._table]).get(self._table, {}) if record and record.created else {}

    def write_comments(self, changes: comments.Comments) -> None:
        self._connection.expect_writable()
        comments.write(self._server, "table", self._table, changes)

    def close(self) -> None:
        self._server.close()

    def _shows_rows(self) -> bool:
        return bool(self._server.value(f"select true from {self._table} limit 1"))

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
        self._security.expect_own_open(self._schema, _RECEIPTS)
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
        if must_hold and not self._shows_rows():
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

    def _stage(self, batch: Batch, staged: str) -> None:
        from puppi_adapter_postgres.copy_in import copy_in

        server, source = self._server, batch.source
        server.run(f"create table {staged} ({definitions(batch.columns)}) on commit drop")
        same_server = isinstance(source, PostgresStorage) and source.server.options == server.options
        if batch.columns and same_server and not batch.needs_session:
            server.run(f"insert into {staged} {batch.sql}")
        elif batch.columns and (other := large_source(source, batch.sql)):
            transfer(other, batch.sql, server, staged, batch.columns)
        elif batch.columns:
            copy_in(server, staged, batch.rows())
        server.run(f"analyze {staged}")

    def _delete(self, key: Sequence[Column]) -> None:
        """Delete the staged keys. It comes before the rows, since a unique index may take a new key for an old one."""
        ColumnMapping(self._server, self._table, _DELETED, created=False).copy_held(key, _KEYS)
        same = self._same_key({column.name: f"s.{quote(column.name)}" for column in key})
        rows = f"from {self._table} t where exists (select from {_KEYS} s where {same})"
        self._change("delete", f"delete {rows}", f"select {rows}")

    def _write(self, batch: Batch, values: Mapping[str, str], vanished: Sequence[str]) -> None:
        server, table, only_new = self._server, self._table, ""
        if batch.write == WriteMode.REPLACE or (batch.delete_missing and not values):
            self._expect_no_cascade()
            # Not TRUNCATE, which would block readers, and show an empty table to older snapshots.
            self._change("delete", f"delete from {table}", f"select from {table}")
        elif batch.write == WriteMode.MERGE and values:
            same = self._same_key({name: values[name] for name in batch.key if name in values})
            if batch.delete_missing:
                unwanted = f"from {table} t where not exists (select from {_STAGED} s where {same})"
                self._change("delete", f"delete {unwanted}", f"select {unwanted}")
            changes = {name: value for name, value in values.items() if name not in batch.key}
            if changes := changes | dict.fromkeys(vanished, "null"):
                listed = ", ".join(f"{quote(name)} = {value}" for name, value in changes.items())
                differs = " or ".join(f"t.{quote(n)}::text is distinct from ({v})::text" for n, v in changes.items())
                changed = f"{_STAGED} s where {same} and ({differs})"
                self._change(
                    "update", f"update {table} t set {listed} from {changed}", f"select from {table} t, {changed}"
                )
            only_new = f"where not exists (select from {table} t where {same})"
        if values:
            insert = (
                f"insert into {table} ({quote_all(values)}) overriding system value "
                f"select {', '.join(values.values())} from {_STAGED} s {only_new}"
            )
            # With a column to return, the server refuses a row that the next delivery could not see.
            if batch.write != WriteMode.APPEND and self._security.restricts(table, "select"):
                self._security.expect_open(table, "select")
                insert = f"with added as ({insert} returning {quote(next(iter(values)))}) select count(*) from added"
            server.run(insert)

    def _same_key(self, key: Mapping[str, str]) -> str:
        """Build the condition that a row `t` has exactly these values."""
        caseless = [name for (name,) in self._server.rows(_CASELESS, self._table) if name in key]
        exact = (f't.{quote(name)}::text collate "C" = ({key[name]})::text' for name in caseless)
        return " and ".join([*(f"t.{quote(name)} = {value}" for name, value in key.items()), *exact]) or "false"

    def _change(self, command: str, statement: str, rows: str) -> None:
        """Run a delete or an update. Refuse if row-level security keeps it from any of `rows`."""
        server, table = self._server, self._table
        self._security.expect_open(table, "select")
        self._security.expect_open(table, command)
        wanted = server.value(f"select count(*) from ({rows}) r") if self._security.restricts(table, command) else 0
        if (done := server.run(statement).rowcount) < wanted:
            raise PuppiError(
                f"Row-level security lets the bound user {command} only {done:,} of {wanted:,} rows in {self}, so "
                f"nothing was delivered. Give the user a policy for {command} that covers the rows which it can select."
            )

    def _expect_no_cascade(self) -> None:
        for constraint, other in self._server.rows(_CASCADES, self._table):
            raise PuppiError(f'Replacing {self} would change rows of {other}, through {constraint}. Use write="merge".')

    def _index(self, key: Sequence[str]) -> None:
        sql = (
            "select 1 from pg_index where indrelid = $1::regclass and $2::name[] = "
            "array(select attname from unnest(indkey) with ordinality k(n, place) "
            "join pg_attribute on attrelid = indrelid and attnum = n order by place)"
        )
        if not self._server.value(sql, self._table, list(key)):
            self._server.run(f"create index on {self._table} ({quote_all(key)}); analyze {self._table}")
