"""The difference between two materializations, computed in SQL."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from puppi.contracts.columns import Column, widen
from puppi.contracts.errors import PuppiError
from puppi.contracts.manifest import Manifest
from puppi.contracts.reading import all_rows, first_row
from puppi.contracts.relations import projection
from puppi.contracts.sql import quote, quote_all, same_key
from puppi.contracts.storage import Storage
from puppi.contracts.tables import Dataset, Part, Table
from puppi.engine.reading import copied, find_materialization, known_key
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import Materialization


def diff(
    workspace: Workspace, manifest: Manifest, key: str, ids: Sequence[str], label: str | None, samples: int
) -> dict[str, Any]:
    with workspace.pinning([known_key(workspace, manifest, key)]), Storages(workspace, manifest) as storages:
        old, new = _pair(workspace, key, ids, label)
        storage, tables = storages.get(new.version.storage, new.content.role), [old.table, new.table]
        if old.version.storage != new.version.storage:
            scratch = storages.enter_context(contextlib.closing(workspace.plugins.scratch_storage()))
            tables = [
                copied(m.table, storages.get(m.version.storage, m.content.role), scratch, f"copy_{m.id}")
                for m in (old, new)
            ]
            storage = scratch
        before, after = ({column.name: column for column in table.columns} for table in tables)
        columns = {
            "added": [name for name in after if name not in before],
            "removed": [name for name in before if name not in after],
            "changed": [
                {"name": name, "from": before[name].type, "to": column.type}
                for name, column in after.items()
                if name in before and before[name].type != column.type
            ],
        }
        shared = [_common(before[name], column) for name, column in after.items() if name in before]
        names = [column.name for column in shared]
        primary_key = new.content.primary_key if set(new.content.primary_key) <= set(names) else ()
        rows: dict[str, Any] = {"added": new.version.row_count, "removed": old.version.row_count, "changed": 0}
        rows["samples"] = {"added": [], "removed": [], "changed": []}
        if shared:
            rows = _compare(storage, tables, shared, primary_key, samples)
    return {"asset": key, "from": str(old.id), "to": str(new.id), "key": list(primary_key), "columns": columns, **rows}


def _pair(
    workspace: Workspace, key: str, ids: Sequence[str], label: str | None
) -> tuple[Materialization, Materialization]:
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
        history = transaction.versions.history(key, latest.partition)
    if not history[0].published:
        return latest, history[0]
    if parent := next((found for found in history if found.id == latest.parent), None):
        return parent, latest
    raise PuppiError(f"No version before the latest of {key} is kept. Give two ids from `puppi history {key}`.")


def _common(old: Column, new: Column) -> Column:
    return widen(old, new) or Column(new.name, "string")


def _compare(
    storage: Storage, tables: Sequence[Table], columns: list[Column], key: Sequence[str], limit: int
) -> dict[str, Any]:
    """On the shared columns, counting duplicates. A removed and an added row with one key are a change."""
    fingerprint, listed = storage.fingerprint(columns), quote_all(column.name for column in columns)
    for name, table in zip(("old", "new"), tables, strict=True):
        rows = f"select {projection(storage, table.columns, columns)} from ({storage.select(table)}) t"
        storage.expose(f"@{name}", f"select *, {fingerprint} as _puppi_print from ({rows}) t")
    counts = (
        'select _puppi_print, sum(n) as n from (select _puppi_print, -1 as n from "@old" union all '
        'select _puppi_print, 1 from "@new") u group by 1 having sum(n) <> 0'
    )
    for name, sign in (("old", "-"), ("new", "")):
        ranked = (
            f"select t.*, {sign}c.n as _puppi_extra, row_number() over (partition by t._puppi_print) as _puppi_rank "
            f'from "@{name}" t join ({counts}) c on t._puppi_print = c._puppi_print and {sign}c.n > 0'
        )
        dataset = Dataset(f"diff_{name}", temporary=True)
        storage.copy(dataset, f"select {listed} from ({ranked}) r where _puppi_rank <= _puppi_extra", columns)
        only = storage.select(Table(tuple(columns), (Part(dataset.name, tuple(columns), temporary=True),)))
        twin = f"row_number() over (partition by {quote_all(key)})" if key else "0"
        storage.expose(f"@only {name}", f"select *, {twin} as _puppi_twin from ({only}) t")
    paired = same_key([*key, "_puppi_twin"], "a", "b") if key else "false"
    order = f"order by {quote_all(key, 'a')}" if key else ""
    alone = '"@only {}" a where not exists (select 1 from "@only {}" b where '
    sources = {
        "added": f"{alone.format('new', 'old')}{paired})",
        "removed": f"{alone.format('old', 'new')}{paired})",
        "changed": f'"@only new" a join "@only old" b on {paired}',
    }
    report: dict[str, Any] = {
        kind: first_row(storage, f"select count(*) from {rows}")[0] for kind, rows in sources.items()
    }

    def sample(kind: str, side: str) -> list[dict[str, Any]]:
        values = ", ".join(f"{side}.{quote(column.name)}" for column in columns)
        return all_rows(storage, f"select {values} from {sources[kind]} {order} limit {limit}")

    changed = [
        {"from": old, "to": new} for old, new in zip(sample("changed", "b"), sample("changed", "a"), strict=True)
    ]
    return report | {"samples": {"added": sample("added", "a"), "removed": sample("removed", "a"), "changed": changed}}
