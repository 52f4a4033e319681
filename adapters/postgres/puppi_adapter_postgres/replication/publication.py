"""The publication that says which tables' changes a slot gives."""

from __future__ import annotations

import time
from collections.abc import Sequence

from puppi import PuppiError, TransientError
from puppi.plugin import quote
from puppi_adapter_postgres.replication.catalog import SourceTable
from puppi_adapter_postgres.replication.slots import Slot
from puppi_adapter_postgres.server import Server, sqlstate

# Each row's `xmin` shows a change that has been undone since.
_MEMBERSHIP = """
    with family as (select $2::oid as oid union select relid from pg_partition_ancestors($2::oid))
    select pubinsert and pubupdate and pubdelete, pubviaroot,
        (select to_jsonb(t) from pg_publication_tables t
        where t.pubname = p.pubname and (schemaname, tablename) = (nspname, relname)),
        concat_ws('/', p.oid, p.xmin, (
            select string_agg(concat(d.objid, ':', d.xmin), ',' order by d.objid, d.xmin::text) from pg_depend d
            where (classid, objid) in (
                    select tableoid, oid from pg_publication_rel where prpubid = p.oid and prrelid in (table family))
                and refclassid = 'pg_publication'::regclass {by_schema}))
    from pg_publication p, pg_class c join pg_namespace n on n.oid = relnamespace where pubname = $1 and c.oid = $2::oid
"""
# From Postgres 15, a publication may have whole schemas, which a table can leave and join.
_BY_SCHEMA = """
    or (classid, objid) in (
        select tableoid, oid from pg_publication_namespace where pnpubid = p.oid and pnnspid = n.oid)
    or (classid, objid, refclassid) = (c.tableoid, c.oid, n.tableoid)
        and exists (select from pg_publication_namespace where pnpubid = p.oid)
"""
_LISTED = """
    select prrelid, prrelid::regclass::text from pg_publication_rel join pg_publication p on p.oid = prpubid
    where pubname = $1
"""
_CONTENTS = """
    select md5(string_agg(entry, ',' order by entry)) from (
        select xmin::text from pg_publication where pubname = $1
        union all select t::text from pg_publication_tables t where pubname = $1
        union all select concat(inhrelid, ':', xmin) from pg_inherits) entries(entry)
"""
_RIGHTS = """
    select pg_has_role(relowner, 'usage'), has_database_privilege(current_database(), 'create')
    from pg_class where oid = $1::oid
"""
_WRITERS = """
    select distinct virtualtransaction, pid from pg_locks
    where relation = any($1::oid[]) and database = (select oid from pg_database where datname = current_database())
        and granted and mode not in ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')
"""
# Before these releases, changes were lost if a table was published in the middle of a write to it.
_SAFE_FROM = {13: 21, 14: 18, 15: 13, 16: 9, 17: 5}
_PATIENCE_SECONDS, _LOCK_TRIES = 30, 10
_LOCK_TIMEOUT = "55P03"


def publications_named(server: Server, start: str) -> list[str]:
    return [name for (name,) in server.rows("select pubname from pg_publication where starts_with(pubname, $1)", start)]


class Publication:
    """A publication by its name. Puppi changes only its `own`, and never one that the user has named."""

    def __init__(self, server: Server, name: str, *, own: bool) -> None:
        self._server, self.name, self.own = server, name, own

    def exists(self) -> bool:
        return bool(self._server.value("select true from pg_publication where pubname = $1", self.name))

    def membership(self, table: SourceTable) -> str | None:
        """Identify how a table is published, or return None if it is yet to be. Refuse it if some changes are not."""
        sql = _MEMBERSHIP.format(by_schema=_BY_SCHEMA * (self._version() >= (15, 0)))
        if not (found := self._server.rows(sql, self.name, table.oid)):
            if self.own:
                return None
            raise PuppiError(f"There is no publication {self.name!r}. Create it, or leave `publication` out.")
        all_commands, via_root, entry, membership = found[0]
        entry, alter = entry or {}, f"alter publication {quote(self.name)}"
        if not all_commands:
            fault = f"leaves out some kinds of change. Run `{alter} set (publish = 'insert, update, delete')`"
        elif table.partitioned and not via_root:
            fault = f"has no changes under the name {table.name}. Run `{alter} set (publish_via_partition_root = true)`"
        elif not entry and self.own and table.oid not in self._listed():
            return None
        elif not entry:
            fault = f"lacks {table.name}, or has it only as a partition of another table. Add it, or replicate that one"
        elif entry.get("rowfilter"):
            fault = f"has only some rows of {table.name}. Remove its `where`"
        elif entry.get("attnames") and not {column.name for column in table.sent} <= set(entry["attnames"]):
            fault = f"has only some columns of {table.name}. Remove its list of columns"
        else:
            return str(membership)
        raise PuppiError(f"The publication {self.name!r} {fault}.")

    def contents(self) -> str:
        """Hash what decides whose changes it has: its settings, its tables, and the database's partitions."""
        return str(self._server.value(_CONTENTS, self.name))

    def expect_rights(self, table: SourceTable) -> None:
        """Refuse a table that the bound user could not add."""
        owns, may_create = self._server.rows(_RIGHTS, table.oid)[0]
        if not owns or not (may_create or self.exists()):
            raise PuppiError(
                f"To publish {table.name}, the bound user must own it, and have CREATE on the database. Grant that, "
                "or have its owner create a publication, and name that in `publication`."
            )

    def add(self, table: SourceTable, slot: Slot) -> None:
        """Publish a table for a slot, and first create the publication if need be."""
        major, minor = self._version()
        if minor >= _SAFE_FROM.get(major, 0):
            return self._add(table, slot, between_writes=False)
        for _ in range(_LOCK_TRIES):
            wait_for_writers(self._server, table)
            try:
                return self._add(table, slot, between_writes=True)
            except TransientError as error:
                if sqlstate(error) != _LOCK_TIMEOUT:
                    raise
        raise TransientError(
            f"{table.name} is never free of writes, and this release of Postgres may lose changes if it is published "
            f"during one. Run again when it is quieter, or upgrade to {major}.{_SAFE_FROM[major]}."
        )

    def drop(self) -> None:
        assert self.own
        with self._server.transaction():
            self._lock()
            self._server.run(f"drop publication if exists {quote(self.name)}")

    def touch(self) -> None:
        """Change the `membership` of every table, so that each is copied again."""
        if self.own:
            with self._server.transaction():
                self._lock()
                self._server.run(f"alter publication {quote(self.name)} set (publish_via_partition_root = true)")

    def remove(self, table: str) -> bool:
        """Stop publishing a table, and say whether it was published."""
        return bool(self._remove({self._server.value("select to_regclass($1)::oid", table)}))

    def keep_only(self, tables: Sequence[str]) -> list[str]:
        """Stop publishing all but these tables, and list the others."""
        kept = self._server.rows("select to_regclass(name)::oid from unnest($1::text[]) name", list(tables))
        return self._remove(self._listed().keys() - {oid for (oid,) in kept})

    def _add(self, table: SourceTable, slot: Slot, *, between_writes: bool) -> None:
        server, name = self._server, quote(self.name)
        with server.transaction():
            # A slot that is being created would not see it.
            slot.lock()
            self._lock()
            if not self.exists():
                server.run(f"create publication {name} with (publish_via_partition_root = true)")
            if between_writes:
                # The first lock waits out a vacuum. The application's writes queue behind the second, so it is brief.
                server.run(f"lock table {table.name} in share update exclusive mode; set local lock_timeout = '200ms'")
                server.run(f"lock table {table.name} in share mode")
            if table.oid not in self._listed():
                server.run(f"alter publication {name} add table only {table.name}")

    def _remove(self, oids: set[int]) -> list[str]:
        if not self.own or not oids & self._listed().keys():
            return []
        with self._server.transaction():
            self._lock()
            names = [name for oid, name in self._listed().items() if oid in oids]
            for name in names:
                self._server.run(f"alter publication {quote(self.name)} drop table only {name}")
        return names

    def _listed(self) -> dict[int, str]:
        return dict(self._server.rows(_LISTED, self.name))

    def _lock(self) -> None:
        self._server.lock(f"publication {self.name}")

    def _version(self) -> tuple[int, int]:
        return divmod(self._server.connection.info.server_version, 10_000)


def wait_for_writers(server: Server, table: SourceTable) -> None:
    """Wait until the transactions that are writing to a table have ended. It takes no lock, so nobody waits for it."""
    oids, deadline = [relation.oid for relation in table.relations], time.monotonic() + _PATIENCE_SECONDS
    waiting, pause = dict(server.rows(_WRITERS, oids)), 0.01
    while waiting:
        if time.monotonic() > deadline:
            who = f"The process {pid}" if (pid := next(iter(waiting.values()))) else "A prepared transaction"
            raise TransientError(
                f"{who} has been writing to {table.name} for {_PATIENCE_SECONDS} seconds, and a copy can start only "
                "after that. Run again when its transaction has ended."
            )
        time.sleep(pause := min(pause * 1.5, 0.5))
        # One that is prepared meanwhile loses its process, and may get another name.
        waiting = {name: pid for name, pid in server.rows(_WRITERS, oids) if name in waiting or pid is None}
