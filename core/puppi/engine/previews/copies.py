"""Gives a base its own copy of the datasets that it adopts from a preview."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence

import attrs

from puppi.data.columns import COMMIT, ORDER
from puppi.data.tables import Dataset, Part, Table, View, add_commits
from puppi.data.versions import Version
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.relations import parts_sql
from puppi.state.records import Content


def parts_of(version: Version) -> Iterator[Part]:
    yield from version.table.stored_parts() if version.table else ()
    yield from version.ledger


def copy_dataset(storage: Storage, parts: Sequence[Part], prefix: str, content: Content) -> str:
    """Copy the rows that some parts have in one dataset, which `content` is a version of. Return the copy's name."""
    name, dialect = prefix + uuid.uuid4().hex[:12], dialect_of(storage)
    commits = add_commits((), tuple(span for part in parts for span in part.commits or ()))
    part = attrs.evolve(parts[0], commits=commits or None)
    if isinstance(storage, Storage) and storage.link(part, name):
        return name
    dataset, sql = Dataset(name), parts_sql(dialect, storage, [part], part.columns)
    if commits:
        dataset = Dataset(name, (commits[0][0], commits[-1][1]), _lookups(part, content))
        sql = f"select * from ({sql}) t order by {dialect.quote(COMMIT.name)}"
    storage.copy(dataset, sql, part.columns)
    return name


def with_copies(version: Version, names: Mapping[str, str]) -> Version:
    """Return a version that reads the copies of its datasets."""

    def parts(found: Sequence[Part]) -> tuple[Part, ...]:
        return tuple(attrs.evolve(part, dataset=names.get(part.dataset, part.dataset)) for part in found)

    def table(found: Table) -> Table:
        view = found.view and View(found.view.sql, {name: table(each) for name, each in found.view.inputs.items()})
        return attrs.evolve(found, parts=parts(found.parts), view=view)

    return attrs.evolve(version, table=version.table and table(version.table), ledger=parts(version.ledger))


def _lookups(part: Part, content: Content) -> tuple[tuple[str, ...], ...]:
    """List the columns by which later deltas will search a dataset."""
    table, names = content.version.table, {column.name for column in part.columns}
    if table and table.key:
        return (table.key,) if names.issuperset(table.key) else ()
    cursors = [ORDER, content.cursor if content.version.watermark else None]
    return tuple((name,) for name in cursors if name and name in names)[:1]
