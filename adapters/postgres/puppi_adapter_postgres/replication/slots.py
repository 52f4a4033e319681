"""A replication slot, which keeps the server's log until it is told to move on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from puppi import PuppiError, TransientError
from puppi.plugin import literal
from puppi_adapter_postgres.replication.wal import lsn
from puppi_adapter_postgres.server import Server

_STATUS = """
    select slot_name, database = current_database() and plugin = 'pgoutput' and not temporary
            and to_jsonb(s) ->> 'two_phase' is distinct from 'true',
        (confirmed_flush_lsn - '0/0')::bigint, (pg_current_wal_lsn() - restart_lsn)::bigint,
        wal_status = 'lost' or restart_lsn is null or to_jsonb(s) ->> 'invalidation_reason' is not null
    from pg_replication_slots s
"""
_SPARE = "select current_setting('max_replication_slots')::int - count(*) from pg_replication_slots"
_NOTABLE_BYTES = 2**20
_CREATE_TRIES = 3


class SlotStatus(NamedTuple):
    name: str
    # Whether it is a lasting slot of this database, for pgoutput, that gives only what is committed.
    suits: bool
    # Commits from here on can still be read. None while it is being created.
    confirmed: int | None
    # The bytes of WAL that the server keeps for it.
    held: int | None
    # Whether the server has removed WAL that it needs.
    invalid: bool


def slots_named(server: Server, start: str) -> list[SlotStatus]:
    """List the database's slots whose names start so."""
    where = "where starts_with(slot_name, $1) and database = current_database() order by 1"
    return [SlotStatus(*row) for row in server.rows(f"{_STATUS} {where}", start)]


class Slot:
    """A slot by its name. It may not exist."""

    def __init__(self, server: Server, name: str) -> None:
        self._server, self.name = server, name

    def status(self) -> SlotStatus | None:
        found = next(
            (SlotStatus(*row) for row in self._server.rows(f"{_STATUS} where slot_name = $1", self.name)), None
        )
        if found and not found.suits:
            raise PuppiError(
                f"The slot {self.name!r} is not a lasting slot of this database with the plugin pgoutput and no "
                "two_phase. Name one that is, or leave `slot` out."
            )
        return found

    def confirmed(self) -> int | None:
        """Return the position from which it can be read, or None if it cannot be."""
        found = self.status()
        return found.confirmed if found and not found.invalid else None

    def lock(self) -> None:
        """Wait for the slot, which one session can use at a time, and keep it until the transaction ends."""
        server, patience = self._server, self._server.value("show lock_timeout")
        server.run("set local lock_timeout = 0; set local statement_timeout = 0")
        server.lock(f"slot {self.name}")
        server.run(f"set local lock_timeout = {literal(patience)}")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Lock the slot for a block, which must change nothing else."""
        server = self._server
        with contextlib.ExitStack() as stack:
            if not server.session.in_transaction:
                stack.enter_context(server.transaction())
            # Going back to the savepoint gives up the lock and the settings, even if the transaction goes on.
            with server.explaining(), server.connection.transaction(force_rollback=True):
                self.lock()
                yield

    def expect_room(self) -> None:
        if self.status() is None and self._server.value(_SPARE) <= 0:
            raise PuppiError(
                f"{self._server} has no free replication slot. Raise max_replication_slots, or drop one that is unused."
            )

    def create(self, published: Callable[[], object]) -> None:
        """Make it, unless it can be read already. The server first waits for the writes under way.

        A slot may never learn of a change to the catalog that commits meanwhile, and would then leave out the rows that
        this has published. So it is kept only if `published` gives the same before and after.
        """
        with self.held():
            if self.confirmed() is not None:
                return
            if self.status():
                self._drop()
            for _ in range(_CREATE_TRIES):
                before = published()
                self._server.rows("select pg_create_logical_replication_slot($1, 'pgoutput')", self.name)
                if published() == before:
                    return
                self._drop()
        raise TransientError(
            f"The publication or a partition was altered each time that the slot {self.name} was created. Run again."
        )

    def drop(self) -> None:
        with self.held():
            if self.status():
                self._drop()

    def advance(self, position: int) -> None:
        """Let go of the commits before a position, for good. Call it while the slot is `held`."""
        statement = f"select pg_replication_slot_advance({literal(self.name)}, {lsn(position)})"
        if (confirmed := self.confirmed()) is None or position <= confirmed:
            return
        self._server.run(statement)
        # The first call moves the start of the kept WAL by one step only, and the second as far as it can go.
        if (found := self.status()) and (found.held or 0) > _NOTABLE_BYTES:
            self._server.run(statement)

    def _drop(self) -> None:
        self._server.run(f"select pg_drop_replication_slot({literal(self.name)})")
