"""Lists the datasets in which an asset's versions and checkpoints hold rows, and finds those that match."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import attrs

from puppi.data.columns import COMMIT, DELETED, REPLACES, Column
from puppi.data.tables import Commits, Part, Table, add_commits, subtract_commits, union
from puppi.data.versions import Version
from puppi.engine.erasure.conditions import ERASED, Match
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError, TransientError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.protocol.assignments import Input
from puppi.spi.queries import all_rows, first_row
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.relations import in_ranges, parts_sql
from puppi.state.records import Materialization, SavedCheckpoint

# A connection, and a dataset on it.
Place = tuple[str | None, str]


@attrs.define(eq=False)
class Held:
    """All that is kept of one dataset. Its `table` has that one part, and the columns that its newest reader shows."""

    connection: str | None
    role: Role
    storage: Storage
    table: Table
    # How many of its rows match, by commit. A whole copy has only commit 0.
    matches: dict[int, int] = attrs.field(factory=dict)

    @property
    def part(self) -> Part:
        return self.table.parts[0]

    @property
    def is_keyed(self) -> bool:
        return bool(self.table.key) and REPLACES in self.part.columns

    def rows(self) -> str:
        """Build a query for its rows just as they are stored, with replaced ones and tombstones."""
        return parts_sql(dialect_of(self.storage), self.storage, [self.part], self.part.columns)

    def flagged(self, match: Match) -> str:
        return match.flagged(self.storage, self.rows(), self.part.columns, self.table)

    def as_input(self) -> Input:
        return Input(role=self.role, version=Version(table=self.table, storage=self.connection, row_count=0))


def sum_in(counts: dict[int, int], commits: Commits | None) -> int:
    """Add up those counts by commit that belong to a part."""
    if commits and len(commits) == 1 and commits[0][0] == commits[0][1]:
        return counts.get(commits[0][0], 0)
    return sum(n for commit, n in counts.items() if not commits or not subtract_commits(((commit, commit),), commits))


def count_rows(storage: Storage, sql: str) -> int:
    return int(first_row(storage, f"select count(*) as n from ({sql}) t")[0])


def count_by_commit(storage: Storage, sql: str, where: Column) -> dict[int, int]:
    """Count, in each commit, the rows of a query in which a column is true."""
    commit, flag = map(dialect_of(storage).quote, (COMMIT.name, where.name))
    found = all_rows(storage, f"select {commit} as c, count(*) as n from ({sql}) t where {flag} group by {commit}")
    return {row["c"]: row["n"] for row in found}


def unkept_rows(storage: Storage, part: Part, kept: Commits | None = None) -> str:
    """Build a query for the rows that lie in the same files or table as a part's, and are in no commit `kept`."""
    dialect = dialect_of(storage)
    ours = in_ranges(dialect.quote(COMMIT.name), kept or part.commits or ())
    return (
        f"select {dialect.quote_all(each.name for each in part.columns)} from {storage.scan(part)} p where not ({ours})"
    )


class Holdings:
    """The rows that one asset stores, in all its versions and checkpoints."""

    def __init__(self, workspace: Workspace, manifest: Manifest, storages: Storages, key: str) -> None:
        self.key, self._storages = key, storages
        with workspace.store.reading() as state:
            self.history, checkpoints = state.versions.history(key), state.versions.saved_checkpoints(key)
            self.latest_ids = set(state.versions.latest_ids(key).values())
        prefix, bound = workspace.data_prefix(key), workspace.bound_connections(manifest)
        # A view or a delivery, from when the key was one of those, shows the rows of another asset.
        own = [
            found
            for found in sorted(self.history, key=lambda found: (not found.published, -found.id))
            if not found.table.view and all(part.dataset.startswith(prefix) for part in found.table.parts)
        ]
        reachable = [found for found in own if found.version.storage in bound]
        # The versions whose data is missing, in whole or in part.
        self.broken = self._broken(reachable)
        lost = {found.id for found in self.broken}
        self.versions = [found for found in reachable if found.id not in lost]
        declared = manifest.by_key.get(key)
        self.role = declared.role if declared else next((found.content.role for found in own), Role.SOURCE)
        self.checkpoints = [each for each in checkpoints if each.storage in bound and self._is_stored(each)]
        self.datasets = self._datasets()

    @property
    def columns(self) -> list[Column]:
        """Each column that it has had, with its newest type."""
        tables = [*(found.table for found in self.versions), *(held.table for held in self.datasets.values())]
        newest: dict[str, Column] = {}
        for column in (column for layout in dict.fromkeys(table.columns for table in tables) for column in layout):
            if newest.setdefault(column.name, column).type == "null":
                newest[column.name] = column
        return list(newest.values())

    def session(self, found: Materialization) -> Storage:
        return self._session(found.version, found.content.role)

    def find(self, match: Match) -> int:
        """Note which stored rows match, and count them."""
        for held in self.datasets.values():
            with self._explaining(held):
                tests = match.within([column.name for column in held.table.columns], any)
                if tests.condition:
                    # With the columns that it does not name too, which the engine suggests for a misspelt one.
                    known = {each.name.lower(): each for each in (*held.table.columns, *tests.seen_in(held.table))}
                    tests.condition.expect_valid(held.storage, list(known.values()))
                if not tests:
                    held.matches = {}
                elif held.part.commits:
                    held.matches = count_by_commit(held.storage, held.flagged(match), ERASED)
                else:
                    count = _count_flagged(held.storage, held.flagged(match))
                    held.matches = {0: count} if count else {}
        return sum(sum(held.matches.values()) for held in self.datasets.values())

    def count_unkept(self, match: Match) -> int:
        """Count the matching rows that no version has any longer, and that share a file with rows which one has."""
        count = 0
        for held in (held for held in self.datasets.values() if held.part.commits):
            with self._explaining(held):
                rows = match.flagged(held.storage, unkept_rows(held.storage, held.part), held.part.columns, held.table)
                count += _count_flagged(held.storage, rows)
        return count

    def matches_in(self, connection: str | None, parts: Iterable[Part]) -> int:
        """Count the stored rows that `find` found in some parts."""
        return sum(sum_in(self.datasets[connection, part.dataset].matches, part.commits) for part in parts)

    def _session(self, version: Version, role: Role) -> Storage:
        return self._storages.find([version], [role]) or self._storages.get(version.storage, role)

    def _broken(self, versions: list[Materialization]) -> list[Materialization]:
        groups: dict[tuple[str | None, Role, bool], list[Materialization]] = {}
        for found in versions:
            groups.setdefault((found.version.storage, found.content.role, bool(found.partition)), []).append(found)
        broken = []
        for (name, role, partitioned), group in groups.items():
            # Thousands of partitions are asked about at once.
            if not (partitioned and self._storages.get(name, role).exists(union([m.table for m in group]).parts)):
                broken += [found for found in group if not is_intact(self._storages, found)]
        return broken

    def _is_stored(self, checkpoint: SavedCheckpoint) -> bool:
        return self._storages.get(checkpoint.storage, self.role).exists(checkpoint.content.parts)

    def _datasets(self) -> dict[Place, Held]:
        tables = [(found.version.storage, found.content.role, found.table) for found in self.versions]
        for checkpoint in self.checkpoints:
            for part in checkpoint.content.parts:
                shown = tuple(column for column in part.columns if not column.hidden)
                key = tuple(column.name for column in shown) if DELETED in part.columns else ()
                tables.append((checkpoint.storage, self.role, Table(shown, (part,), key=key)))
        datasets: dict[Place, Held] = {}
        spans: dict[Place, list[tuple[int, int]]] = {}
        for name, role, table in tables:
            for part in table.parts:
                spans.setdefault((name, part.dataset), []).extend(part.commits or ())
                if (name, part.dataset) not in datasets:
                    alone = Table(table.columns, (part,), key=table.key)
                    storage = self._session(Version(table=alone, storage=name, row_count=0), role)
                    datasets[name, part.dataset] = Held(name, role, storage, alone)
        for place, held in datasets.items():
            whole = attrs.evolve(held.part, commits=add_commits((), tuple(spans[place])) or None)
            held.table = attrs.evolve(held.table, parts=(whole,))
        return datasets

    @contextlib.contextmanager
    def _explaining(self, held: Held) -> Iterator[None]:
        try:
            yield
        except TransientError:
            raise
        except PuppiError as error:
            users = (m for m in self.versions if any(part.dataset == held.part.dataset for part in m.table.parts))
            where = next((f"version {found.id}" for found in users), "a checkpoint")
            newest = held is next(iter(self.datasets.values()))
            remedy = "" if newest else " Where a column has had several types, cast it in the condition."
            raise PuppiError(f"The condition does not suit {where} of {self.key}. {error}{remedy}") from None


def _count_flagged(storage: Storage, rows: str) -> int:
    return count_rows(storage, f"select * from ({rows}) t where {dialect_of(storage).quote(ERASED.name)}")
