"""Datasets as tables in the schema `<environment>__puppi`, with a ledger of what each should hold."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence

from puppi import PuppiError
from puppi.plugin import (
    COMMIT,
    REPLACES,
    Column,
    Commits,
    Dataset,
    Environment,
    Part,
    add_commits,
    in_commits,
    quote,
    quote_all,
    subtract_commits,
)
from puppi_adapter_postgres import publications, schemas
from puppi_adapter_postgres.server import Server, sqlstate
from puppi_adapter_postgres.types import definitions

# ANALYZE reads about this many rows, so up to here it is quick and exact.
_SAMPLE_ROWS = 30_000
_FIXED_WIDTH = ("integer", "float", "boolean", "date", "timestamp", "timestamptz", "decimal", "numeric", "uuid", "time")
_IN_USE = ("2BP01", "55P03")


class Datasets:
    """The datasets of one environment, as tables, and the ledger of their commits."""

    def __init__(self, server: Server, environment: Environment) -> None:
        self._server, self._environment = server, environment
        self.schema = f"{environment.name}__puppi"
        self._ledger = schemas.qualified(self.schema, "_puppi_ledger")
        # The stable names that Puppi made, each with the digest of the table that it shows.
        self.views = schemas.qualified(self.schema, "_puppi_views")
        self._claimed = False

    def claim(self) -> None:
        if not self._claimed:
            setup = (
                f"create table if not exists {self._ledger} (dataset text primary key, commits jsonb, filled boolean);"
                f"create table if not exists {self.views} (view regclass primary key, digest text)"
            )
            schemas.claim(self._server, self.schema, self._environment, setup)
            self._claimed = True

    def table(self, name: str, temporary: bool = False) -> str:
        return schemas.qualified("pg_temp" if temporary else self.schema, name)

    def add(self, dataset: Dataset, columns: Sequence[Column], fill: Callable[[str, bool], int]) -> int:
        """Create the table if need be, have `fill` add the rows, and record them, in one transaction.

        `fill` is given the table, and whether it is new.
        """
        server, table = self._server, self.table(dataset.name, dataset.temporary)
        with server.transaction():
            if not server.has(table):
                server.lock(table)
            # By a query, since the server's cache of names may not show what came during the wait.
            if new := not self._size(dataset.name, dataset.temporary):
                server.run(f"create table {table} ({definitions(columns)})")
            count = fill(table, new)
            if new and dataset.commits and not dataset.temporary:
                self._index(table, dataset, columns)
                publications.identify(server, table)
            self.record(dataset, count, new=new)
        return count

    def record(self, dataset: Dataset, count: int, *, new: bool) -> None:
        server, table = self._server, self.table(dataset.name, dataset.temporary)
        if new or self._size(dataset.name, dataset.temporary)[0] < max(_SAMPLE_ROWS, 10 * count):
            server.run(f"analyze (skip_locked) {table}")
        if dataset.temporary:
            return
        held, filled = ((), False) if new else self._entry(dataset.name, lock=True)
        self._save_entry(
            dataset.name, add_commits(held, (dataset.commits,) if dataset.commits else ()), filled or count > 0
        )

    def condition(self, part: Part) -> str:
        commits = part.commits or ()
        if part.temporary or not commits or sum(self._size(part.dataset)) < _SAMPLE_ROWS:
            return in_commits(commits)
        held = self._entry(part.dataset)[0]
        if not held or commits[0][0] <= held[0][0] or 2 * _count(commits) > _count(held):
            return in_commits(commits)
        # Statistics miss a few new commits in a large table, and a guess of one row leads to quadratic joins.
        # Bounds that the planner cannot see get its default guess, and still use the index.
        span = f"{COMMIT.name} between (select {commits[0][0]}) and (select {commits[-1][1]})"
        return span if len(commits) == 1 else f"{span} and ({in_commits(commits)})::integer > 0"

    def contains(self, part: Part) -> bool:
        """Return whether a part's table exists, and still holds its commits."""
        if not self._size(part.dataset, part.temporary):
            return False
        if part.temporary:
            return True
        held, filled = self._entry(part.dataset)
        emptied = filled and not self._has_rows(self.table(part.dataset))
        return not (subtract_commits(part.commits or (), held) or emptied)

    def names(self) -> list[str]:
        found = self._server.rows(
            "select relname from pg_class where relnamespace = to_regnamespace($1) and relkind = 'r'",
            quote(self.schema),
        )
        return [name for (name,) in found if not name.startswith("_puppi_")]

    def drop(self, name: str) -> None:
        """Drop a dataset's table. One that someone is reading, or has a view on, is left for next time."""
        server = self._server
        try:
            with server.transaction():
                server.run(f"set local lock_timeout = '2s'; drop table if exists {self.table(name)}")
                server.run(server.bind(f"delete from {self._ledger} where dataset = $1", [name]))
        except PuppiError as error:
            if sqlstate(error) not in _IN_USE:
                raise

    def prune(self, name: str, keep: Commits, *, dry_run: bool) -> int:
        if not dry_run and subtract_commits(self._entry(name)[0], keep):
            publications.identify_if_published(self._server, self.table(name))
        with self._server.transaction():
            held, filled = self._entry(name, lock=not dry_run)
            if (unwanted := subtract_commits(held, keep)) and not dry_run:
                table = self.table(name)
                # An emptied table stays marked as filled, so that its loss is still seen.
                emptied = filled and not self._has_rows(table)
                self._server.run(f"delete from {table} where {in_commits(unwanted)}")
                self._save_entry(name, subtract_commits(held, unwanted), emptied or self._has_rows(table))
        return _count(unwanted)

    def remove_rows(self, name: str, clauses: str) -> None:
        """Delete the rows that `clauses` choose from the table `t`. The dataset keeps its commits, even if emptied."""
        publications.identify_if_published(self._server, self.table(name))
        with self._server.transaction():
            held, _ = self._entry(name, lock=True)
            if self._server.run(f"delete from {self.table(name)} t {clauses}").rowcount:
                self._save_entry(name, held, self._has_rows(self.table(name)))

    def index(self, name: str, columns: Sequence[Column]) -> None:
        """Index a large table for searches by equality, in a way that no later value is too long for."""
        server, table = self._server, self.table(name)
        if sum(self._size(name)) < _SAMPLE_ROWS:
            return
        short = [column.name for column in columns if column.type in _FIXED_WIDTH]
        texts = [f"spgist ({quote(column.name)})" for column in columns if column.type == "string"]
        for method in [f"btree ({quote_all(short)})"] * bool(short) + texts:
            index = f"_puppi_{hashlib.sha256(f'{name} {method}'.encode()).hexdigest()[:24]}"
            if not server.has(self.table(index)):
                with server.transaction():
                    server.lock(table)
                    server.run(f"create index if not exists {index} on {table} using {method}")

    def _index(self, table: str, dataset: Dataset, columns: Sequence[Column]) -> None:
        keyed = any(column.name == REPLACES.name for column in columns)
        # A text cursor is compared byte by byte.
        ordered = {column.name for column in columns if column.type == "string" and not keyed}
        for names in ((COMMIT.name,), *dataset.lookups):
            listed = ", ".join(quote(name) + ' collate "C"' * (name in ordered) for name in names)
            self._server.run(f"create index on {table} ({listed})")
        if keyed:
            # With no statistics the planner expects many replaced rows, and hashes them, which is safe for few too.
            self._server.run(
                f"alter table {table} alter {REPLACES.name} set statistics 0;"
                f"create index on {table} ({COMMIT.name}) where {REPLACES.name}"
            )

    def _size(self, name: str, temporary: bool = False) -> list[float]:
        """Return a list with the table's estimated count of rows, or an empty list if the table is missing."""
        schema = (
            "pg_my_temp_schema()" if temporary else f"to_regnamespace({self._server.bind('$1', [quote(self.schema)])})"
        )
        found = self._server.rows(
            f"select reltuples from pg_class where relname = $1 and relnamespace = {schema}", name
        )
        return [rows for (rows,) in found]

    def _has_rows(self, table: str) -> bool:
        return bool(self._server.value(f"select true from {table} limit 1"))

    def _entry(self, name: str, *, lock: bool = False) -> tuple[Commits, bool]:
        sql = f"select commits, filled from {self._ledger} where dataset = $1{' for update' * lock}"
        commits, filled = next(iter(self._server.rows(sql, name)), ((), False))
        return tuple((low, high) for low, high in commits), filled

    def _save_entry(self, name: str, commits: Commits, filled: bool) -> None:
        sql = (
            f"insert into {self._ledger} values ($1, $2, $3) "
            "on conflict (dataset) do update set commits = excluded.commits, filled = excluded.filled"
        )
        self._server.run(self._server.bind(sql, [name, json.dumps(commits), filled]))


def _count(commits: Commits) -> int:
    return sum(high - low + 1 for low, high in commits)
