"""Stores an attempt's commit in a table of deltas: added to its datasets, or with the table written again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from puppi.data.columns import COMMIT, DELETED, ORDER, REPLACES, ROW, Column
from puppi.data.tables import Dataset, History, Part, Table, add_commits
from puppi.data.versions import Version
from puppi.protocol.assignments import Purpose
from puppi.runtime.session import Session

# Below this many replaced rows, reading past them costs less than rewriting the table.
_MIN_SUPERSEDED = 1000
# Writes a delta's rows to the dataset that it is given, and counts them.
Store = Callable[[Dataset], tuple[Table, int]]


@attrs.frozen
class Stream:
    """The table `base`, as one attempt goes on from it. Its rows will be searched by the column lists `lookups`."""

    session: Session
    base: Table
    lookups: tuple[tuple[str, ...], ...]

    @property
    def commit(self) -> int:
        return self.session.task.allocation.commit

    def add(
        self, store: Store, stored: tuple[Column, ...], columns: tuple[Column, ...]
    ) -> tuple[Table, tuple[Part, ...], int]:
        """Write the rows as one commit, and return the whole table, the parts that were written, and their count."""
        base, span, history = self.base, (self.commit, self.commit), self.next_history()
        last = base.parts[-1] if base.parts else None
        is_same_stream = base.history and base.history.stream == history.stream
        is_own = last and last.dataset.startswith(self.session.task.allocation.data_prefix)
        if last and last.columns == stored and is_same_stream and is_own and self.session.task.purpose is Purpose.BUILD:
            written, count = store(Dataset(last.dataset, span, self.lookups))
            parts = (*base.parts[:-1], attrs.evolve(last, commits=add_commits(last.commits or (), (span,))))
        else:
            written, count = store(self.new_dataset(self.commit))
            parts = (*base.parts, *written.parts)
        return Table(columns, parts, key=base.key, history=history), written.parts, count

    def next_history(self) -> History:
        session, base, allocation = self.session, self.base, self.session.task.allocation
        assert base.history
        last = base.parts[-1].dataset if base.parts else None
        # If the storage has moved on without this state, readers may have seen other rows under these numbers.
        # A preview takes its numbers from its base, and so goes on in the base's stream.
        is_known = session.environment.base or (last and last.startswith(allocation.data_prefix))
        moved_on = last and (not is_known or session.has_commit(last, self.commit))
        commits = add_commits(base.history.commits, ((self.commit, self.commit),))
        return History(allocation.data_name if moved_on else base.history.stream, commits)

    def new_dataset(self, first: int) -> Dataset:
        return self.session.dataset(commits=(first, self.commit), lookups=self.lookups)

    def without_superseded(self, version: Version) -> Version:
        """Rewrite the table without its replaced rows and tombstones, once they outnumber the rest."""
        session, table = self.session, version.table
        assert table and table.history
        if version.superseded <= max(version.row_count, _MIN_SUPERSEDED):
            return version
        hidden = row_hidden(table.parts[-1].columns)
        flags = [REPLACES, *(column for column in table.parts[-1].columns if column == DELETED)]
        quote, rows = session.dialect.quote, session.table_sql(table, [*hidden, COMMIT])
        items = [quote(each.name) for each in (*table.columns, *hidden)] + [f"false as {quote(f.name)}" for f in flags]
        sql = f"select {', '.join(items)}, {quote(COMMIT.name)} from ({rows}) t order by {quote(COMMIT.name)}"
        stored = (*table.columns, *hidden, *flags, COMMIT)
        rewritten = session.copy(self.new_dataset(table.history.commits[0][0]), sql, stored)[0]
        return attrs.evolve(version, table=attrs.evolve(table, parts=rewritten.parts), superseded=0)


def row_hidden(stored: Sequence[Column]) -> list[Column]:
    """List the hidden columns that belong to a row, and not to the commit that it came in."""
    return [column for column in stored if column.name in (ORDER, ROW.name)]
