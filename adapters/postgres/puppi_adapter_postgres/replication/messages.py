"""Reads one table's messages from a slot, in version 1 of pgoutput's protocol, and moves nothing."""

from __future__ import annotations

import array
import selectors
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from puppi.plugin import literal, quote
from puppi_adapter_postgres.copying import copying
from puppi_adapter_postgres.fetching import Pages
from puppi_adapter_postgres.replication.catalog import SourceTable
from puppi_adapter_postgres.replication.wal import lsn
from puppi_adapter_postgres.server import Server

_PAGE_MESSAGES, _PAGE_BYTES = 50_000, 8_000_000
_BEGIN, _RELATION = b"BR"
# In a binary COPY, each value follows a count of fields and its length. The first also follows the file's header.
MESSAGE_AT, _FILE_HEADER = 6, 19
_COMMIT_AND_XID = struct.Struct(">xQ8xI")
_TYPE = struct.Struct(">Ii")
_XIDS = 2**32
# A transaction that outgrows this goes through the server's disk a change at a time, which takes three times as long.
_MORE_MEMORY = """
    select set_config(name, '256MB', true) from pg_settings
    where name = 'logical_decoding_work_mem' and source = 'default'
"""


class Visibility(NamedTuple):
    """The transactions that a snapshot sees, by the 32-bit ids that the stream has."""

    following: int
    running: frozenset[int]

    @classmethod
    def current(cls, server: Server) -> Visibility:
        _, following, running = server.value("select pg_current_snapshot()::text").split(":")
        return cls(int(following) % _XIDS, frozenset(int(xid) % _XIDS for xid in running.split(",") if xid))

    def sees(self, xid: int) -> bool:
        return (xid - self.following) % _XIDS >= _XIDS // 2 and xid not in self.running


class Backlog:
    """A table's changes from the position `start` on that the session's snapshot sees. They wait on disk."""

    def __init__(self, table: SourceTable, start: int, end: int) -> None:
        self._table, self._start, self._end = table, start, end
        self._pages = Pages()
        # Where to go on from: the end, or else the first commit that the snapshot is too old for.
        self.position = end
        # The messages that began the last transactions before `start` and before `position`.
        self.before_start = self.before_position = b""
        # Whether a change came while the table had other columns or another key.
        self.misfit = False

    def read(self, server: Server, slot: str, publication: str) -> None:
        """Take the changes from a slot, which the caller holds."""
        changes = (
            f"pg_logical_slot_peek_binary_changes({literal(slot)}, {lsn(self._end)}, null, "
            f"'proto_version', '1', 'publication_names', {literal(quote(publication))})"
        )
        own = [rf"'\x{kind:02x}{self._table.oid:08x}'" for kind in b"RIUD"]
        wanted = f"get_byte(data, 0) = {_BEGIN} or substring(data for 5) in ({', '.join(own)})"
        visibility = Visibility.current(server)
        server.run(_MORE_MEMORY)
        with server.explaining(), copying(server, f"select data from {changes} where {wanted}", "binary") as pgconn:
            self._sort(_rows(pgconn), visibility)

    def pages(self) -> Iterator[pa.Array]:
        """Yield the inserts, updates and deletes in order. Each starts at `MESSAGE_AT`."""
        return (page[0] for page in (self._pages if self._pages.rows else ()))

    def close(self) -> None:
        self._pages.close()

    def _sort(self, rows: Iterator[Any], visibility: Visibility) -> None:
        data, ends, wanted, fits = bytearray(), array.array("i", [0]), False, False
        for row in rows:
            if (kind := row[MESSAGE_AT]) == _BEGIN:
                wanted = self._begin(bytes(row[MESSAGE_AT:]), visibility)
            elif kind == _RELATION:
                fits = self._fits(bytes(row[MESSAGE_AT:]))
            elif wanted and not fits:
                self.misfit = True
            elif wanted:
                data += row
                ends.append(size := len(data))
                if size >= _PAGE_BYTES or len(ends) > _PAGE_MESSAGES:
                    self._add_page(data, ends)
                    data, ends = bytearray(), array.array("i", [0])
        if data:
            self._add_page(data, ends)

    def _begin(self, message: bytes, visibility: Visibility) -> bool:
        """Note the start of a transaction, and say whether its changes are wanted."""
        commit, xid = _COMMIT_AND_XID.unpack(message)
        if commit < self._start:
            self.before_start = self.before_position = message
            return False
        if not (seen := visibility.sees(xid)):
            self.position = min(self.position, commit)
        if commit < self.position:
            self.before_position = message
        return seen

    def _fits(self, message: bytes) -> bool:
        """Say whether the description of the table that comes before its changes is the catalog's."""
        # After the schema and the name come the kind of identity, and the count of columns.
        rest, columns, identity = message[5:].split(b"\0", 2)[2][3:], [], set()
        while rest:
            name, _, after = rest[1:].partition(b"\0")
            columns.append((name.decode(errors="replace"), *_TYPE.unpack_from(after)))
            identity |= {columns[-1][0]} if rest[0] else set()
            rest = after[_TYPE.size :]
        return columns == [(c.name, c.type, c.modifier) for c in self._table.sent] and identity >= {*self._table.key}

    def _add_page(self, data: bytearray, ends: array.array[int]) -> None:
        page = pa.Array.from_buffers(pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), pa.py_buffer(data)])
        self._pages.add(pa.record_batch([page], ["message"]))


def _rows(pgconn: Any) -> Iterator[Any]:
    """Yield the rows of a binary COPY, without the header of its file or the two bytes that end it."""
    take, header = pgconn.get_copy_data, _FILE_HEADER
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        while True:
            size, row = take(1)
            if size > header + MESSAGE_AT:
                yield row[header:] if header else row
                header = 0
            elif size < 0:
                return
            elif not size:
                selector.select()
                pgconn.consume_input()


def commit_of(begin: bytes) -> int:
    """Return the position of the commit of the transaction that a message begins."""
    return int(_COMMIT_AND_XID.unpack(begin)[0])
