"""Works out what a producer's removals mean: which emitted rows stand, and which stored keys go."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from puppi.data.columns import POSITION, Column
from puppi.data.tables import Table
from puppi.runtime.ingest.removals import Removals
from puppi.runtime.session import Session


class Tombstones:
    """The removals from the keyed table `base`, whose columns are by now `columns`.

    `replaced` is a query for further stored keys that go unless they were emitted, or True if all do.
    """

    def __init__(
        self, session: Session, base: Table, columns: Sequence[Column], removals: Removals, replaced: str | bool
    ) -> None:
        self._session, self._dialect, self._replaced = session, session.dialect, replaced
        self._base = attrs.evolve(base, columns=tuple(columns))
        self._key = key = self._base.key_columns()
        # A key with no type has only nulls, for which the attempt will fail.
        usable = len(key) == len(base.key) and all(column.type != "null" for column in key)
        deleted = removals.deleted.stage(key) if usable and removals.deleted.spool().rows else None
        self._deleted = deleted and session.parts_sql(deleted.parts, [*key, POSITION])
        self._kept = session.relation(removals.kept.stage(key)) if usable and removals.kept.called else None
        self._cancels = removals.deleted.last_position > 0

    @property
    def reset(self) -> str | bool:
        """A query for the keys whose stored row counts for nothing against an emitted one, or True for all."""
        return self._replaced is True or self._deleted or False

    def standing(self, staged: Table, count: int) -> tuple[Table, int]:
        """Leave out the staged rows that a later call deleted, and count the rest."""
        if not (count and self._deleted and self._cancels):
            return staged, count
        session, dialect, stored = self._session, self._dialect, staged.parts[0].columns
        wider = {column.name: column for column in self._key}
        stored = tuple(wider.get(column.name, column) for column in stored)
        position, same = dialect.quote(POSITION.name), dialect.same_key(self._base.key, "d", "s")
        later = f"select 1 from ({self._deleted}) d where {same} and d.{position} > s.{position}"
        sql = f"select * from ({session.parts_sql(staged.parts, stored)}) s where not exists ({later})"
        return session.stage(sql, stored)

    def keys(self, staged: Table | None) -> str | None:
        """Build a query for the keys that the table holds and is to lose, or return None if there can be none."""
        session, dialect, names = self._session, self._dialect, self._base.key
        listed, same = dialect.quote_all(names, "b"), dialect.same_key(names, "k", "b")
        named = [each for each in (self._deleted, self._replaced) if isinstance(each, str)]
        if not self._base.parts or not (named or self._kept or self._replaced is True):
            return None
        keys = " union all ".join(f"select {dialect.quote_all(names)} from ({each}) k" for each in named)
        conditions = []
        if self._replaced is not True and not self._kept:
            conditions.append(f"exists (select 1 from ({keys}) k where {same})")
        elif self._replaced is not True:
            # One anti-join, since neither engine can hash a choice between two.
            kept = f"select * from {self._kept} b"
            kept += f" where not exists (select 1 from ({keys}) k where {same})" * bool(named)
            conditions.append(f"not exists (select 1 from ({kept}) k where {same})")
        if staged:
            emitted = session.parts_sql(staged.parts, self._key)
            conditions.append(f"not exists (select 1 from ({emitted}) k where {same})")
        stored = session.relation(attrs.evolve(self._base, columns=self._key))
        return f"select {listed} from {stored} b where {' and '.join(conditions) or 'true'}"
