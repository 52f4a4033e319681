"""One attempt: produce, write, check."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from puppi.build.code import Code
from puppi.data.json_text import shown
from puppi.data.versions import Version, variable_hash
from puppi.discovery import Plugins
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.modes import strategy_of
from puppi.project.modes.append import AppendPlan
from puppi.project.modes.base import WritePlan
from puppi.project.modes.delivery import DeliveryPlan
from puppi.project.modes.history import HistoryPlan, SnapshotPlan
from puppi.project.modes.incremental import GroupPlan, IncrementalPlan
from puppi.project.modes.view import ViewPlan
from puppi.project.modes.whole_copy import CopyPlan, SplitPlan
from puppi.protocol.assignments import Assignment, AttemptTask, Purpose
from puppi.protocol.results import Outcome, Output
from puppi.runtime.checks import Checker
from puppi.runtime.clients import Clients
from puppi.runtime.context import Context
from puppi.runtime.delivery import DeliveryWriter
from puppi.runtime.ingest.checkpoints import Checkpoints
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.ingest.results import Queries
from puppi.runtime.reporter import Reporter
from puppi.runtime.session import Session
from puppi.runtime.type_warnings import report_types
from puppi.runtime.write.append import AppendWriter
from puppi.runtime.write.base import Writer, Written
from puppi.runtime.write.drafts import Draft, Verdicts, unchanged_draft
from puppi.runtime.write.groups import GroupWriter
from puppi.runtime.write.history import HistoryWriter
from puppi.runtime.write.incremental import IncrementalWriter
from puppi.runtime.write.keys import check_key
from puppi.runtime.write.snapshot import SnapshotWriter
from puppi.runtime.write.split import SplitWriter
from puppi.runtime.write.view import ViewWriter
from puppi.runtime.write.whole_copy import CopyWriter
from puppi.spi.generation import ProjectFiles
from puppi.spi.producer import Production, Provenance
from puppi.spi.queries import all_rows
from puppi.spi.sessions import Storages
from puppi.spi.storage import dialect_of
from puppi.spi.target import Delivery, Target, address_of
from puppi.sql.tokens import without_values

WRITERS: dict[type[WritePlan], type[Writer[Any]]] = {
    CopyPlan: CopyWriter,
    SplitPlan: SplitWriter,
    ViewPlan: ViewWriter,
    AppendPlan: AppendWriter,
    IncrementalPlan: IncrementalWriter,
    GroupPlan: GroupWriter,
    HistoryPlan: HistoryWriter,
    SnapshotPlan: SnapshotWriter,
    DeliveryPlan: DeliveryWriter,
}


class Attempt:
    """The `Steps` of one `AttemptTask`, which the writer of its plan puts in order."""

    def __init__(
        self,
        assignment: Assignment,
        code: Code,
        plugins: Plugins,
        reporter: Reporter,
        storages: Storages,
        clients: Clients,
        files: ProjectFiles | None = None,
    ) -> None:
        task = assignment.task
        assert isinstance(task, AttemptTask)
        self._assignment, self._task, self._asset = assignment, task, task.asset
        self._code, self._plugins, self._reporter, self._clients = code, plugins, reporter, clients
        self._session = Session(task, storages, assignment.environment, files or ProjectFiles())
        self._queries = Queries(self._session)
        self._checker = Checker(self._session, self._queries, code.checks, plugins, reporter)
        self._writer = WRITERS[type(task.plan)](self._session, task.plan)
        self._emitter: Emitter | None = None
        self._checkpoints: Checkpoints | None = None
        # The producer's `ctx.state`, once it has ended.
        self._state: dict[str, Any] | None = None
        self._provenance = Provenance()

    @property
    def began_writing(self) -> bool:
        """Whether the producer has ended, so that a commit number may have been used."""
        return self._state is not None

    def run(self) -> Outcome:
        task, session = self._task, self._session
        outputs: Sequence[Output] = ()
        try:
            written = self._verify() if task.purpose is Purpose.VERIFY else self._writer.write(self)
            outputs = [self._with_reads(output) for output in written.outputs]
            if self._emitter:
                self._emitter.note_losses()
            report_types(self._asset, session.policy, written.shown.columns, self._reporter)
            used = sum(map(self._used_a_commit, outputs))
            return Outcome(
                outputs=tuple(outputs),
                commits=used,
                vars=session.reads.hashes(),
                read_environment=session.reads.read_environment,
                preview=self._preview(written),
            )
        finally:
            if self._emitter:
                self._emitter.close()
            tables = [output.version.table for output in outputs if output.version.table]
            keep = {part.dataset for table in tables for part in table.stored_parts()}
            keep |= {part.dataset for output in outputs for part in output.version.ledger}
            session.close(keep | (self._checkpoints.datasets if self._checkpoints else set()))

    @property
    def emitter(self) -> Emitter:
        if self._emitter is None:
            writer, progress = self._writer, self._reporter.progress
            self._emitter = Emitter(
                self._session, progress, writer.copy_from, staged=writer.stages_rows, may_capture=writer.may_capture
            )
        return self._emitter

    def produce(self, *, define_view: Callable[[str], None] | None = None) -> None:
        ctx = self._context()
        if not self._task.plan.nothing_new:
            self._run_producer(ctx, define_view=define_view)
        if self._writer.keeps_latest and self.emitter.count:
            raise PuppiError("It emitted rows, though ctx.keep_latest() gave True. Return once that does.")
        if self._asset.partitioned and (self._provenance.variables or self._provenance.unrepeatable):
            raise PuppiError("Its producer depends on more than its inputs, which partitions cannot. Remove them.")
        self._state = ctx.saved_state()

    def deliver(self, delivery: Delivery) -> None:
        self._run_producer(self._context(), delivery=delivery)

    def open_target(self) -> Target:
        environment, connection = (
            self._assignment.environment,
            self._assignment.connections[self._asset.connection or ""],
        )
        return self._plugins.target(connection, address_of(self._asset, environment.name), environment)

    def run_checks(self, draft: Draft) -> Verdicts:
        return self._checker.run(draft)

    def check(self, draft: Draft) -> Output:
        draft = attrs.evolve(draft, version=self._as_produced(draft.version))
        checks, blamed = self.run_checks(draft)
        output = Output(
            version=attrs.evolve(draft.version, blamed=blamed),
            partition=draft.partition,
            unchanged=draft.unchanged,
            checks=checks,
            written=draft.written,
            deleted=draft.deleted,
        )
        try:
            if draft.fault:
                raise draft.fault
            if draft.written and not draft.key_is_checked and (key := self._writer.primary_key):
                added = self._session.relation(draft.added)
                check_key(self._session.storage, added, key, draft.added.columns, "primary_key")
        except PuppiError as fault:
            if not output.blocked:
                raise
            return attrs.evolve(output, fault=str(fault))
        return output

    def _as_produced(self, version: Version) -> Version:
        """Add to a version what its producer has said of it."""
        if self._state is None:
            return version
        if self._task.plan.nothing_new:
            return attrs.evolve(version, state=self._state)
        said = self._provenance
        # A query for each of thousands of partitions would only swell the state.
        keeps_query = said.sql and self._asset.query is None and not self._asset.partitioned
        return attrs.evolve(
            version,
            state=self._state,
            variables={name: variable_hash(name, value) for name, value in said.variables.items()},
            unrepeatable=said.unrepeatable,
            query=without_values(self._session.with_keys(said.sql or "")) if keeps_query else None,
        )

    def _with_reads(self, output: Output) -> Output:
        plan, asset = self._task.plan, self._asset
        # Neither a delta nor a delivery need read again all that the rows before it did.
        goes_on = plan.may_be_unchanged if asset.role is Role.DESTINATION else plan.extends
        kept = plan.previous if goes_on and not strategy_of(asset).keeps_history else None
        version = self._session.reads.noted_in(output.version, output.version if output.unchanged else kept)
        if asset.role is Role.DESTINATION:
            # These are its upstream's.
            version = attrs.evolve(version, variables={}, unrepeatable=None)
        return attrs.evolve(output, version=version)

    def _used_a_commit(self, output: Output) -> bool:
        task, history = self._task, output.version.table and output.version.table.history
        added = output.written > 0 or bool(history and history.last == task.allocation.commit)
        return not output.unchanged and (added or task.partition is not None)

    def _verify(self) -> Written:
        previous = self._task.plan.previous
        assert previous
        draft = unchanged_draft(previous, self._task.partition)
        return Written([self.check(draft)], draft.added, self._session.storage)

    def _context(self) -> Context:
        session = self._session
        self._checkpoints = Checkpoints(session, self.emitter, self._writer.removals, self._reporter.send)
        parts = self._queries, self.emitter, self._writer, self._checkpoints, self._clients, self._reporter
        return Context(session, *parts)

    def _run_producer(self, ctx: Context, **fields: Any) -> None:
        asset, code = self._asset, self._code
        inputs = {key: found for key, found in self._task.inputs.items() if key not in asset.check_deps}
        production = Production(
            key=asset.key,
            options=asset.options,
            environment=self._assignment.environment,
            function=code.function,
            sql=code.sql,
            location=code.sql_file or asset.location,
            preview=self._task.purpose is Purpose.PREVIEW,
            full_refresh=self._task.plan.full_refresh and not self._task.plan.starts_over,
            provenance=self._provenance,
            files=self._session.files,
            input_states={key: found.version.state for key, found in inputs.items()},
            var_literal=lambda name: self._session.reads.literal(name, self._session.dialect),
            **fields,
        )
        try:
            self._plugins.producer(asset.producer).produce(ctx, production)
            self._queries.run_unread()
        except BaseException:
            with contextlib.suppress(Exception):
                self._clients.close()
            raise
        self._clients.close()

    def _preview(self, written: Written) -> list[dict[str, Any]]:
        if not self._task.preview_rows:
            return []
        storage = written.storage
        sql = dialect_of(storage).limit(f"select * from ({storage.select(written.shown)}) t", self._task.preview_rows)
        return list(shown(all_rows(storage, sql)))
