"""Writes the delta of a snapshot: an interval for each row that has changed, and an end for the one before."""

from __future__ import annotations

import datetime as dt
import logging
from collections.abc import Sequence

import attrs

from puppi.data.columns import PLACEHOLDER, Column
from puppi.data.tables import Table, View
from puppi.errors import PuppiError
from puppi.project.modes.history import SnapshotPlan
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.session import Session
from puppi.runtime.write.incremental import IncrementalWriter
from puppi.spi.queries import copy_table
from puppi.spi.storage import dialect_of
from puppi.sql.changes import PRINT, departed_sql, fingerprinted_sql

VALID_FROM, VALID_TO = Column("valid_from", "timestamptz"), Column("valid_to", "timestamptz")
# True on a row whose own time would have put it before the interval that it follows.
_EARLY = Column("_puppi_early", "boolean")
_TIMES = ("timestamptz", "timestamp", "date", "string", "null")
_log = logging.getLogger("puppi")


class SnapshotWriter(IncrementalWriter[SnapshotPlan]):
    """The producer gives the upstream's new rows, or all of them. The table's key is theirs, with `valid_from`."""

    def __init__(self, session: Session, plan: SnapshotPlan) -> None:
        super().__init__(session, plan)
        self._names = self._upstream.primary_key
        if not self._names:
            raise PuppiError(f"{self._asset.cursor} was built with no `primary_key`. Give it one, and run it first.")
        self.primary_key = (*self._names, VALID_FROM.name)
        self._remedy = (
            f"Convert it in a model between, and follow that. Or give up the history, with `puppi run "
            f"{self._asset.key} --full-refresh`."
        )

    def _stage(self, emitter: Emitter) -> tuple[Table, int]:
        """Stage the intervals that open, and those that close."""
        session, (rows, count) = self._session, super()._stage(emitter)
        if rows.columns != (PLACEHOLDER,):
            self._check_columns(rows)
            rows = attrs.evolve(rows, columns=(*rows.columns, VALID_FROM, VALID_TO))
        if not count and not self._base.parts:
            return rows, 0
        columns = self._widened(rows) if count else self._base.columns
        current = session.parts_sql(rows.parts if count else (), columns)
        last = self._last_intervals(current, columns)
        opened = self._opened(current, last, rows.columns, columns) if count else current
        sql = f"select {session.dialect.quote_all(c.name for c in columns)} from ({opened}) o"
        return session.stage(f"{sql} union all {self._closed(current, last, opened, columns)}", columns)

    def _check_columns(self, rows: Table) -> None:
        asset, found = self._asset, {column.name: column for column in rows.columns}
        for taken in found:
            if taken.lower() in (VALID_FROM.name, VALID_TO.name):
                raise PuppiError(
                    f"{asset.cursor} has a column {taken!r}, which a snapshot adds itself. Rename it in a model "
                    "between, and follow that."
                )
        self._expect_columns(asset.track, rows.columns, "track")
        if not (name := asset.updated_at):
            return
        self._expect_columns([name], rows.columns, "updated_at")
        if found[name].type not in _TIMES:
            raise PuppiError(f"`updated_at` names {name!r}, which is {found[name].type}. Name a timestamp or a date.")
        session, dialect = self._session, self._session.dialect
        lacking = f"select {dialect.quote_all(self._names)} from {session.relation(rows)} t"
        if values := session.first_row(dialect.limit(f"{lacking} where {dialect.quote(name)} is null", 1)):
            key = dict(zip(self._names, values, strict=True))
            raise PuppiError(
                f"`updated_at` names {name!r}, which is null for {key}. Fill it in, in a model between, or remove "
                "`updated_at`."
            )

    def _last_intervals(self, current: str, columns: Sequence[Column]) -> str:
        """Stage the last interval of each key that may have changed or gone, and return a query for them."""
        session, dialect = self._session, self._session.dialect
        rows, key = (
            session.storage.select(attrs.evolve(self._base, columns=tuple(columns))),
            dialect.quote_all(self._names),
        )
        if not self._plan.whole:
            own = [column for column in columns if column.name in self._names]
            keys = f"select {dialect.quote_all(column.name for column in own)} from ({current}) c{self._departed(own)}"
            same = dialect.same_key(self._names, "k", "t")
            rows = f"select * from ({rows}) t where exists (select 1 from ({keys}) k where {same})"
        rank = f"row_number() over (partition by {key} order by {dialect.quote(VALID_FROM.name)} desc)"
        listed = dialect.quote_all(column.name for column in columns)
        sql = f"select {listed} from (select t.*, {rank} as _puppi_rank from ({rows}) t) t where _puppi_rank = 1"
        return session.storage.select(session.stage(sql, columns)[0])

    def _departed(self, key: Sequence[Column]) -> str:
        """Build the end of a union that adds the keys which the upstream has deleted."""
        session, version, read = self._session, self._upstream.version, self._plan.read
        assert version.table and read and read.table
        if version.deletes == read.deletes or not read.row_count:
            return ""
        source, columns = session.reader(self._upstream), version.table.key_columns()
        gone = Table(
            columns, view=View(departed_sql(dialect_of(source), source, read.table, version.table, columns), {})
        )
        copied = copy_table(gone, source, session.storage, session.dataset(temporary=True))
        return f" union all {session.parts_sql(copied.parts, key)}"

    def _opened(self, current: str, last: str, seen: Sequence[Column], columns: Sequence[Column]) -> str:
        """Stage an interval for each row that differs from its key's open one, and return a query for them."""
        session, dialect, asset = self._session, self._session.dialect, self._asset
        names = {*self._names, *(asset.track or (column.name for column in seen[:-2]))}
        tracked = [column for column in columns if column.name in names]
        new, old = (fingerprinted_sql(dialect, rows, columns, tracked) for rows in (current, last))
        start, end, mark = (dialect.quote(name) for name in (VALID_FROM.name, VALID_TO.name, PRINT))
        own = self._version_time
        if asset.updated_at:
            column = next(column for column in columns if column.name == asset.updated_at)
            own = dialect.instant(f"n.{dialect.quote(column.name)}", column)
        in_order = f"o.{start} is null or {own} >= o.{end} or (o.{end} is null and {own} > o.{start})"
        values = {
            VALID_FROM: f"case when {in_order} then {own} else {self._after(f'coalesce(o.{end}, o.{start})')} end",
            _EARLY: f"case when {in_order} then false else true end",
        }
        stored = (*columns, _EARLY)
        sql = (
            f"select {self._listed(stored, 'n', values)} from ({new}) n left join ({old}) o on "
            f"{dialect.same_key(self._names, 'n', 'o')} where o.{start} is null or o.{end} is not null or "
            f"n.{mark} <> o.{mark}"
        )
        opened = session.parts_sql(session.stage(sql, stored)[0].parts, stored)
        early = f"({opened}) o where {dialect.quote(_EARLY.name)}"
        if asset.updated_at and (count := session.count_rows(early)):
            _log.warning(
                "In %s changed row%s, %r is no later than the key's last interval, so the new one starts at the time "
                "of the upstream's version.",
                *(f"{count:,}", "s" * (count > 1), asset.updated_at),
            )
        return opened

    def _closed(self, current: str, last: str, opened: str, columns: Sequence[Column]) -> str:
        """Build a query for the open intervals that end, since their row has changed or gone."""
        dialect = self._session.dialect
        start, end = dialect.quote(VALID_FROM.name), dialect.quote(VALID_TO.name)
        same, rows = dialect.same_key(self._names, "n", "o"), f"(select * from ({last}) o where {end} is null) o"
        changed, gone = (self._listed(columns, "o", {VALID_TO: at}) for at in (f"n.{start}", self._after(f"o.{start}")))
        return (
            f"select {changed} from {rows} join ({opened}) n on {same} union all "
            f"select {gone} from {rows} where not exists (select 1 from ({current}) n where {same})"
        )

    def _listed(self, columns: Sequence[Column], alias: str, values: dict[Column, str]) -> str:
        quote = self._session.dialect.quote
        return ", ".join(f"{values.get(c) or f'{alias}.{quote(c.name)}'} as {quote(c.name)}" for c in columns)

    @property
    def _version_time(self) -> str:
        dialect, moment = self._session.dialect, dt.datetime.fromtimestamp(self._plan.made_at, dt.UTC)
        return dialect.cast(dialect.literal(moment.isoformat(" ", "microseconds")), VALID_FROM)

    def _after(self, moment: str) -> str:
        """Spell the version's time, or the instant after `moment` if that is later, so that intervals keep order."""
        time = self._version_time
        return f"case when {time} > {moment} then {time} else {self._session.dialect.next_instant(moment)} end"
