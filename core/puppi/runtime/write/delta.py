"""Adds a delta to a table of deltas. Its cost follows the size of the delta, and not of the table."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import attrs
import pyarrow as pa

from puppi.data.columns import COMMIT, DELETED, ORDER, PLACEHOLDER, POSITION, REPLACES, ROW, Column, arrow_schema
from puppi.data.tables import History, Part, Table
from puppi.data.versions import Version, Watermark
from puppi.data.widen import merge_columns, same_or_text, widen_columns
from puppi.errors import PuppiError, suggest
from puppi.project.modes.base import DeltaPlan
from puppi.protocol.assignments import Purpose
from puppi.runtime.ingest.checkpoints import positions
from puppi.runtime.ingest.cursors import Cursor
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.runtime.write.base import Steps, Writer, Written
from puppi.runtime.write.drafts import Draft, store_emitted, unchanged_draft
from puppi.runtime.write.keys import check_key
from puppi.runtime.write.new_rows import NewRows
from puppi.runtime.write.restate import can_be_delta, restate
from puppi.runtime.write.sameness import same_tables
from puppi.runtime.write.stream import Store, Stream, row_hidden
from puppi.runtime.write.tombstones import Tombstones
from puppi.spi.storage import check_widening
from puppi.sql.relations import commit_item, select_list

D = TypeVar("D", bound=DeltaPlan)
_FLAGS = (REPLACES.name, DELETED.name)


class DeltaWriter(Writer[D]):
    """What the writers of append sources, incremental models and history models share."""

    # Whether one of the emitted rows with one key wins. If not, they are a fault.
    picks_among_repeats: ClassVar[bool] = False

    def __init__(self, session: Session, plan: D) -> None:
        super().__init__(session, plan)
        self._allocation, asset = session.task.allocation, session.asset
        empty = Table((), history=History(self._allocation.data_name))
        nothing = Version(table=empty, storage=asset.storage, row_count=0)
        # The version that the delta is added to.
        self._before = plan.previous if plan.previous and plan.extends else nothing
        if asset.finds_key:
            self.primary_key = self._base.key
        self._cursor: Cursor | None = None
        self._fault: PuppiError | None = None
        self._remedy = f"Convert it in the producer, or start again with `puppi run {asset.key} --full-refresh`."

    @property
    def stages_rows(self) -> bool:
        return True

    @property
    def _base(self) -> Table:
        assert self._before.table
        return self._before.table

    @property
    def _key(self) -> tuple[str, ...]:
        """The key of the new version's table."""
        return self.primary_key

    @property
    def _replaces_all(self) -> bool:
        """Whether the emitted rows are the whole table, which is stored as its difference from the one before."""
        return bool(self._base.parts) and (self._plan.rebuilds or self.removals.truncated)

    def this(self) -> str | None:
        known = self._base.columns not in ((), (PLACEHOLDER,))
        return self._session.expose("@ this", self._base) if known and not self._plan.rebuilds else None

    def key_for(self, method: str) -> tuple[str, ...]:
        if not self.primary_key:
            remedy = "Set ctx.primary_key first." if self._asset.finds_key else "Give the asset a `primary_key`."
            raise PuppiError(f"{method} finds rows by their key, and there is none. {remedy}")
        return self.primary_key

    def truncate(self) -> None:
        self.removals.truncate()

    def write(self, steps: Steps) -> Written:
        steps.produce()
        self._settle_key()
        draft = self._draft_of(steps.emitter)
        if self._plan.rebuilds and not draft.unchanged and draft.version.table:
            # What its rows are checked against may have changed too.
            output = steps.check(attrs.evolve(draft, added=draft.version.table))
        else:
            output = steps.check(draft)
        stored = (output.written or output.deleted) and self._session.task.purpose is Purpose.BUILD
        if stored and not output.blocked and not self._plan.keep_superseded:
            output = attrs.evolve(output, version=self._stream().without_superseded(output.version))
        return Written([output], draft.added, self._session.storage)

    def _settle_key(self) -> None:
        if not self._base.parts:
            self._before = attrs.evolve(self._before, table=attrs.evolve(self._base, key=self._key))
        elif self._base.key != self._key and not self._replaces_all:
            raise PuppiError(
                f"It cannot go on from its history, since its key changed from ({', '.join(self._base.key)}) to "
                f"({', '.join(self._key)}). Put that back, or start again with `puppi run {self._asset.key} "
                "--full-refresh`."
            )

    def _draft_of(self, emitter: Emitter) -> Draft:
        return self._draft(*self._stage(emitter))

    def _stage(self, emitter: Emitter) -> tuple[Table, int]:
        """Store the emitted rows in a temporary dataset, and count them."""
        in_order = self.removals.deleted.last_position or (self.picks_among_repeats and self.primary_key)
        if in_order and emitter.count:
            return self._stage_in_order(emitter.spool())
        return store_emitted(self._session, emitter, temporary=True)

    def _stage_in_order(
        self,
        spool: Spool,
        hidden: Sequence[Column] = (),
        values_of: Callable[[pa.RecordBatch, int], Sequence[Any]] = lambda batch, start: (),
    ) -> tuple[Table, int]:
        """Stage rows with their positions, and with the `hidden` columns whose values follow from each batch."""
        stored = (*spool.columns, POSITION, *hidden)
        schema, session = arrow_schema(stored), self._session

        def batches() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in spool.batches(spool.columns):
                yield pa.record_batch([*batch.columns, positions(start, len(batch)), *values_of(batch, start)], schema)
                start += len(batch)

        return session.write(
            session.dataset(temporary=True), pa.RecordBatchReader.from_batches(schema, batches()), stored
        )

    @abstractmethod
    def _watermark(self) -> Watermark | None:
        """Return the watermark of the new version."""

    def _replaced_keys(self, columns: Sequence[Column]) -> str | bool:
        """Return a query for the stored keys that go unless they were emitted, or True if all do, or else False."""
        return self._replaces_all

    def _draft(self, staged: Table, count: int) -> Draft:
        session, base, observed = self._session, self._base, staged.columns
        if count or self._replaces_all:
            self._expect_columns(self.primary_key, observed, "primary_key")
        if self._replaces_all and (self._plan.restates or not can_be_delta(base, self._key, observed)):
            return self._restated(staged, count)
        columns = self._widened(staged) if count else base.columns
        if self._fault:
            self._cursor = None
            rows = f"select s.*, false as {session.dialect.quote(REPLACES.name)} from {session.relation(staged)} s"
            if self._key == (ROW.name,):
                rows = f"select s.*, {session.dialect.null(ROW)} as {session.dialect.quote(ROW.name)} from ({rows}) s"
            return self._add(observed, observed, columns, rows, None)
        if self._replaces_all:
            columns = widen_columns(columns, observed, self._remedy)
        added, gone = self._changes(staged, count, columns)
        return self._add(observed, columns, columns, added, gone) if added or gone else self._nothing_added(observed)

    def _changes(self, staged: Table, count: int, columns: Sequence[Column]) -> tuple[str | None, str | None]:
        """Build the queries for the rows to store, and for the keys to delete. Either may be None."""
        session, base = self._session, self._base
        if not self._key:
            return (NewRows(session, base, staged, columns, self._cursor).unkeyed() if count else None), None
        tombstones = Tombstones(session, base, columns, self.removals, self._replaced_keys(columns))
        staged, count = tombstones.standing(staged, count)
        if not count:
            return None, tombstones.keys(None)
        self._check_key(staged)
        new_rows = NewRows(session, base, staged, columns, self._cursor)
        return new_rows.keyed(picks=self.picks_among_repeats, reset=tombstones.reset), tombstones.keys(staged)

    def _check_key(self, staged: Table) -> None:
        session = self._session
        try:
            if not self.picks_among_repeats:
                check_key(session.storage, session.relation(staged), self.primary_key, staged.columns, "primary_key")
        except PuppiError as fault:
            self._fault = fault

    def _restated(self, staged: Table, count: int) -> Draft:
        session, previous, columns = self._session, self._plan.previous, staged.columns
        rows, stored = session.storage.select(staged), columns
        if count and self.primary_key:
            empty = Table(columns, key=self.primary_key)
            staged = Tombstones(session, empty, columns, self.removals, False).standing(staged, count)[0]
            self._check_key(staged)
            rows = NewRows(session, empty, staged, columns, self._cursor).keyed(picks=self.picks_among_repeats)
        elif count:
            rows = session.parts_sql(staged.parts, staged.parts[0].columns)
        if count and self._cursor and self._cursor.hidden:
            stored = (*columns, self._cursor.hidden)
        rows = f"select {session.dialect.quote_all(column.name for column in stored)} from ({rows}) s"
        version, gained, deleted = restate(self._stream(), self._before, rows, stored, self._key)
        assert previous and version.table
        same = (version.row_count, columns, self._key) == (previous.row_count, self._base.columns, self._base.key)
        if same and not gained and self._plan.may_be_unchanged:
            return unchanged_draft(previous)
        return Draft(
            version=attrs.evolve(version, watermark=self._watermark()),
            added=version.table,
            added_columns=columns,
            written=gained,
            deleted=deleted,
            previous=previous,
            fault=self._fault,
        )

    def _expect_columns(self, names: Sequence[str], columns: Sequence[Column], field: str) -> None:
        found = [column.name for column in columns]
        for name in names:
            if name not in found:
                raise PuppiError(f"`{field}` names the column {name!r}, which the rows lack.{suggest(name, found)}")

    def _breaks_contract(self, column: Column) -> bool:
        schema = self._asset.schema
        return any(f.name == column.name and f.kind != column.type for f in (schema.columns if schema else ()))

    def _widened(self, staged: Table) -> tuple[Column, ...]:
        session, old = self._session, self._base.columns if self._base.parts else ()
        try:
            columns = widen_columns(old, staged.columns, self._remedy)
            check_widening(session.storage, session.relation(staged), staged.columns, columns, self._remedy)
            if old != columns[: len(old)]:
                check_widening(session.storage, session.relation(self._base), old, columns, self._remedy)
        except PuppiError as fault:
            if not any(map(self._breaks_contract, staged.columns)):
                raise
            # The contract will quarantine these rows. As text, they can be read beside the stored ones.
            self._fault = fault
            return merge_columns((old, staged.columns), same_or_text)
        return columns

    def _nothing_added(self, observed: tuple[Column, ...], columns: tuple[Column, ...] = ()) -> Draft:
        previous, table = self._plan.previous, self._base
        if not table.parts:
            table = attrs.evolve(table, columns=observed or (PLACEHOLDER,))
        elif self._replaces_all and columns:
            table = attrs.evolve(table, columns=columns)
        version = attrs.evolve(self._before, table=table, watermark=self._watermark())
        if previous and self._plan.may_be_unchanged and self._equals(previous, version):
            return unchanged_draft(previous)
        declared = {field.name: field.kind for field in self._asset.schema.columns} if self._asset.schema else {}
        columns = tuple(Column(name, kind) for name, kind in declared.items()) or table.columns
        return Draft(version=version, added=Table(table.columns), added_columns=columns, written=0, previous=previous)

    def _add(
        self,
        observed: tuple[Column, ...],
        kept: tuple[Column, ...],
        columns: tuple[Column, ...],
        added: str | None,
        gone: str | None,
    ) -> Draft:
        """Store the rows `added` with the columns `kept`, and a tombstone for each key that is `gone`."""
        session, dialect, base = self._session, self._session.dialect, self._base
        last = base.parts[-1].columns if base.parts else ()
        hidden = [self._cursor.hidden] if self._cursor and self._cursor.hidden else []
        hidden = [*hidden, *[ROW] * (base.key == (ROW.name,))] if added else row_hidden(last)
        values, deleted = [*kept, *hidden], 0
        if gone:
            key = attrs.evolve(base, columns=columns).key_columns()
            keys, deleted = session.stage(gone, key)
            gone = f"select {select_list(dialect, key, values)} from ({session.parts_sql(keys.parts, key)}) k"
        # Once a table has tombstones it keeps their column, so that its deltas go on sharing a dataset.
        flags = [*[REPLACES] * bool(base.key), *[DELETED] * bool(deleted or DELETED in last)]
        stored, stamp = (*values, *flags, COMMIT), commit_item(dialect, self._allocation.commit)
        listed, (replaces, is_deleted) = dialect.quote_all(c.name for c in values), map(dialect.quote, _FLAGS)
        row_flags = "".join(f", {item}" for item in [replaces, f"false as {is_deleted}"][: len(flags)])
        selects = [f"select {listed}{row_flags}, {stamp} from ({added}) d"] * bool(added)
        selects += [f"select {listed}, true as {replaces}, true as {is_deleted}, {stamp} from ({gone}) d"] * bool(
            deleted
        )
        sql = " union all ".join(selects)
        if base.parts and added:
            # Staged first, so that a delta with nothing new leaves no trace in the shared dataset.
            novel, count = session.stage(sql, stored)
            sql = session.parts_sql(novel.parts, stored) if count else ""
        if not sql:
            return self._nothing_added(observed, columns)
        observed = observed if added else columns
        return self._added(lambda dataset: session.copy(dataset, sql, stored), stored, observed, columns, deleted)

    def _added(
        self,
        store: Store,
        stored: tuple[Column, ...],
        observed: tuple[Column, ...],
        columns: tuple[Column, ...],
        deleted: int = 0,
    ) -> Draft:
        """Commit rows that came with the columns `observed`, and draft the version that has them."""
        plan, base, before = self._plan, self._base, self._before
        kept = [column for column in stored if not column.hidden]
        table, written, count = self._stream().add(store, stored, columns)
        count, replaced = count - deleted, self._replacements(written) - deleted
        version = attrs.evolve(
            before,
            table=table,
            row_count=before.row_count + count - replaced - deleted,
            superseded=before.superseded + replaced + 2 * deleted,
            watermark=self._watermark(),
            deletes=before.deletes + deleted,
            numbered=before.numbered + count * (ROW in stored),
        )
        if (
            plan.previous
            and plan.may_be_unchanged
            and not (plan.extends and plan.previous.table and base.history == plan.previous.table.history)
            and self._equals(plan.previous, version)
        ):
            return unchanged_draft(plan.previous)
        return Draft(
            version=version,
            added=Table((*kept, *(c for c in columns if c.name not in (k.name for k in kept))), written),
            added_columns=observed,
            written=count,
            deleted=deleted,
            previous=plan.previous,
            fault=self._fault,
        )

    def _replacements(self, written: Sequence[Part]) -> int:
        if not (self._base.key and self._base.parts):
            return 0
        rows = self._session.parts_sql(written, [COMMIT], only_replacements=True)
        return self._session.count_rows(f"({rows}) t")

    def _equals(self, previous: Version, version: Version) -> bool:
        assert previous.table and version.table
        if previous.row_count != version.row_count or previous.table.key != version.table.key:
            return False
        old, new = previous.table, version.table
        return old == new or same_tables(self._session.storage, old, new, version.row_count)

    def _stream(self, cursor: Cursor | None = None) -> Stream:
        lookups: tuple[tuple[str, ...], ...] = (self._key,) if self._key else ()
        if (cursor := cursor or self._cursor) and not self._key:
            lookups = ((ORDER if cursor.hidden else cursor.column.name,),)
        return Stream(self._session, self._base, lookups)
