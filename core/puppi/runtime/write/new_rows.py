"""Builds the queries that find which staged rows a table does not hold yet."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.data.columns import COMMIT, POSITION, REPLACES, TEXT, Column
from puppi.data.tables import Part, Table
from puppi.runtime.ingest.cursors import Cursor
from puppi.runtime.session import Session


class NewRows:
    """The queries for one staged table. Each gives `columns`, and the hidden columns of the staged rows."""

    def __init__(
        self, session: Session, base: Table, staged: Table, columns: Sequence[Column], cursor: Cursor | None
    ) -> None:
        self._session, self._dialect = session, session.dialect
        self._base, self._staged, self._columns, self._cursor = base, staged, columns, cursor
        self._typed = [cursor.hidden] if cursor and cursor.hidden else []
        self._all = [*columns, *self._typed, *([POSITION] if cursor else [])]
        self._rows = session.parts_sql(staged.parts, self._all)
        self._position = self._dialect.quote(POSITION.name)

    def keyed(self) -> str:
        """Choose for each key the greatest cursor, then the last emitted, unless the stored row is equal or newer."""
        dialect, key, position = self._dialect, self._base.key, self._position
        rows, listed, replaces = self._rows, dialect.quote_all(key), dialect.quote(REPLACES.name)
        if self._cursor:
            rank = f"row_number() over (partition by {listed} order by {self._order()} desc, {position} desc)"
            nulls = " or ".join(f"{dialect.quote(name)} is null" for name in key)
            # Ranked on the narrow columns alone. Rows with a null key go on, to be refused by name.
            winners = (
                f"select {position} from (select {position}, {nulls} as _puppi_null, {rank} as "
                f"_puppi_rank from ({rows}) s) s where _puppi_rank = 1 or _puppi_null"
            )
            rows = f"select * from ({rows}) s where {position} in ({winners})"
        if not self._base.parts:
            return f"select s.*, false as {replaces} from ({rows}) s"
        stored = self._session.parts_sql(self._base.parts, [*self._columns, *self._typed, COMMIT])
        fingerprint = dialect.fingerprint(self._columns)
        order = f", {self._order()} as _puppi_held" if self._cursor else ""
        matches = (
            f"select * from ({stored}) b "
            f"where exists (select 1 from ({self._rows}) s where {dialect.same_key(key, 's', 'b')})"
        )
        current = (
            f"select * from (select {listed}, {fingerprint} as _puppi_print{order}, row_number() over "
            f"(partition by {listed} order by {dialect.quote(COMMIT.name)} desc) as _puppi_rank from ({matches}) b) b "
            "where _puppi_rank = 1"
        )
        newer = f" and {self._order('n.')} >= c._puppi_held" if self._cursor else ""
        return (
            f"select n.*, c._puppi_print is not null as {replaces} "
            f"from (select s.*, {fingerprint} as _puppi_new from ({rows}) s) n left join ({current}) c on "
            f"{dialect.same_key(key, 'n', 'c')} "
            f"where c._puppi_print is null or (c._puppi_print <> n._puppi_new{newer})"
            + (f" order by n.{position}" if self._cursor else "")
        )

    def unkeyed(self) -> str:
        """Choose the staged rows less those already stored, counting duplicates."""
        session, rows = self._session, self._rows
        if not self._cursor or not self._base.parts:
            return rows
        window = f"{self._order()} >= {self._bound('min', rows)}"
        # Newest first: a row should cancel against the part that knows the most about it.
        for part in reversed(self._base.parts):
            stored = f"select * from ({session.parts_sql([part], [*self._columns, *self._typed])}) b where {window}"
            if highest := self._bound("max", stored):
                kept = self._without(rows, f"{self._order()} <= {highest}", stored, part)
                table = session.copy(session.dataset(temporary=True), kept, self._all)[0]
                rows = session.parts_sql(table.parts, self._all)
        return rows

    def _bound(self, aggregate: str, rows: str) -> str | None:
        """Return the least or greatest cursor value of some rows as a SQL constant, or None if there are no rows."""
        assert self._cursor
        dialect, name = self._dialect, self._cursor.column.name
        column = self._cursor.hidden or next(column for column in self._columns if column.name == name)
        value = dialect.cast(f"{aggregate}({self._order()})", TEXT)
        text = self._session.first_row(f"select {value} as v from ({rows}) s")[0]
        return None if text is None else dialect.cast(dialect.literal(text), column)

    def _without(self, rows: str, overlap: str, stored: str, part: Part) -> str:
        dialect, position = self._dialect, self._position
        # A column that was added or dropped since must not make a re-read row look new.
        both = {column.name for column in part.columns} & {column.name for column in self._staged.columns}
        fingerprint = dialect.fingerprint([column for column in self._columns if column.name in both])
        unseen = [f"{dialect.quote(c.name)} is not null" for c in self._staged.columns if c.name not in both]
        ranked = (
            f"select {position}, _puppi_print, row_number() over (partition by _puppi_print "
            f"order by _puppi_fuller, {position}) as _puppi_rank from (select {position}, {fingerprint} as "
            f"_puppi_print, {' or '.join(unseen) or 'false'} as _puppi_fuller from ({rows}) s where {overlap}) s"
        )
        counts = (
            f"select _puppi_print, count(*) as n from (select {fingerprint} as _puppi_print from ({stored}) b) b "
            "group by _puppi_print"
        )
        again = (
            f"select r.{position} from ({ranked}) r join ({counts}) c on r._puppi_print = c._puppi_print and "
            "r._puppi_rank <= c.n"
        )
        return (
            f"select * from ({rows}) s where not exists (select 1 from ({again}) a where a.{position} = s.{position})"
        )

    def _order(self, alias: str = "") -> str:
        assert self._cursor
        name = alias + self._dialect.quote((self._cursor.hidden or self._cursor.column).name)
        return self._dialect.in_byte_order(name) if self._cursor.order == "string" else name
