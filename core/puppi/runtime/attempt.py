"""One attempt: produce, write, check."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import attrs

from puppi.build.declarations import Code
from puppi.contracts.attempts import Assignment, CheckOutcome, Outcome, Output
from puppi.contracts.errors import PuppiError
from puppi.contracts.jsontext import shown
from puppi.contracts.partitions import union
from puppi.contracts.producers import Production
from puppi.contracts.reading import all_rows
from puppi.contracts.storage import Storage
from puppi.contracts.tables import Table
from puppi.discovery import Plugins
from puppi.runtime import drafts
from puppi.runtime.checking import run_checks
from puppi.runtime.checkpoints import Checkpoints
from puppi.runtime.context import Clients, Context
from puppi.runtime.delivering import Delivering
from puppi.runtime.deltas import Delta
from puppi.runtime.drafts import Draft
from puppi.runtime.emitter import Emitter
from puppi.runtime.reporting import Reporter
from puppi.runtime.session import Session
from puppi.runtime.splitting import split


class Attempt:
    def __init__(
        self,
        assignment: Assignment,
        code: Code,
        plugins: Plugins,
        reporter: Reporter,
        open_storage: Callable[[str], Storage],
        open_client: Callable[[str], Any],
    ) -> None:
        self._assignment, self._asset = assignment, assignment.asset
        self._code, self._plugins, self._reporter = code, plugins, reporter
        self._session = Session(assignment, open_storage)
        self._clients = Clients(open_client)
        self._checkpoints: Checkpoints | None = None
        self._ending = contextlib.ExitStack()
        # Set once it may have used a commit number.
        self.wrote = False

    def run(self) -> Outcome:
        outputs: list[Output] = []
        try:
            outputs, table, storage = self._verify() if self._assignment.purpose == "verify" else self._build()
            preview = []
            if limit := self._assignment.preview_rows:
                reader = self._session.storage_named(storage)
                preview = shown(all_rows(reader, f"select * from ({reader.select(table)}) t limit {limit}"))
            in_partition = self._assignment.partition is not None
            used = sum(not output.unchanged and (output.written > 0 or in_partition) for output in outputs)
            return Outcome(outputs=tuple(outputs), commits=used, preview=preview)
        finally:
            self._ending.close()
            tables = [output.version.table for output in outputs if output.version.table]
            keep = {part.dataset for table in tables for part in table.stored_parts()}
            self._session.close(keep | (self._checkpoints.datasets if self._checkpoints else set()))

    def _verify(self) -> tuple[list[Output], Table, str | None]:
        previous = self._assignment.previous
        assert previous and previous.table
        return [self._judge(drafts.unchanged(previous, self._assignment.partition))], previous.table, previous.storage

    def _build(self) -> tuple[list[Output], Table, str | None]:
        """The outputs, and the rows for a preview with the storage that they are on."""
        assignment, session, asset = self._assignment, self._session, self._asset
        staged = asset.yields_deltas or asset.partitioned
        emitter = Emitter(session, self._reporter.progress, staged=staged)
        self._ending.callback(emitter.close)
        self._checkpoints = Checkpoints(session, emitter, self._reporter.send)
        ctx = Context(session, emitter, self._checkpoints, self._clients, self._reporter)
        code, location = self._code, self._code.sql_file or asset.location
        production = Production(
            key=asset.key, options=asset.options, function=code.function, sql=code.sql, location=location
        )
        if asset.role == "destination":
            return self._deliver(ctx, production)
        views: list[Draft] = []
        if asset.mode == "view":
            production = attrs.evolve(production, define_view=lambda sql: views.append(drafts.view(session, sql)))
        if not assignment.nothing_new:
            self._produce(ctx, production)
        state = ctx.saved_state()
        self.wrote = True
        delta = Delta(session, ctx.discarded) if asset.yields_deltas else None
        if delta:
            made = [delta.draft(emitter)]
        elif assignment.split:
            made = split(session, emitter)
        else:
            made = views or [drafts.whole_copy(session, emitter)]
        outputs = [self._judge(attrs.evolve(draft, version=attrs.evolve(draft.version, state=state))) for draft in made]
        if delta and outputs[0].written and not outputs[0].blocked and assignment.purpose == "build":
            outputs = [attrs.evolve(outputs[0], version=delta.resolved(outputs[0].version))]
        return outputs, union([draft.added for draft in made]) if assignment.split else made[0].added, asset.storage

    def _produce(self, ctx: Context, production: Production) -> None:
        try:
            self._plugins.producer(self._asset.producer).produce(ctx, production)
            self._session.run_waiting()
        except BaseException:
            with contextlib.suppress(Exception):
                self._clients.close()
            raise
        self._clients.close()

    def _deliver(self, ctx: Context, production: Production) -> tuple[list[Output], Table, str | None]:
        assignment, asset = self._assignment, self._asset
        connection, address = assignment.connections[asset.connection or ""], asset.address(assignment.environment.name)
        with contextlib.closing(self._plugins.target(connection, address, assignment.environment)) as target:
            delivery = Delivering(self._session, target, self._check)
            self._produce(ctx, attrs.evolve(production, delivery=delivery))
            return [delivery.output()], delivery.batch, assignment.inputs[asset.upstream or ""].version.storage

    def _check(self, draft: Draft) -> tuple[CheckOutcome, ...]:
        return run_checks(self._session, draft, self._code.checks, self._plugins, self._reporter)

    def _judge(self, draft: Draft) -> Output:
        output = Output(
            version=draft.version,
            partition=draft.partition,
            unchanged=draft.unchanged,
            checks=self._check(draft),
            written=draft.written,
        )
        try:
            if draft.fault:
                raise draft.fault
            if draft.written and (key := self._asset.primary_key):
                added = self._session.relation(draft.added)
                drafts.check_key(self._session.storage, added, key, draft.added.columns, "primary_key")
        except PuppiError as fault:
            if not output.blocked:
                raise
            return attrs.evolve(output, fault=str(fault))
        return output
