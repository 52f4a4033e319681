"""Tables, and the datasets and commits that hold their rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from puppi.data.columns import PLACEHOLDER, ROW, Column
from puppi.data.widen import merge_columns, widen_or_text

# A set of commit numbers, as inclusive, ascending ranges: `((1, 3), (7, 7))` is 1, 2, 3 and 7.
Commits = tuple[tuple[int, int], ...]


def add_commits(commits: Commits, more: Commits) -> Commits:
    """Return the union of two sets of commits, with adjacent ranges joined."""
    joined: list[tuple[int, int]] = []
    for low, high in sorted((*commits, *more)):
        if joined and low <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        else:
            joined.append((low, high))
    return tuple(joined)


def subtract_commits(commits: Commits, others: Commits) -> Commits:
    """Return the commits that are not among `others`."""
    left, index = [], 0
    for low, high in commits:
        while index < len(others) and others[index][0] <= high and low <= high:
            if others[index][0] > low:
                left.append((low, others[index][0] - 1))
            low = max(low, others[index][1] + 1)
            index += others[index][1] <= high
        if low <= high:
            left.append((low, high))
    return tuple(left)


def commits_after(commits: Commits, number: int) -> Commits:
    return tuple((max(low, number + 1), high) for low, high in commits if high > number)


def commits_through(commits: Commits, number: int) -> Commits:
    return tuple((low, min(high, number)) for low, high in commits if low <= number)


class StableName(NamedTuple):
    """The SQL name that follows an asset's latest: `core/order` is `StableName("core", "order")`."""

    # From the prefix of the asset's key, or `main` if it has none.
    schema: str
    # From the rest of the key.
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@attrs.frozen
class Dataset:
    """The stored rows under one name, as the place that a write goes to. Its columns never change."""

    # A name that is globally unique.
    name: str
    # If several writes share the dataset: the inclusive range of the `COMMIT` values in the rows that this one adds.
    commits: tuple[int, int] | None = None
    # The lists of columns by which its rows will be searched, for a storage that has indexes.
    lookups: tuple[tuple[str, ...], ...] = ()
    # Whether it lasts only until the storage is closed. `Storage.datasets` does not list such a one.
    temporary: bool = False


@attrs.frozen
class Part:
    """All the rows of a dataset, or those of some of its commits."""

    # The dataset's name.
    dataset: str
    # The dataset's columns, with the hidden ones.
    columns: tuple[Column, ...]
    # The commits whose rows it has, in a shared dataset. None is all of a dataset that was written once.
    commits: Commits | None = None
    # Whether the dataset is temporary, so that only the session that wrote it can read it.
    temporary: bool = False


@attrs.frozen
class History:
    """The deltas that a table is made of."""

    # The name of the series of deltas. A full refresh starts a new one.
    stream: str
    # The commit numbers of the deltas.
    commits: Commits = ()

    @property
    def last(self) -> int:
        """The commit number of the last delta, or 0 if there is none."""
        return self.commits[-1][1] if self.commits else 0

    def extends(self, earlier: History | None) -> bool:
        """Say whether this history is `earlier` followed by zero or more deltas."""
        return (
            earlier is not None
            and self.stream == earlier.stream
            and commits_through(self.commits, earlier.last) == earlier.commits
        )


@attrs.frozen
class View:
    """A query, and the table that each name in it is pinned to."""

    sql: str
    inputs: dict[str, Table]


@attrs.frozen
class Table:
    """The rows that a version shows: those of `parts` together, or of `view`. `Storage.select` builds its query."""

    # The columns that readers see. A part's narrower ones are widened, and those that it lacks are null.
    columns: tuple[Column, ...]
    # The stored rows. A view has none of its own.
    parts: tuple[Part, ...] = ()
    # For a view: its query as `sql`, and as `inputs` the table that each name in that is pinned to.
    view: View | None = None
    # If it names columns, a row replaces the one from an earlier commit that agrees with it in those.
    key: tuple[str, ...] = ()
    # The deltas that it is made of, or None if it is not a table of deltas.
    history: History | None = None

    def stored_parts(self) -> Iterator[Part]:
        """Yield every part that reading the table touches, through views too."""
        yield from self.parts
        for table in self.view.inputs.values() if self.view else ():
            yield from table.stored_parts()

    def key_columns(self) -> tuple[Column, ...]:
        """Return the columns of the key, which may be a hidden one."""
        known = {column.name: column for column in (ROW, *self.columns)}
        return tuple(known[name] for name in self.key if name in known)

    def since(self, earlier: History) -> Table:
        """Return a table of only the rows gained or changed after `earlier`, which this table must extend."""
        parts = [attrs.evolve(part, commits=commits_after(part.commits or (), earlier.last)) for part in self.parts]
        return attrs.evolve(self, parts=tuple(part for part in parts if part.commits), history=None)


attrs.resolve_types(View)


def table_of(dataset: Dataset, columns: Sequence[Column]) -> Table:
    """Return the table of the rows that one write put in a dataset."""
    part = Part(dataset.name, tuple(columns), dataset.commits and (dataset.commits,), dataset.temporary)
    return Table(tuple(column for column in columns if not column.hidden), (part,))


def union(tables: Sequence[Table]) -> Table:
    """Join the rows of several partitions in one table. While a backfill changes a column's type, it reads as text."""
    layouts = dict.fromkeys(table.columns for table in tables if table.columns != (PLACEHOLDER,))
    groups: dict[str, list[Part]] = {}
    for part in (part for table in tables for part in table.parts):
        groups.setdefault(part.dataset, []).append(part)
    parts = [
        attrs.evolve(group[0], commits=add_commits((), tuple(span for part in group for span in part.commits or ())))
        for group in groups.values()
    ]
    return Table(merge_columns(layouts, widen_or_text) or (PLACEHOLDER,), tuple(parts))
