"""Turns a table's changes into deletes and rows, with the very types and values that a select of it gives."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Generator, Iterable, Iterator, Sequence

import pyarrow as pa

from puppi import Ctx
from puppi.plugin import DECIMAL_DIGITS, Column, Rows, TypePolicy, literal, quote
from puppi_adapter_postgres.bulk import stream_copy
from puppi_adapter_postgres.copying import has_timeout
from puppi_adapter_postgres.replication.catalog import SourceTable
from puppi_adapter_postgres.replication.changes import net_changes
from puppi_adapter_postgres.replication.digits import Digits
from puppi_adapter_postgres.results import parse_batch, stream
from puppi_adapter_postgres.server import Server
from puppi_adapter_postgres.types import describe


class RowSender:
    """The sender of one table's changes to `ctx`. Its session's snapshot must see those changes, and no later ones."""

    def __init__(self, ctx: Ctx, server: Server, policy: TypePolicy, table: SourceTable) -> None:
        self._ctx, self._server, self._policy, self._table = ctx, server, policy, table
        self._outputs = describe(server, f"select * from {table.name}", policy)
        by_name = {output.column.name: output for output in self._outputs}
        self._key_outputs = [by_name[name] for name in table.key]
        # The stream spells arrays and records in a way that only the server should parse.
        self._nested = {name for name, output in by_name.items() if output.nested or output.column.children()}
        limited = not policy.supports(Column("", "numeric", DECIMAL_DIGITS + 1))
        # Of the rows that it has sent.
        self.digits = {name: Digits() for name, each in by_name.items() if limited and each.column.type == "numeric"}

    def apply(self, page: pa.Array) -> None:
        """Send what a page of messages comes to."""
        table, names = self._table, [column.name for column in self._table.sent]
        # A partition may have come and gone with its rows, and a label that is new may have been renamed since.
        keys_only = bool(self._nested or table.labels) or table.sent != table.columns or table.partitioned
        changes = net_changes(page, len(names), [names.index(name) for name in table.key], keys_only=keys_only)
        self._delete(changes.deleted_keys)
        if table.partitioned:
            self._delete(changes.unread_keys)
        if changes.rows and len(changes.rows[0]):
            self._ctx.emit(Rows(self._noted([parse_batch(changes.rows, self._outputs)]), policy=self._policy))
        if len(changes.unread_keys[0]):
            same = " and ".join(f"t.{quote(name)} = k.{quote(name)}" for name in table.key)
            self.emit(f"select t.* from ({self._select(changes.unread_keys)}) k join {table.name} t on {same}")

    def emit(self, sql: str) -> None:
        """Send the rows of a select of all the table's columns."""
        with contextlib.closing(self._read(sql)) as batches:
            self._ctx.emit(Rows(self._noted(batches), policy=self._policy))

    def _read(self, sql: str) -> Generator[pa.RecordBatch, None, None]:
        # A cursor is slower, but its short fetches stay within a timeout.
        read = stream if has_timeout(self._server) else stream_copy
        yield from read(self._server, sql, self._policy, lambda: None)

    def _noted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self.digits = {name: digits.joined(Digits.of(batch[name])) for name, digits in self.digits.items()}
            yield batch

    def _delete(self, keys: Sequence[pa.Array]) -> None:
        if not len(keys[0]):
            return
        if self._nested.isdisjoint(self._table.key):
            batches = [parse_batch(keys, self._key_outputs)]
        else:
            batches = list(self._read(self._select(keys)))
        self._ctx.delete(Rows(batches, policy=self._policy))

    def _select(self, keys: Sequence[pa.Array]) -> str:
        """Build a select of keys, from their texts."""
        key, types = self._table.key, {column.name: column.sql_type for column in self._table.columns}
        texts = (json.dumps(values.cast(pa.string()).to_pylist(), ensure_ascii=False) for values in keys)
        lists = ", ".join(f"json_array_elements_text({literal(text)})" for text in texts)
        typed = ", ".join(f"cast({quote(name)} as {types[name]}) as {quote(name)}" for name in key)
        return f"select {typed} from rows from ({lists}) texts({', '.join(map(quote, key))})"
