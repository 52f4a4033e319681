"""Brings one table up to date: from the stream if that can give it exactly, and else by a copy.

Either way, the result is the table as one snapshot sees it. The position that is kept with it may be a little before
that snapshot. Transactions that are read twice do no harm, since each key ends as its last change left it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from puppi import Ctx, PuppiError, TransientError
from puppi.plugin import Environment
from puppi_adapter_postgres.client import server_of
from puppi_adapter_postgres.replication.catalog import Signature, SourceTable, Unpublishable, read_table
from puppi_adapter_postgres.replication.digits import Digits, outgrown
from puppi_adapter_postgres.replication.messages import Backlog, commit_of
from puppi_adapter_postgres.replication.options import Options
from puppi_adapter_postgres.replication.places import Place
from puppi_adapter_postgres.replication.publication import Publication, wait_for_writers
from puppi_adapter_postgres.replication.rows import RowSender
from puppi_adapter_postgres.replication.slots import Slot
from puppi_adapter_postgres.replication.wal import end_of_commits, expect_decodable, flushed, origin_of
from puppi_adapter_postgres.sessions import READ_ONLY_SNAPSHOT

_COPY_TRIES = 3


class Follower:
    """One attempt at a replicated table. It never moves the slot past anything that a table could use."""

    def __init__(self, ctx: Ctx, options: Options, environment: Environment, *, preview: bool) -> None:
        self._ctx, self._options, self._preview = ctx, options, preview
        self._client = ctx.connection(options.connection)
        self._server = server = server_of(self._client, options.connection)
        self._declared_key = tuple(options.primary_key)
        own = options.own_name(server, environment)
        self._base = environment.base
        self._slot = Slot(server, options.slot or own)
        self._publication = Publication(server, options.publication or own, own=options.publication is None)

    def catch_up(self) -> None:
        if self._base:
            self._ctx.log(f"Copying all of {self._options.table}, since a preview leaves the slot alone.")
            return self._copy_alone()
        if self._client.read_only:
            self._ctx.log(
                f"Copying all of {self._options.table}, since {self._options.connection!r} is bound with read_only, "
                "and a slot must be written to. Remove that to replicate.",
                "warn",
            )
            return self._copy_alone()
        expect_decodable(self._server)
        table = self._read_or_withdraw()
        if place := Place.of(self._ctx.state):
            if not (obstacle := self._follow(place)):
                return None
            self._ctx.log(f"Copying {self._options.table} again, since {obstacle}.", "warn")
        if self._preview:
            self._publication.membership(table)
            return self._copy_alone()
        return self._copy()

    def _read(self) -> SourceTable:
        return read_table(self._server, self._options.relation, self._declared_key)

    def _read_or_withdraw(self) -> SourceTable:
        """Describe the table. If it has lost its key since it was published, give the application its updates back."""
        try:
            return self._read()
        except Unpublishable:
            if not self._preview and self._publication.remove(self._options.relation):
                self._ctx.log(
                    f"{self._options.table} has left the publication {self._publication.name}. Another environment's "
                    "may still have it: see pg_publication_tables.",
                    "warn",
                )
            raise

    def _signature(self, table: SourceTable) -> Signature:
        return table.signature(self._publication.membership(table) or "")

    @contextlib.contextmanager
    def _snapshot(self) -> Iterator[SourceTable]:
        """Read the table at one moment. It is locked first, so that it stays as the snapshot's catalog has it."""
        server = self._server
        server.begin(READ_ONLY_SNAPSHOT)
        try:
            server.run(f"lock table {self._options.relation} in access share mode")
            yield self._read()
        finally:
            with contextlib.suppress(PuppiError):
                server.end(commit=False)

    def _follow(self, place: Place) -> str | None:
        """Apply the changes since a place, or say why that would not make the table equal to its source."""
        server, slot = self._server, self._slot
        with self._snapshot() as table:
            origin, signature = origin_of(server), self._signature(table)
            end = end_of_commits(server)
            obstacle = place.obstacle(slot.name, slot.confirmed(), origin, end)
            if obstacle := obstacle or signature.change_since(place.signature):
                return obstacle
            with contextlib.closing(Backlog(table, place.position, end)) as backlog:
                try:
                    with slot.held():
                        backlog.read(server, slot.name, self._publication.name)
                        confirmed = slot.confirmed()
                    if obstacle := place.obstacle(slot.name, confirmed, origin, end):
                        return obstacle
                    if origin != place.origin and not _has_same_past(place, backlog, confirmed or 0):
                        return "the server has restarted, and may have been restored"
                    if backlog.misfit:
                        return "it had other columns or another key for a while"
                    digits = self._apply(table, backlog, place.signature)
                except TransientError:
                    raise
                except PuppiError as error:
                    # The value at fault may be in a row that has changed since, or in another table.
                    return f"its changes could not be applied: {str(error).rstrip('.')}"
        if name := outgrown(place.digits, digits):
            return f"the new numbers in {name!r} need the storage to give that column another type"
        self._ctx.state = Place(
            position=backlog.position,
            slot=slot.name,
            origin=origin,
            signature=signature,
            witness=backlog.before_position.hex() or place.witness or "",
            digits={name: each.joined(place.digits.get(name, each)) for name, each in digits.items()},
        ).to_state()
        return None

    def _apply(self, table: SourceTable, backlog: Backlog, before: Signature) -> dict[str, Digits]:
        """Send the changes, and return the digits of their numbers."""
        sender = self._sender(table)
        for page in backlog.pages():
            sender.apply(page)
        # A partition may have had rows before it was attached.
        if new := [relation.oid for relation in table.relations if str(relation.oid) not in before.storage]:
            bounds = self._server.rows("select pg_get_partition_constraintdef(p) from unnest($1::oid[]) p", new)
            where = " or ".join(f"({bound or 'true'})" for (bound,) in bounds)
            sender.emit(f"select * from {table.name} where {where}")
        return sender.digits

    def _copy(self) -> None:
        """Copy the table, and note a position from which the stream has all that the copy lacks."""
        server = self._server
        for _ in range(_COPY_TRIES):
            self._prepare(table := self._read_or_withdraw())
            signature, origin = self._signature(table), origin_of(server)
            position = end_of_commits(server)
            # One of those may have begun before the table was published, or have its commit logged but not yet shown.
            wait_for_writers(server, table)
            with self._snapshot() as table:
                if signature.membership and self._signature(table) == signature:
                    digits, slot = self._emit_all(table), self._slot.name
                    place = Place(position=position, slot=slot, origin=origin, signature=signature, digits=digits)
                    self._ctx.state = place.to_state()
                    return
        raise TransientError(f"{self._options.table} was altered each time that its copy was to begin. Run again.")

    def _copy_alone(self) -> None:
        """Copy the table with no slot, and so no position to go on from."""
        with self._snapshot() as table:
            self._emit_all(table)
        self._ctx.state = {}

    def _prepare(self, table: SourceTable) -> None:
        """See to it that the table is published, and then that there is a slot."""
        slot, publication = self._slot, self._publication
        slot.expect_room()
        if publication.membership(table) is None:
            publication.expect_rights(table)
            outdated, is_first = flushed(self._server), not publication.exists()
            publication.add(table, slot)
            if is_first:
                # A slot cannot decode changes that are older than its publication.
                with slot.held():
                    slot.advance(outdated)
        if slot.confirmed() is None:
            with self._server.transaction():
                slot.lock()
                # In a restored database, a new slot may begin before the positions that the other tables have.
                if slot.confirmed() is None:
                    publication.touch()
        # Even if it is there, since another attempt may be about to reject it.
        slot.create(publication.contents)

    def _emit_all(self, table: SourceTable) -> dict[str, Digits]:
        """Send the whole table in the place of what is stored, and return the digits of its numbers."""
        self._ctx.truncate()
        sender = self._sender(table)
        sender.emit(f"select * from {table.name}")
        return sender.digits

    def _sender(self, table: SourceTable) -> RowSender:
        if not self._declared_key:
            self._ctx.primary_key = table.key
        return RowSender(self._ctx, self._server, self._client.type_policy, table)


def _has_same_past(place: Place, backlog: Backlog, confirmed: int) -> bool:
    """Say whether what the slot has from before a place is what it had when the table got there."""
    if place.witness is None:
        return confirmed == place.position
    witness = bytes.fromhex(place.witness)
    return backlog.before_start == (witness if witness and commit_of(witness) >= confirmed else b"")
