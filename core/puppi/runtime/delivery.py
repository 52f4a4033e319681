"""A destination's attempt: checks a batch, and commits it to the target with a receipt."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import attrs

from puppi.data.columns import PLACEHOLDER
from puppi.data.tables import History, Table
from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.enums import WriteMode
from puppi.project.modes import strategy_of
from puppi.project.modes.delivery import Delivered, DeliveryPlan, place_of
from puppi.protocol.assignments import Purpose
from puppi.protocol.results import CheckOutcome, Output
from puppi.runtime.comparison import Comparison, accumulates
from puppi.runtime.merges import changes_between, last_of_each_key
from puppi.runtime.origins import ORIGIN, Origin, engine_of, origin_in
from puppi.runtime.session import Session
from puppi.runtime.target_types import delivery_digest, fit_batch
from puppi.runtime.write.base import Steps, Writer, Written
from puppi.runtime.write.drafts import Draft, Verdicts, new_draft, unchanged_draft
from puppi.runtime.write.keys import check_key
from puppi.spi.queries import copy_table, first_row, read_rows
from puppi.spi.target import Batch, Changes, Difference, Drift, Receipt, Target, drift_of


class DeliveryWriter(Writer[DeliveryPlan]):
    def write(self, steps: Steps) -> Written:
        with contextlib.closing(steps.open_target()) as target:
            delivery = _Delivery(self._session, self._plan, target, steps.run_checks)
            steps.deliver(delivery)
            return Written([delivery.output()], delivery.batch, delivery.source)


class _Delivery:
    """The `Delivery` that a destination's producer works with."""

    def __init__(
        self, session: Session, plan: DeliveryPlan, target: Target, check: Callable[[Draft], Verdicts]
    ) -> None:
        self._session, self._plan, self._target, self._check = session, plan, target, check
        self._asset = asset = session.asset
        self._input = session.task.inputs[asset.upstream or ""]
        assert self._input.version.table
        self.source = session.reader(self._input)
        self._receipt = target.receipt()
        self._output: Output | None = None
        self._blamed = plan.blamed or (plan.previous.blamed if plan.previous else {})
        self.upstream: Table = self._input.version.table
        self.write = str(asset.write)
        self.key = asset.primary_key or self._input.primary_key
        self.delete_missing = asset.delete_missing
        self.forced, self.full_refresh = plan.forced, plan.full_refresh
        self.target = str(target)
        # What a preview shows.
        self.batch = Table(self.upstream.columns)
        self._origin = origin_in(self._receipt)
        self._expect_unshared()
        self.drift = drift_of(target, self.upstream.columns) if self._receipt else Drift()
        last = self._last_delivered()
        self._earlier = last.version if last else None
        self._same_upstream = bool(last and last.upstream == asset.upstream)
        version, counted = self._input.version, last if last and self._same_upstream else None
        self.deletes = max(version.deletes - (counted.deletes if counted else 0), 0)
        self._restated = version.restated != (counted.restated if counted else 0)
        self.takes_deletes = isinstance(target, Target) and target.supports_deletes()
        self._last = counted
        if plan.erased and not self.delete_missing and self._was_current:
            # They are the erasure's, and its report says what became of them.
            self.deletes = 0
        self.is_older = bool(counted and (plan.sequence < counted.sequence or plan.rebuilt_back))
        # The rows that an erasure took are no sign of a rollback.
        self.rolled_back = (plan.rolled_back or self.is_older) and not plan.erased
        self.accumulates = accumulates(self._input.version) or bool(self._earlier and accumulates(self._earlier))

    def _expect_unshared(self) -> None:
        """Refuse a target whose receipt is that of another destination, which is still declared to deliver there."""
        receipt, origin = self._receipt, self._origin
        other = origin.asset if origin else receipt and receipt.asset
        if not receipt or not other or (place := self._plan.neighbours.get(other)) is None:
            return
        theirs = receipt.content
        # Upserts that delete nothing can share a table, since delivering again changes nothing.
        if self.write == theirs.get("write") == WriteMode.MERGE and self.key and theirs.get("key"):
            harmful = self.delete_missing or theirs.get("delete_missing") or self.full_refresh
        else:
            harmful = origin or WriteMode.APPEND in (self.write, theirs.get("write"))
        if harmful and (origin is None or origin.place == place):
            raise PuppiError(
                f"{other} delivers to {self._target} too, and a target has one receipt, so nothing was written. "
                "Give each destination its own target, or join their upstreams in a model."
            )

    def _last_delivered(self) -> Delivered | None:
        """Return what the receipt stands for. The state's record of that comes first, since gc keeps its rows."""
        known, receipt = self._plan.last, self._receipt
        if receipt and known and known.version and known.version.state.get("receipt") == receipt.attempt:
            return known
        return self._origin.delivered if self._origin else None

    def delivered(self) -> dict[str, Any] | None:
        if not self._receipt:
            return None
        record = {name: value for name, value in self._receipt.content.items() if name != ORIGIN}
        appends = self.write == WriteMode.APPEND and self._plan.erased
        return record | {"erased": self._was_current} if appends else record

    @functools.cached_property
    def _was_current(self) -> bool:
        """Whether the target has all that the upstream had before an erasure, and only that has changed it since."""
        before, last = self._plan.erased and self._plan.erased.before, self._last
        if not (before and before.version and last and self._receipt):
            return False
        if last.sequence == before.sequence or not (held := self._receipt.content.get("digest")):
            return last.sequence == before.sequence
        # A later version may have had the same rows.
        return before.version.storage == self._input.version.storage and held == delivery_digest(
            self.source, before.version
        )

    def may_hold_earlier_rows(self) -> bool:
        last, target = self._plan.last, self._target
        return bool(last and not self._receipt and isinstance(target, Target) and target.holds_rows())

    def repeats_last(self) -> bool | None:
        return self._comparison.is_repeat() if self._comparison else False

    def difference(self) -> Difference | None:
        found = self._comparison.difference() if self._comparison else None
        # An erasure rebuilds by the same code, so a row that differs has changed.
        return attrs.evolve(found, rebuilt=False) if found and self._plan.erased else found

    @functools.cached_property
    def _comparison(self) -> Comparison | None:
        if self._earlier is None:
            return None
        moved = self._earlier.storage != self._input.version.storage or bool(
            self._origin and self._origin.engine != engine_of(self.source)
        )
        return Comparison(self._session, self._input, self._earlier, moved=moved, swapped=not self._same_upstream)

    def changes(self, since: History) -> Changes | None:
        upstream, old = self.upstream, self._earlier and self._earlier.table
        if self._restated:
            return None
        # Under another key than the upstream's, a changed row can take a key away.
        may_leave = self.deletes or (self.delete_missing and upstream.key and set(upstream.key) != set(self.key))
        if not may_leave or not since.commits or not set(self.key) <= {column.name for column in upstream.columns}:
            return Changes(rows=upstream.since(since))
        if not (old and old.history == since and self.source.exists(old.parts)):
            return None
        return changes_between(self._session, self.source, old, upstream, self.key)

    def last_of_each_key(self, rows: Table) -> Table:
        return last_of_each_key(self.source, rows, self.key)

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return delivery_digest(self.source, self._input.version)

    def send(
        self,
        write: str,
        rows: Table,
        record: dict[str, Any],
        *,
        delete_missing: bool = False,
        deleted: Table | None = None,
    ) -> None:
        session, asset, source = self._session, self._asset, self.source
        attempt, stores = session.task.allocation.attempt, session.task.purpose is Purpose.BUILD
        if self._receipt and self._receipt.attempt > attempt and stores:
            raise PuppiError(
                f"{self._target} holds a delivery from a later attempt than this one, so nothing was written. "
                "If the state was restored from a backup, remove the target and run again."
            )
        self.batch, sql = rows, source.select(rows)
        whole = rows == self.upstream
        count = self._input.version.row_count if whole else self._count(rows)
        checks: tuple[CheckOutcome, ...] = ()
        if (erased := self._plan.erased) and write == WriteMode.MERGE and not delete_missing:
            deleted = deleted or erased.keys
        if asset.checks and not (self._plan.skip_checks or self._only_erases(write, count)):
            table = copy_table(rows, source, session.storage, session.dataset())
            staged = Version(table=table, storage=asset.storage, row_count=count)
            draft = new_draft(staged, self._plan.previous if whole else None)
            checks, self._blamed = self._check(attrs.evolve(draft, upstream=None if whole else self._input))
            if any(check.blocks for check in checks):
                self._output = Output(version=attrs.evolve(staged, blamed=self._blamed), checks=checks)
                return
        key = self.key if write == WriteMode.MERGE else ()
        # A destination that gets every change may get a key more than once.
        if count and (unique := key or (() if strategy_of(asset).needs_every_delta else asset.primary_key)):
            check_key(source, f"({sql})", unique, rows.columns, "merge key" if key else "primary_key")
        if stores:
            batch = attrs.evolve(
                self._batch(write, rows, key),
                delete_missing=delete_missing,
                deleted=self._batch(write, deleted, key) if deleted else None,
            )
            receipt = Receipt(attempt, record | {ORIGIN: self._new_origin().to_json()})
            self._target.deliver(batch, receipt, self._receipt)
            self._receipt = receipt
        gone = self._count(deleted) if deleted else self.deletes * delete_missing
        self._output = Output(version=self._version(), checks=checks, written=count, deleted=gone)

    def _only_erases(self, write: str, count: int) -> bool:
        """Say whether a batch after an erasure gives the target no row that it lacks, so that no check may stop it."""
        if not self._plan.erased or write == WriteMode.APPEND:
            return bool(self._plan.erased) and not count
        return bool(self._last and self._last.sequence == self._plan.sequence)

    def _count(self, rows: Table) -> int:
        return int(first_row(self.source, f"select count(*) as n from ({self.source.select(rows)}) t")[0])

    def _batch(self, write: str, rows: Table, key: tuple[str, ...]) -> Batch:
        source, sql = self.source, self.source.select(rows)
        batch = Batch(
            write=str(write),
            columns=() if rows.columns == (PLACEHOLDER,) else rows.columns,
            rows=lambda: read_rows(source, sql, rows.columns),
            source=source,
            sql=sql,
            key=key,
            needs_session=any(part.temporary for part in rows.stored_parts()),
        )
        return fit_batch(batch, self._target, self._asset)

    def _new_origin(self) -> Origin:
        asset, version = self._asset, self._input.version
        # Only an append ever compares rows, and deltas say what is new by their history.
        compared = strategy_of(asset).needs_every_delta and self.upstream.history is None
        rows = Version(table=version.table, storage=version.storage, row_count=version.row_count) if compared else None
        counts = {"deletes": version.deletes, "restated": version.restated}
        delivered = Delivered(upstream=asset.upstream or "", sequence=self._plan.sequence, version=rows, **counts)
        return Origin(asset=asset.key, place=place_of(asset), engine=engine_of(self.source), delivered=delivered)

    def output(self) -> Output:
        if self._output:
            return self._output
        previous, version = self._plan.previous, self._version()
        same = bool(previous and self._plan.may_be_unchanged and previous.state == version.state)
        is_due = any(self._session.task.rechecks.values()) and not self._plan.erased
        checks: tuple[CheckOutcome, ...] = ()
        if (same or is_due) and not self._plan.skip_checks:
            checks, self._blamed = self._check(attrs.evolve(unchanged_draft(version), rows_of=self._input))
        kept = previous if previous and same else version
        return Output(version=attrs.evolve(kept, blamed=self._blamed), unchanged=same, checks=checks)

    def _version(self) -> Version:
        """Return the upstream as delivered, with the number of the target's receipt, by which a later run knows it."""
        state = {"receipt": self._receipt.attempt if self._receipt else None}
        return attrs.evolve(self._input.version, state=state, blamed=self._blamed)
