"""Computes the difference between two materializations, in SQL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from puppi.data.columns import Column
from puppi.data.tables import Dataset, Table, table_of
from puppi.data.widen import widen_or_text
from puppi.engine.versions.lookup import find_materialization, known_key
from puppi.engine.versions.readers import copy_to_scratch, shared_session
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import Manifest
from puppi.protocol.assignments import Input
from puppi.spi.queries import all_rows, first_row
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.relations import select_list
from puppi.state.records import Materialization

# Numbers the rows that share a key, which a quarantined version may repeat.
_TWIN = "_puppi_twin"
_COLUMNS_AT_ONCE = 200


def diff(
    workspace: Workspace,
    manifest: Manifest,
    key: str,
    ids: Sequence[str],
    label: str | None,
    samples: int,
    skip: int = 0,
) -> dict[str, Any]:
    """Compare two versions of an asset. The samples of each kind start after the first `skip`."""
    with workspace.pin([known_key(workspace, manifest, key)]), workspace.storages(manifest) as storages:
        old, new = pair_of(workspace, key, ids, label)
        inputs = [Input(role=found.content.role, version=found.version) for found in (old, new)]
        found = compare(workspace, storages, inputs, new.content.key, samples, skip)
    sides = {"from": old, "to": new}
    versions = {side: {"partition": each.label, "status": each.status} for side, each in sides.items()}
    return {"asset": key, "from": str(old.id), "to": str(new.id), "versions": versions, **found}


def compare(
    workspace: Workspace, storages: Storages, inputs: Sequence[Input], key: Sequence[str], samples: int, skip: int = 0
) -> dict[str, Any]:
    """Compare the columns and the rows of two versions. Rows are compared on the columns that both have.

    Give it `storages` of its own, since it leaves temporary tables in them.
    """
    if storage := shared_session(storages, inputs):
        tables = [found.version.table for found in inputs if found.version.table]
    else:
        storage, tables = copy_to_scratch(workspace, storages, inputs)
    before, after = ({column.name: column for column in table.columns} for table in tables)
    shared = [widen_or_text(before[name], column) for name, column in after.items() if name in before]
    key = key if set(key) <= {column.name for column in shared} else ()
    if shared:
        rows = _compare(storage, tables, shared, key, samples, skip)
    else:
        rows = unrelated_rows(inputs[0].version.row_count, inputs[1].version.row_count)
    return {"key": list(key), "columns": column_changes(tables[0].columns, tables[1].columns), **rows}


def column_changes(old: Sequence[Column], new: Sequence[Column]) -> dict[str, Any]:
    before, after = ({column.name: column for column in columns} for columns in (old, new))
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "changed": [
            {"name": name, "from": before[name].type, "to": column.type}
            for name, column in after.items()
            if name in before and before[name].type != column.type
        ],
    }


def unrelated_rows(removed: int, added: int) -> dict[str, Any]:
    """Report the rows of two versions that have no column in common."""
    samples: dict[str, list[Any]] = {"added": [], "removed": [], "changed": []}
    return {"added": added, "removed": removed, "changed": 0, "by_column": {}, "samples": samples}


def pair_of(
    workspace: Workspace, key: str, ids: Sequence[str], label: str | None
) -> tuple[Materialization, Materialization]:
    """Find the two versions to compare. Latest stands in for one id, and with none it is paired with its neighbour."""
    given = [find_materialization(workspace, key, number) for number in ids]
    if len(given) == 2:
        return given[0], given[1]
    state = workspace.store.states([key])[key]
    label = given[0].label if given else label
    latest = state.latests[label].materialization if label in state.latests else state.newest if label is None else None
    if latest is None:
        raise PuppiError(f"{key} has no latest to compare with. Give two ids from `puppi history {key}`.")
    if given:
        return (given[0], latest) if given[0].published else (latest, given[0])
    with workspace.store.reading() as transaction:
        history = transaction.versions.partition_history(key, latest.partition)
    if not history[0].published:
        return latest, history[0]
    if parent := next((found for found in history if found.id == latest.parent), None):
        return parent, latest
    raise PuppiError(f"No version before the latest of {key} is kept. Give two ids from `puppi history {key}`.")


def _compare(
    storage: Storage, tables: Sequence[Table], columns: list[Column], key: Sequence[str], limit: int, skip: int
) -> dict[str, Any]:
    """Compare two tables on some columns, counting duplicates. A removed and an added row with one key are a change."""
    dialect = dialect_of(storage)
    (old, new), counts = _unmatched_rows(storage, tables, columns, key)
    paired = dialect.same_key([*key, _TWIN], "a", "b") if key else "false"
    sources = {
        "added": f"{new} a where not exists (select 1 from {old} b where {paired})",
        "removed": f"{old} a where not exists (select 1 from {new} b where {paired})",
        "changed": f"{new} a join {old} b on {paired}",
    }
    pairs = first_row(storage, f"select count(*) as n from {sources['changed']}")[0] if key and all(counts) else 0
    report: dict[str, Any] = {"added": counts[1] - pairs, "removed": counts[0] - pairs, "changed": pairs}
    if pairs:
        report["by_column"] = _changes_by_column(storage, (old, new), columns, key)
    else:
        is_like_for_like = not key and counts[0] == counts[1] > 0
        report["by_column"] = _unequal_columns(storage, (old, new), columns) if is_like_for_like else {}

    def sample(kind: str, side: str) -> list[dict[str, Any]]:
        if not (limit and report[kind]):
            return []
        names = [column.name for column in columns]
        values = dialect.quote_all(names, side)
        if not key and not skip and report[kind] <= limit:
            return all_rows(storage, f"select {values} from {sources[kind]}")
        # An order that is the same each time, so that pages neither repeat nor miss a row.
        order = dialect.quote_all([*key, _TWIN], "a") if key else dialect.fingerprint(columns)
        if not skip:
            return all_rows(storage, dialect.limit(f"select {values} from {sources[kind]} order by {order}", limit))
        ranked = f"select {values}, row_number() over (order by {order}) as _puppi_rank from {sources[kind]}"
        page = f"select {dialect.quote_all(names)} from ({ranked}) r where _puppi_rank > {skip} order by _puppi_rank"
        return all_rows(storage, dialect.limit(page, limit))

    changed = [
        {"from": was, "to": now} for was, now in zip(sample("changed", "b"), sample("changed", "a"), strict=True)
    ]
    return report | {"samples": {"added": sample("added", "a"), "removed": sample("removed", "a"), "changed": changed}}


def _changes_by_column(
    storage: Storage, sides: Sequence[str], columns: Sequence[Column], key: Sequence[str]
) -> dict[str, int | None]:
    """Count, for each column, the rows that have another value in it under the same key."""
    dialect, found = dialect_of(storage), dict[str, int | None]()
    for chunk in _chunks([column for column in columns if column.name not in key]):
        prints = ", ".join(f"{dialect.fingerprint([each])} as _puppi_{n}" for n, each in enumerate(chunk))
        old, new = (f"(select {dialect.quote_all([*key, _TWIN])}, {prints} from {side} t)" for side in sides)
        counts = (f"count(case when a._puppi_{n} <> b._puppi_{n} then 1 end) as n{n}" for n in range(len(chunk)))
        sql = f"select {', '.join(counts)} from {new} a join {old} b on {dialect.same_key([*key, _TWIN], 'a', 'b')}"
        found |= {each.name: count for each, count in zip(chunk, first_row(storage, sql), strict=True) if count}
    return found


def _unequal_columns(storage: Storage, sides: Sequence[str], columns: Sequence[Column]) -> dict[str, int | None]:
    """Name the columns whose values differ. With no key to pair the rows by, there is no count."""
    found: dict[str, int | None] = {}
    for chunk in _chunks(columns):
        sums = ", ".join(f"{dialect_of(storage).checksum([each])} as n{n}" for n, each in enumerate(chunk))
        old, new = (first_row(storage, f"select {sums} from {side} t") for side in sides)
        found |= {each.name: None for each, was, now in zip(chunk, old, new, strict=True) if was != now}
    return found


def _chunks(columns: Sequence[Column]) -> list[Sequence[Column]]:
    return [columns[start : start + _COLUMNS_AT_ONCE] for start in range(0, len(columns), _COLUMNS_AT_ONCE)]


def _unmatched_rows(
    storage: Storage, tables: Sequence[Table], columns: list[Column], key: Sequence[str]
) -> tuple[list[str], list[int]]:
    """Return SQL names for the rows that only the old table has and that only the new one has, and their counts."""
    dialect, sizes = dialect_of(storage), []
    fingerprint, listed = dialect.fingerprint(columns), dialect.quote_all(column.name for column in columns)
    for name, table in zip(("@old", "@new"), tables, strict=True):
        rows = f"select {select_list(dialect, table.columns, columns)} from ({storage.select(table)}) t"
        storage.expose(name, f"select t.*, {fingerprint} as _puppi_print from ({rows}) t")
    counts = (
        f"select _puppi_print, sum(n) as n from (select _puppi_print, -1 as n from {dialect.quote('@old')} union all "
        f"select _puppi_print, 1 from {dialect.quote('@new')}) u group by _puppi_print having sum(u.n) <> 0"
    )
    for side, sign in (("old", "-"), ("new", "")):
        rank = "row_number() over (partition by t._puppi_print order by t._puppi_print)"
        ranked = (
            f"select t.*, {sign}c.n as _puppi_extra, {rank} as _puppi_rank from {dialect.quote(f'@{side}')} t "
            f"join ({counts}) c on t._puppi_print = c._puppi_print and {sign}c.n > 0"
        )
        dataset = Dataset(f"diff_{side}", temporary=True)
        extra = f"select {listed} from ({ranked}) r where _puppi_rank <= _puppi_extra"
        sizes.append(storage.copy(dataset, extra, columns))
        only, keys = storage.select(table_of(dataset, columns)), dialect.quote_all(key)
        twin = f"row_number() over (partition by {keys} order by {keys})" if key else "0"
        storage.expose(f"@only {side}", f"select t.*, {twin} as {dialect.quote(_TWIN)} from ({only}) t")
    return [dialect.quote("@only old"), dialect.quote("@only new")], sizes
