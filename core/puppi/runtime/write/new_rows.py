"""Builds the queries that find which staged rows a table does not hold yet."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence

import pyarrow as pa

from puppi.data.arrow import normalized
from puppi.data.columns import COMMIT, DELETED, ORDER, POSITION, REPLACES, TEXT, Column, arrow_schema
from puppi.data.tables import Table
from puppi.runtime.ingest.cursors import Cursor
from puppi.runtime.ingest.text_order import FINER
from puppi.runtime.session import Session
from puppi.runtime.write.repeats import Repeats


class NewRows:
    """The queries for one staged table. Each gives `columns`, and the hidden columns of the staged rows."""

    def __init__(
        self, session: Session, base: Table, staged: Table, columns: Sequence[Column], cursor: Cursor | None
    ) -> None:
        self._session, self._dialect = session, session.dialect
        self._base, self._staged, self._columns, self._cursor = base, staged, columns, cursor
        self._typed = [cursor.hidden] if cursor and cursor.hidden else []
        positioned = any(POSITION in part.columns for part in staged.parts)
        self._all = [*columns, *(cursor.staged_columns if cursor else ()), *[POSITION] * positioned]
        self._rows = session.parts_sql(staged.parts, self._all)
        self._position = self._dialect.quote(POSITION.name)

    def keyed(self, *, picks: bool, reset: str | bool = False) -> str:
        """Choose the rows that differ from the stored one of their key, and are not older.

        If it `picks` among rows with one key, the greatest cursor wins, and then the last emitted. `reset` is a query
        for the keys whose rows count as newer in any case, or True for all.
        """
        dialect, key, position = self._dialect, self._base.key, self._position
        rows, listed, replaces = self._rows, dialect.quote_all(key), dialect.quote(REPLACES.name)
        if picks:
            first = [self._order(), *[self._finer()] * bool(self._typed)] if self._cursor else []
            rank = f"row_number() over (partition by {listed} order by {' desc, '.join([*first, position])} desc)"
            nulls = " or ".join(f"{dialect.quote(name)} is null" for name in key)
            # Ranked on the narrow columns alone. Rows with a null key go on, to be refused by name.
            winners = (
                f"select {position} from (select {position}, {nulls} as _puppi_null, {rank} as "
                f"_puppi_rank from ({rows}) s) s where _puppi_rank = 1 or _puppi_null"
            )
            rows = f"select * from ({rows}) s where {position} in ({winners})"
        if not self._base.parts:
            return f"select s.*, false as {replaces} from ({rows}) s"
        stored = self._session.parts_sql(self._base.parts, [*self._columns, *self._typed, DELETED, COMMIT])
        fingerprint = dialect.fingerprint(self._columns)
        order = newer = joined = ""
        if self._cursor and reset is not True:
            order, newer = f", {self._order()} as _puppi_held", f"{self._order('n.')} >= c._puppi_held"
            if digits := self._finer_digits(stored):
                order += f", {dialect.quote(self._cursor.column.name)} as _puppi_text"
                joined = f" left join ({self._session.parts_sql(digits.parts, digits.parts[0].columns)}) f"
                joined += " on f._puppi_text = c._puppi_text"
                held = f"coalesce(f.{dialect.quote(FINER.name)}, '')"
                newer += f" and ({self._order('n.')} > c._puppi_held or {self._finer('n.')} >= {held})"
            if reset:
                joined += f" left join (select distinct {listed}, 1 as _puppi_reset from ({reset}) r) r"
                joined, newer = f"{joined} on {dialect.same_key(key, 'r', 'n')}", f"r._puppi_reset = 1 or {newer}"
            newer = f" and ({newer})"
        matches = (
            f"select * from ({stored}) b "
            f"where exists (select 1 from ({self._rows}) s where {dialect.same_key(key, 's', 'b')})"
        )
        commit = dialect.quote(COMMIT.name)
        # Hashed before they are ranked, which would otherwise hold whole rows.
        held = f"case when {dialect.quote(DELETED.name)} then null else {fingerprint} end"
        hashed = f"select {listed}, {commit}, {held} as _puppi_print{order} from ({matches}) b"
        current = (
            f"select * from (select b.*, row_number() over (partition by {listed} order by {commit} desc) as "
            f"_puppi_rank from ({hashed}) b) b where _puppi_rank = 1"
        )
        return (
            f"select n.*, c._puppi_print is not null as {replaces} "
            f"from (select s.*, {fingerprint} as _puppi_new from ({rows}) s) n left join ({current}) c on "
            f"{dialect.same_key(key, 'n', 'c')}{joined} "
            f"where c._puppi_print is null or (c._puppi_print <> n._puppi_new{newer})"
            + (f" order by n.{position}" if picks else "")
        )

    def unkeyed(self) -> str:
        """Choose the staged rows less those already stored, counting duplicates."""
        session, rows = self._session, self._rows
        if not self._cursor or not self._base.parts:
            return rows
        window = self._window()
        # Newest first: a row should cancel against the part that knows the most about it.
        for part in reversed(self._base.parts):
            stored = f"select * from ({session.parts_sql([part], [*self._columns, *self._typed])}) b where {window}"
            if highest := self._bound("max", stored):
                overlap = f"select * from ({rows}) s where {self._order()} <= {highest}"
                repeats = Repeats(session, self._columns, self._staged.columns, part, overlap, stored)
                repeats.warn_of_guesses()
                again = f"select 1 from ({repeats.positions}) a where a.{self._position} = s.{self._position}"
                kept = f"select * from ({rows}) s where not exists ({again})"
                table = session.stage(kept, self._all)[0]
                rows = session.parts_sql(table.parts, self._all)
        return rows

    def overlaps(self) -> bool:
        """Return whether any stored row has a cursor value that a staged one may repeat."""
        stored = self._session.parts_sql(self._base.parts, [*self._columns, *self._typed])
        return self._bound("max", f"select * from ({stored}) b where {self._window()}") is not None

    def _window(self) -> str:
        assert self._cursor
        rows = self._session.parts_sql(self._staged.parts, [*self._columns, *self._typed])
        window = f"{self._order()} >= {self._bound('min', rows)}"
        if self._cursor.order == "string":
            # Text such as a file's name comes in no order, so the window alone may hold most of the table.
            window += f" and {self._order()} in (select {self._order()} from ({rows}) s)"
        return window

    def _bound(self, aggregate: str, rows: str) -> str | None:
        """Return the least or greatest cursor value of some rows as a SQL constant, or None if there are no rows."""
        assert self._cursor
        dialect, name = self._dialect, self._cursor.column.name
        column = self._cursor.hidden or next(column for column in self._columns if column.name == name)
        value = dialect.cast(f"{aggregate}({self._order()})", TEXT)
        text = self._session.first_row(f"select {value} as v from ({rows}) s")[0]
        return None if text is None else dialect.cast(dialect.literal(text), column)

    def _finer_digits(self, stored: str) -> Table | None:
        """Tabulate the finer digits of the stored cursor values that tie with a staged row's in their typed form."""
        session, dialect, cursor = self._session, self._dialect, self._cursor
        if not cursor or not cursor.hidden or cursor.order == "date":
            return None
        name, same = dialect.quote(cursor.column.name), dialect.same_key([*self._base.key, ORDER], "s", "b")
        ties = f"select distinct b.{name} from ({stored}) b join ({self._rows}) s on {same} where s.{name} <> b.{name}"
        columns = (Column("_puppi_text", "string"), FINER)
        schema, count = arrow_schema(columns), 0
        # Through a file, since a storage cannot write while it reads.
        with tempfile.TemporaryFile(dir=session.scratch) as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for batch in filter(len, normalized(session.storage.query(ties))):
                    writer.write_batch(pa.record_batch([batch.column(0), cursor.split(batch.column(0))[1]], schema))
                    count += len(batch)
            file.seek(0)
            return (
                session.write(session.dataset(temporary=True), pa.ipc.open_stream(file), columns)[0] if count else None
            )

    def _order(self, alias: str = "") -> str:
        assert self._cursor
        name = alias + self._dialect.quote((self._cursor.hidden or self._cursor.column).name)
        return self._dialect.in_byte_order(name) if self._cursor.order == "string" else name

    def _finer(self, alias: str = "") -> str:
        return self._dialect.in_byte_order(alias + self._dialect.quote(FINER.name))
