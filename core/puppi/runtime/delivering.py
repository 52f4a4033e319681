"""A destination's attempt: checks a batch, and commits it to the target with a receipt."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs

from puppi.contracts.arrow import conform_reader
from puppi.contracts.attempts import CheckOutcome, Output, Version
from puppi.contracts.columns import PLACEHOLDER
from puppi.contracts.errors import PuppiError
from puppi.contracts.reading import digest, first_row
from puppi.contracts.tables import Table
from puppi.contracts.targets import Batch, Receipt, Target
from puppi.runtime.drafts import Draft, check_key, fresh, unchanged
from puppi.runtime.session import Session


class Delivering:
    def __init__(self, session: Session, target: Target, check: Callable[[Draft], tuple[CheckOutcome, ...]]) -> None:
        self._session, self._target, self._check = session, target, check
        self._assignment = assignment = session.assignment
        asset = assignment.asset
        self._input = assignment.inputs[asset.upstream or ""]
        assert self._input.version.table
        self._source = session.storage_named(self._input.version.storage)
        self._receipt = target.receipt()
        self._output: Output | None = None
        self.upstream: Table = self._input.version.table
        self.write = asset.write or ""
        self.key = asset.primary_key or self._input.primary_key
        self.delete_missing = asset.delete_missing
        self.forced = assignment.forced or (assignment.previous is not None and not assignment.may_be_unchanged)
        self.full_refresh = assignment.full_refresh
        self.target = str(target)
        # What a preview shows.
        self.batch = Table(self.upstream.columns)

    def delivered(self) -> dict[str, Any] | None:
        return self._receipt.content if self._receipt else None

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return self._input.version.content_hash or digest(self._source, self.upstream)

    def send(self, write: str, rows: Table, record: dict[str, Any], *, delete_missing: bool = False) -> None:
        assignment, source = self._assignment, self._source
        if self._receipt and self._receipt.attempt > assignment.number and assignment.purpose == "build":
            raise PuppiError(
                f"{self._target} holds a delivery from a later attempt than this one, so nothing was written. "
                "If the state was restored from a backup, remove the target and run again."
            )
        self.batch, sql = rows, source.select(rows)
        whole = rows == self.upstream
        count = self._input.version.row_count if whole else first_row(source, f"select count(*) from ({sql}) t")[0]
        checks: tuple[CheckOutcome, ...] = ()
        if assignment.asset.checks and not assignment.skip_checks:
            copy = self._session.transfer(rows, source, self._session.dataset())[0]
            staged = Version(table=copy, storage=assignment.asset.storage, row_count=count)
            checks = self._check(fresh(staged, assignment.previous if whole else None))
            if any(check.blocks for check in checks):
                self._output = Output(version=staged, checks=checks)
                return
        key = self.key if write == "merge" else ()
        if count and (unique := key or (assignment.asset.primary_key if self.write != "append" else ())):
            check_key(source, f"({sql})", unique, rows.columns, "merge key" if key else "primary_key")
        if assignment.purpose == "build":
            columns = () if rows.columns == (PLACEHOLDER,) else rows.columns

            def stream() -> Any:
                return conform_reader(source.query(sql), rows.columns)

            batch = Batch(
                write=write,
                columns=columns,
                rows=stream,
                source=source,
                sql=sql,
                key=key,
                delete_missing=delete_missing,
            )
            receipt = Receipt(assignment.number, record)
            self._target.deliver(batch, receipt, self._receipt)
            self._receipt = receipt
        self._output = Output(version=self._version(), checks=checks, written=count)

    def output(self) -> Output:
        if self._output:
            return self._output
        previous, version = self._assignment.previous, self._version()
        if previous and self._assignment.may_be_unchanged and previous.state == version.state:
            checks = self._check(unchanged(version))
            return Output(version=previous, unchanged=True, checks=checks)
        return Output(version=version)

    def _version(self) -> Version:
        """The upstream as delivered, with the number of the target's receipt, by which a later run knows it."""
        return attrs.evolve(self._input.version, state={"receipt": self._receipt.attempt if self._receipt else None})
