"""The SQL that finds which staged rows a table does not hold yet."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.contracts.columns import COMMIT, POSITION, REPLACES, Column
from puppi.contracts.relations import parts_sql
from puppi.contracts.sql import literal, quote, quote_all, same_key
from puppi.contracts.tables import Part, Table
from puppi.runtime.cursors import Cursor
from puppi.runtime.session import Session


class Novelty:
    """Each query gives `columns`, and the hidden columns of the staged rows."""

    def __init__(
        self, session: Session, base: Table, staged: Table, columns: Sequence[Column], cursor: Cursor | None
    ) -> None:
        self._session, self._storage = session, session.storage
        self._base, self._staged, self._columns, self._cursor = base, staged, columns, cursor
        self._typed = [cursor.hidden] if cursor and cursor.hidden else []
        self._all = [*columns, *self._typed, *([POSITION] if cursor else [])]
        self._rows = parts_sql(self._storage, staged.parts, self._all)

    def keyed(self) -> str:
        """Per key, the greatest cursor and then the last emitted, unless the current row is the same or newer."""
        key, rows = self._base.key, self._rows
        if self._cursor:
            rank = (
                f"row_number() over (partition by {quote_all(key)} order by {self._order()} desc, {POSITION.name} desc)"
            )
            nulls = " or ".join(f"{quote(name)} is null" for name in key)
            # Ranked on the narrow columns alone. Rows with a null key go on, to be refused by name.
            winners = (
                f"select {POSITION.name} from (select {POSITION.name}, {nulls} as _puppi_null, {rank} as "
                f"_puppi_rank from ({rows}) s) s where _puppi_rank = 1 or _puppi_null"
            )
            rows = f"select * from ({rows}) s where {POSITION.name} in ({winners})"
        if not self._base.parts:
            return f"select *, false as {REPLACES.name} from ({rows}) s"
        stored = parts_sql(self._storage, self._base.parts, [*self._columns, *self._typed, COMMIT])
        fingerprint = self._storage.fingerprint(self._columns)
        order = f", {self._order()} as _puppi_held" if self._cursor else ""
        matches = (
            f"select * from ({stored}) b where exists (select 1 from ({self._rows}) s where {same_key(key, 's', 'b')})"
        )
        current = (
            f"select * from (select {quote_all(key)}, {fingerprint} as _puppi_print{order}, row_number() over "
            f"(partition by {quote_all(key)} order by {COMMIT.name} desc) as _puppi_rank from ({matches}) b) b "
            "where _puppi_rank = 1"
        )
        newer = f" and {self._order('n.')} >= c._puppi_held" if self._cursor else ""
        return (
            f"select n.*, c._puppi_print is not null as {REPLACES.name} "
            f"from (select *, {fingerprint} as _puppi_new from ({rows}) s) n left join ({current}) c on "
            f"{same_key(key, 'n', 'c')} "
            f"where c._puppi_print is null or (c._puppi_print <> n._puppi_new{newer})"
            + (f" order by n.{POSITION.name}" if self._cursor else "")
        )

    def unkeyed(self) -> str:
        """The staged rows less those already stored, counting duplicates."""
        rows = self._rows
        if not self._cursor or not self._base.parts:
            return rows
        lowest = self._session.one(f"select cast(min({self._order()}) as text) from ({rows}) s")[0]
        column = self._cursor.hidden or next(c for c in self._columns if c.name == self._cursor.column.name)
        window = f"{self._order()} >= cast({literal(lowest)} as {self._storage.sql_type(column)})"
        # Newest first: a row should cancel against the part that knows the most about it.
        for part in reversed(self._base.parts):
            stored = (
                f"select * from ({parts_sql(self._storage, [part], [*self._columns, *self._typed])}) b where {window}"
            )
            if highest := self._session.one(f"select cast(max({self._order()}) as text) from ({stored}) b")[0]:
                overlap = f"{self._order()} <= cast({literal(highest)} as {self._storage.sql_type(column)})"
                kept = self._without(rows, overlap, stored, part)
                table = self._session.copy(self._session.dataset(temporary=True), kept, self._all)[0]
                rows = parts_sql(self._storage, table.parts, self._all)
        return rows

    def _without(self, rows: str, overlap: str, stored: str, part: Part) -> str:
        # A column that was added or dropped since must not make a re-read row look new.
        both = {column.name for column in part.columns} & {column.name for column in self._staged.columns}
        fingerprint = self._storage.fingerprint([column for column in self._columns if column.name in both])
        unseen = [f"{quote(column.name)} is not null" for column in self._staged.columns if column.name not in both]
        ranked = (
            f"select {POSITION.name}, _puppi_print, row_number() over (partition by _puppi_print "
            f"order by _puppi_fuller, {POSITION.name}) as _puppi_rank from (select {POSITION.name}, {fingerprint} as "
            f"_puppi_print, {' or '.join(unseen) or 'false'} as _puppi_fuller from ({rows}) s where {overlap}) s"
        )
        counts = (
            f"select _puppi_print, count(*) as n from (select {fingerprint} as _puppi_print from ({stored}) b) b "
            "group by 1"
        )
        again = (
            f"select r.{POSITION.name} from ({ranked}) r join ({counts}) c on r._puppi_print = c._puppi_print and "
            "r._puppi_rank <= c.n"
        )
        return (
            f"select * from ({rows}) s where not exists (select 1 from ({again}) a where a.{POSITION.name} = "
            f"s.{POSITION.name})"
        )

    def _order(self, alias: str = "") -> str:
        assert self._cursor
        name = alias + quote((self._cursor.hidden or self._cursor.column).name)
        return f'({name} collate "C")' if self._cursor.order == "string" else name
