"""Writes the delta of an append source, and moves its watermark."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from puppi.data.tables import Table
from puppi.data.versions import Watermark
from puppi.errors import PuppiError
from puppi.project.modes.append import AppendPlan
from puppi.runtime.ingest.cursors import Cursor, cannot_widen, resume_from
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.since import reread_from
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.runtime.write.base import Steps, Written
from puppi.runtime.write.delta import DeltaWriter
from puppi.runtime.write.direct import DirectWrite
from puppi.runtime.write.discard import discard_call, without_discarded
from puppi.runtime.write.drafts import Draft
from puppi.runtime.write.ledger import StoredLedger
from puppi.runtime.write.stream import Store
from puppi.spi.ledger import Ledger
from puppi.spi.storage import RemoteQuery

_log = logging.getLogger("puppi")


class AppendWriter(DeltaWriter[AppendPlan]):
    # Cursor values are read in Python.
    may_capture = False
    picks_among_repeats = True

    def __init__(self, session: Session, plan: AppendPlan) -> None:
        super().__init__(session, plan)
        self._discarded = list(session.task.checkpoint.discarded) if session.task.checkpoint else []
        self._ledger = StoredLedger(session, self._before.ledger)
        self._saw_own_rows = self._saw_cursor = False
        # How the storage took a connector's query, if it did.
        self._copied: tuple[DirectWrite, Cursor | None] | None = None

    def write(self, steps: Steps) -> Written:
        if self._plan.since is not None:
            # So that a value which does not suit is refused before the source is read.
            self._start()
        written = super().write(steps)
        if self._plan.since is not None and not self._saw_cursor:
            _log.warning("--since made no difference, since its producer does not read ctx.cursor_from.")
        (output,) = written.outputs
        version = attrs.evolve(output.version, ledger=self._ledger.save())
        if self._replaces_all:
            # Even if no row has changed: the watermark may have come from one that was deleted since.
            version = attrs.evolve(version, watermark=self._watermark())
        keeps_place = self._asset.cursor or self._key or version.state or version.ledger or self._saw_own_rows
        if output.written and self._before.row_count and not (keeps_place or self._replaces_all or self._discarded):
            _log.warning(
                "It has no `cursor`, no `primary_key` and nothing in ctx.state, so every row that it emits is added, "
                "even one that it has emitted before. Give it one of those. If its rows are always new, keep the time "
                "of the run in ctx.state."
            )
        return attrs.evolve(written, outputs=[attrs.evolve(output, version=version)])

    def _latest_can_stand(self) -> bool:
        return self._plan.extends and self._plan.may_be_unchanged and self._plan.since is None

    def this(self) -> str | None:
        self._saw_own_rows = True
        return super().this()

    @property
    def ledger(self) -> Ledger:
        return self._ledger

    def discard(self, column: str, values: Iterable[Any]) -> None:
        self._discarded.append(discard_call(column, values))

    @property
    def discarded(self) -> Sequence[Any]:
        if self._ledger.has_updates:
            raise PuppiError("A checkpoint cannot hold updates of ctx.ledger. Make them after the last checkpoint.")
        return self._discarded

    @property
    def cursor_from(self) -> Any:
        self._saw_cursor = True
        return self._start()

    def _start(self) -> Any:
        since, watermark = self._plan.since, self._before.watermark
        usual = resume_from(self._asset, watermark)
        return usual if since is None else reread_from(since, watermark, usual)

    def _watermark(self) -> Watermark | None:
        if self._cursor:
            return self._cursor.watermark
        return None if self._replaces_all else self._before.watermark

    def copy_from(self, query: RemoteQuery, progress: Callable[[int], None]) -> tuple[Table, int] | None:
        """Take a first load as the table's own dataset, if its key and its cursor values turn out to be sound."""
        direct = DirectWrite(self._session, self._base, query.columns, self._key)
        if not direct.suits_query():
            return None
        cursor = Cursor(found, Spool(None), self._before.watermark) if (found := direct.cursor_column) else None
        written = direct.from_query(self._stream(cursor).new_dataset(self._allocation.commit), query, progress)
        if not (written and written[1] and direct.has_sound_key(written[0])):
            return None
        if cursor and not direct.note_greatest(cursor, written[0]):
            return None
        self._copied = direct, cursor
        return written

    def _draft_of(self, emitter: Emitter) -> Draft:
        if self._discarded and self._before.row_count:
            self._before = without_discarded(self._session, self._before, self._discarded)
        if self._copied and (written := emitter.captured()):
            direct, cursor = self._copied
            if direct.key == self._key and not self.removals.names_keys:
                return self._direct_draft(direct, cursor, lambda dataset: written)
        return self._unstaged_draft(emitter.spool()) or super()._draft_of(emitter)

    def _unstaged_draft(self, spool: Spool) -> Draft | None:
        """Write a large delta just once, if it has the table's columns and none of its rows can be a stored one."""
        direct = DirectWrite(self._session, self._base, spool.columns, self._key)
        found = direct.cursor_column
        if self._replaces_all or self.removals.names_keys or (found and self._breaks_contract(found)):
            return None
        if not direct.suits_spool(spool):
            return None
        cursor = Cursor(found, spool, self._before.watermark) if found else None
        if cursor and (cursor.hidden or not direct.are_all_new(spool, cursor)):
            return None
        if not direct.key:
            return self._direct_draft(direct, cursor, lambda dataset: direct.from_spool(dataset, spool))
        written = direct.from_spool(self._stream(cursor).new_dataset(self._allocation.commit), spool)
        return self._direct_draft(direct, cursor, lambda _: written) if direct.has_sound_key(written[0]) else None

    def _direct_draft(self, direct: DirectWrite, cursor: Cursor | None, store: Store) -> Draft:
        self._cursor = cursor
        draft = self._added(store, direct.stored, direct.columns, direct.columns)
        return attrs.evolve(draft, key_is_checked=True)

    def _stage(self, emitter: Emitter) -> tuple[Table, int]:
        """Stage the new rows with their positions and cursor values."""
        if not (spool := emitter.spool()).rows or not self._asset.cursor:
            return super()._stage(emitter)
        self._expect_columns([self._asset.cursor], spool.columns, "cursor")
        found = next(column for column in spool.columns if column.name == self._asset.cursor)
        if self._breaks_contract(found) or cannot_widen(self._base.columns, found):
            self._fault = PuppiError(f"The cursor {found.name!r} holds {found.type}, unlike before. {self._remedy}")
            if not self._breaks_contract(found):
                raise self._fault
            return super()._stage(emitter)
        cursor = self._cursor = Cursor(found, spool, self._before.watermark)
        if self._replaces_all:
            cursor.watermark = None
        return self._stage_in_order(spool, cursor.staged_columns, cursor.note)
