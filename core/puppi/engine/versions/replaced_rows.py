"""Finds and removes the stored rows of keyed tables that no kept version shows."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence

import attrs

from puppi.data.columns import COMMIT, REPLACES
from puppi.data.tables import Commits, Dataset, Table, commits_through, table_of
from puppi.project.enums import Mode
from puppi.project.manifest import Manifest
from puppi.project.modes import strategy_of
from puppi.spi.removals import last_commit, record_removal, stored_tables
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.relations import parts_sql


@attrs.define
class _Lineage:
    """A table, and the last commit of each kept table that it extends, its own included."""

    table: Table
    ends: set[int]


def needs_every_delta(manifest: Manifest, key: str) -> bool:
    """Say whether a reader of an asset, or of a view over it, may ask for its replaced rows too."""
    readers = [manifest.by_key[each] for each in manifest.children.get(key, ())]
    return any(
        strategy_of(reader).needs_every_delta or (reader.mode is Mode.VIEW and needs_every_delta(manifest, reader.key))
        for reader in readers
    )


def remove_replaced_rows(storage: Storage, dataset: str, keep: Commits, kept: Iterable[Table], *, dry_run: bool) -> int:
    """Remove and count the rows in the commits `keep` of a dataset that none of the tables `kept` shows.

    No table's rows change. A row goes only if each table that has its commit also has a later row with its key, and the
    last such row stays. What a table has gained since an earlier one is among its rows, so readers of deltas lose none.
    """
    tables = [table for each in kept for table in stored_tables(each) if dataset in (p.dataset for p in table.parts)]
    if not tables or not all(table.key == tables[0].key != () for table in tables):
        return 0
    lineages = _lineages(tables)
    if not all(storage.exists(lineage.table.parts) for lineage in lineages):
        return 0
    dialect, key = dialect_of(storage), tables[0].key
    part = attrs.evolve(next(part for part in tables[0].parts if part.dataset == dataset), commits=keep)
    columns = [*(column for column in part.columns if column.name in key), COMMIT]
    names = [column.name for column in columns]
    if REPLACES not in part.columns or len(columns) <= len(key):
        return 0
    shown = " union all ".join(_shown(storage, lineage, dataset) for lineage in lineages)
    sql = (
        f"select * from ({parts_sql(dialect, storage, [part], columns)}) r "
        f"where {' and '.join(f'r.{dialect.quote(name)} is not null' for name in key)} "
        f"and not exists (select 1 from ({shown}) s where {dialect.same_key(names, 's', 'r')})"
    )
    unwanted = Dataset(f"replaced_{uuid.uuid4().hex[:12]}", temporary=True)
    count = storage.copy(unwanted, sql, columns)
    rows = parts_sql(dialect, storage, table_of(unwanted, columns).parts, columns)
    if count and not dry_run:
        # Late, since it loads Arrow, which a plain run's engine does not need.
        from puppi.spi.queries import first_row

        first = first_row(storage, f"select min({dialect.quote(COMMIT.name)}) as n from ({rows}) r")[0]
        record_removal(storage, dataset, first, tables)
    return count if dry_run or storage.remove_rows(part, rows, names) else 0


def _lineages(tables: Sequence[Table]) -> list[_Lineage]:
    """Group tables with those that they extend, so that a long history takes one query."""
    lineages: list[_Lineage] = []
    for table in sorted(tables, key=last_commit, reverse=True):
        end = last_commit(table)
        if found := next((each for each in lineages if _through(each.table, end) == _through(table, end)), None):
            found.ends.add(end)
        else:
            lineages.append(_Lineage(table, {end}))
    return lineages


def _through(table: Table, last: int) -> list[tuple[str, Commits]]:
    return [(part.dataset, held) for part in table.parts if (held := commits_through(part.commits or (), last))]


def _shown(storage: Storage, lineage: _Lineage, dataset: str) -> str:
    """Build a query for the key and commit of each of a dataset's rows that a table of a lineage shows."""
    dialect, table = dialect_of(storage), lineage.table
    own = [part for part in table.parts if part.dataset == dataset]
    key, commit = table.key_columns(), dialect.quote(COMMIT.name)
    stored = [column for column in own[0].columns if column.name in table.key]
    rows = parts_sql(dialect, storage, own, [*stored, COMMIT])
    newer = parts_sql(dialect, storage, table.parts, [*key, COMMIT], only_replacements=True)
    types = {column.name: column for column in key}
    same = " and ".join(
        f"n.{name} = {f'r.{name}' if column == types[column.name] else dialect.cast(f'r.{name}', types[column.name])}"
        for column in stored
        for name in [dialect.quote(column.name)]
    )
    # If the first table that has a row's commit does not show the row, no later one does.
    first_end = _first_at_least(f"r.{commit}", sorted(lineage.ends))
    return (
        f"select * from ({rows}) r where not exists "
        f"(select 1 from ({newer}) n where {same} and n.{commit} > r.{commit} and n.{commit} <= {first_end})"
    )


def _first_at_least(expression: str, numbers: Sequence[int]) -> str:
    # A balanced tree, since a long chain passes the engines' depth limits.
    if len(numbers) == 1:
        return str(numbers[0])
    half = len(numbers) // 2
    low, high = _first_at_least(expression, numbers[:half]), _first_at_least(expression, numbers[half:])
    return f"case when {expression} <= {numbers[half - 1]} then {low} else {high} end"
