"""Builds one unit: record, have a worker write and check, then publish. A transient fault starts it again."""

from __future__ import annotations

import random
import shutil
import threading
import time
from collections.abc import Collection
from typing import Any

import attrs

from puppi.contracts.attempts import Assignment, Outcome, Output
from puppi.contracts.errors import PuppiError, TransientError
from puppi.contracts.executors import Cancelled, Executor
from puppi.contracts.partitions import MAX_PARTITIONS
from puppi.contracts.records import load
from puppi.contracts.service import Deployment
from puppi.engine.assigning import assign, blank_assignment, checkpoint_token, job_for
from puppi.engine.publishing import Publisher
from puppi.engine.recording import Ending, Recorder
from puppi.engine.requests import Request
from puppi.engine.staleness import Judge, Unit, was_undone
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import Content, Whole, scheme_of, slot
from puppi.state.store import Transaction

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60


@attrs.frozen(kw_only=True)
class Running:
    """What all the attempts of a run share. `slots` bounds how many are in workers at once."""

    workspace: Workspace
    deployment: Deployment
    request: Request
    recorder: Recorder
    executor: Executor
    cancel: threading.Event
    jobs: int
    slots: threading.Semaphore

    def back_off(self, tries: int) -> None:
        if self.cancel.wait(min(_FIRST_WAIT * 2 ** (tries - 1), _LONGEST_WAIT) * random.uniform(0.8, 1.2)):
            raise Cancelled("The run was cancelled.")


class Building:
    def __init__(
        self,
        running: Running,
        judge: Judge,
        unit: Unit,
        publisher: Publisher,
        storages: Storages,
        gone: Collection[str | None],
    ) -> None:
        self._running, self._judge, self._unit, self._publisher = running, judge, unit, publisher
        self._storages, self._gone = storages, gone
        self._asset, self._store, self._recorder = judge.asset, running.workspace.store, running.recorder
        self._scheme = scheme_of(judge.asset)
        self._slot = slot(self._scheme, unit.label)
        self._commits = MAX_PARTITIONS if judge.splits else int(self._asset.yields_deltas or self._asset.partitioned)
        self._ending = Ending(asset=self._asset.key, partition=self._slot, status="running", reasons=unit.reasons)

    def run(self) -> list[Ending]:
        tries = 0
        while True:
            tries += 1
            self._ending = attrs.evolve(self._ending, number=None, started_at=time.time())
            try:
                with self._running.slots:
                    assignment, outcome = self._try()
                return self._publish(assignment, outcome) if self._unit.due else self._verified(outcome)
            except PuppiError as error:
                status = "cancelled" if isinstance(error, Cancelled) else "failed"
                ending = attrs.evolve(self._ending, status=status, error=str(error))
                again = isinstance(error, TransientError) and tries <= self._asset.retries
                if status == "failed":
                    self._log(f"{error}\nTrying again." if again else str(error), "warn" if again else "error")
                self._recorder.finish([ending], final=not again)
                if not again:
                    return [ending]
            try:
                self._running.back_off(tries)
            except Cancelled:
                return [ending]

    def _log(self, message: str, level: str, trace: Any = None) -> None:
        self._recorder.log(self._asset.key, self._slot, message, level, self._ending.number, trace)

    def _try(self) -> tuple[Assignment, Outcome]:
        running, workspace = self._running, self._running.workspace
        if running.cancel.is_set():
            raise Cancelled("The run was cancelled.")
        blank = blank_assignment(workspace, running.deployment, self._asset)
        assignment, note = assign(blank, workspace, self._judge, self._unit, running.request, self._gone)
        forced = "forced" if running.request.forced else "a source always runs" if self._asset.is_source else None
        self._ending = attrs.evolve(self._ending, note=note or self._unit.note or forced)
        token = checkpoint_token(assignment, self._judge, self._unit)
        assignment = self._record(assignment, token)
        scratch = workspace.scratch / str(assignment.number)
        assignment = attrs.evolve(assignment, environment=attrs.evolve(assignment.environment, scratch=str(scratch)))
        self._recorder.announce("attempt_started", self._asset.key, self._unit.label, reasons=list(self._unit.reasons))

        def receive(message: dict[str, Any]) -> None:
            if message["kind"] == "log":
                self._log(message["message"], message["level"], message.get("trace"))
            elif message["kind"] == "progress":
                self._recorder.announce("progress", self._asset.key, self._unit.label, rows=message["rows"])
            elif message["kind"] == "checkpoint":
                with self._store.writing() as state:
                    state.versions.save_checkpoint(
                        self._asset.key, self._slot, token, self._asset.storage, message["checkpoint"]
                    )

        try:
            scratch.mkdir()
            job = job_for(workspace, running.deployment, assignment)
            outcome = load(running.executor.run(job, receive, running.cancel), Outcome)
        except OSError as error:
            raise PuppiError(f"Cannot write to {workspace.home}: {error.strerror}. Free some space there.") from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if outcome.error is None:
            return assignment, outcome
        with self._store.writing() as state:
            self._return_commits(state, assignment, outcome)
            if outcome.bad_rows:
                state.versions.clear_checkpoint(self._asset.key, self._slot)
        raise (TransientError if outcome.transient else PuppiError)(outcome.error)

    def _record(self, assignment: Assignment, token: str) -> Assignment:
        """Recorded first, so that whatever it writes has a name and a number that no other attempt has."""
        asset, ending = self._asset, self._ending
        with self._store.writing() as state:
            values = {"status": "running", "reasons": list(ending.reasons), "started_at": ending.started_at}
            number = state.journal.add_attempt(self._recorder.run, asset.key, self._slot, **values)
            facts = state.versions.facts(asset.key)
            storages = tuple(sorted({*facts.storages, *filter(None, [asset.storage])}))
            state.versions.set_facts(asset.key, attrs.evolve(facts, storages=storages))
            commit = state.versions.take_commits(asset.key, self._commits)
            checkpoint = state.versions.checkpoint(asset.key, self._slot, token)
        self._ending = attrs.evolve(ending, number=number)
        if checkpoint:
            with self._publisher.lock:
                intact = self._storages.get(asset.storage, asset.role).exists(checkpoint.parts)
            self._log(
                "Resuming from a checkpoint." if intact else "The checkpoint's rows are gone, so it starts over.",
                "info",
            )
            checkpoint = checkpoint if intact else None
        purpose = "build" if self._unit.due else "verify"
        skip_checks = self._running.request.kind == "release"
        return attrs.evolve(
            assignment, purpose=purpose, number=number, commit=commit, checkpoint=checkpoint, skip_checks=skip_checks
        )

    def _return_commits(self, state: Transaction, assignment: Assignment, outcome: Outcome) -> None:
        if self._commits and outcome.commits is not None:
            state.versions.return_commits(self._asset.key, assignment.commit, self._commits, outcome.commits)

    def _verified(self, outcome: Outcome) -> list[Ending]:
        (output,) = outcome.outputs
        found = self._judge.latests[self._unit.label].materialization
        ending = self._ending_of(output, "skipped", found.id)
        with self._store.writing() as state:
            if not output.blocked:
                state.versions.verify([found], ending.started_at)
            reports = self._recorder.write(state, [ending])
        self._recorder.tell(reports)
        return [ending]

    def _publish(self, assignment: Assignment, outcome: Outcome) -> list[Ending]:
        asset, publisher, outputs = self._asset, self._publisher, outcome.outputs
        changes = {
            output.partition: output.version for output in outputs if not output.unchanged and not output.blocked
        }
        with publisher.lock:
            if self._unit.label is not None and self._unit.label in changes:
                publisher.expect_readable_together(self._unit.label, changes[self._unit.label], asset.code_version)
            with publisher.moving(self._scheme, changes, [output.partition for output in outputs]) as state:
                if state.journal.standing(self._recorder.run)[0] != "running":
                    raise PuppiError(
                        "Another engine took this one for dead and ended the run, so nothing was published."
                    )
                endings = [self._settle(state, assignment, output) for output in outputs]
                endings = endings or [
                    attrs.evolve(self._ending, status="unchanged" if self._was_whole() else "materialized", row_count=0)
                ]
                endings = [endings[0], *(attrs.evolve(ending, number=None) for ending in endings[1:])]
                if assignment.split:
                    whole = Whole(
                        scheme=self._scheme,
                        code_version=asset.code_version,
                        storage=asset.storage,
                        consumed=self._unit.inputs,
                    )
                    publisher.set_facts(
                        state, whole=None if any(o.blocked and not o.unchanged for o in outputs) else whole
                    )
                    if not outputs:
                        state.versions.unpoint(asset.key, None)
                state.versions.clear_checkpoint(asset.key, self._slot)
                self._return_commits(state, assignment, outcome)
                reports = self._recorder.write(state, endings)
        for output in outputs:
            for check in (check for check in output.checks if not check.passed):
                self._log(f"Check {check.name} failed. {check.detail}".strip(), "error" if check.blocks else "warn")
        self._recorder.tell(reports)
        return endings

    def _was_whole(self) -> bool:
        return self._judge.states[self._asset.key].scheme == self._scheme

    def _settle(self, state: Transaction, assignment: Assignment, output: Output) -> Ending:
        asset, inputs, partition = self._asset, self._unit.inputs, slot(self._scheme, output.partition)
        latest = self._judge.latests.get(output.partition)
        parent = latest.materialization.id if latest else None
        if output.unchanged:
            assert latest and parent
            if not output.blocked:
                state.versions.confirm(
                    latest.materialization, inputs, attrs.evolve(latest.materialization.content, version=output.version)
                )
                state.versions.point(asset.key, partition, parent, inputs, self._ending.started_at)
            return self._ending_of(output, "unchanged", parent)
        redact = self._running.workspace.redactor.data
        content = Content(
            version=output.version,
            code_version=asset.code_version,
            role=asset.role,
            mode=asset.mode,
            cursor=asset.cursor,
            primary_key=asset.primary_key,
            delta=assignment.extends,
            checks=tuple(attrs.evolve(c, detail=redact(c.detail), rows=tuple(redact(c.rows))) for c in output.checks),
            fault=output.fault and redact(output.fault),
        )
        number = state.versions.add(asset.key, partition, content, inputs, self._recorder.run, parent)
        if output.blocked:
            return self._ending_of(output, "quarantined", number)
        if latest and "rollback_unfinished" in self._unit.reasons:
            self._publisher.undo(state, self._first_tainted(state, partition, latest.materialization.sequence or 0))
        state.versions.commit(number, parent)
        state.versions.point(asset.key, partition, number, inputs, self._ending.started_at)
        return self._ending_of(output, "materialized", number)

    def _first_tainted(self, state: Transaction, partition: str, latest: int) -> int:
        """Where in commit order its versions began to follow from rolled-back rows."""
        states, tainted = self._judge.states, [latest]
        for found in state.versions.history(self._asset.key, partition):
            sets = found.input_sets
            if found.sequence and all(
                any(k in states and was_undone(ref, states[k]) for k, ref in s.items()) for s in sets
            ):
                tainted.append(found.sequence)
        return min(tainted)

    def _ending_of(self, output: Output, status: str, materialization: int) -> Ending:
        faults = [f"Check {check.name} failed. {check.detail}".strip() for check in output.checks if check.blocks]
        return attrs.evolve(
            self._ending,
            partition=slot(self._scheme, output.partition),
            # Data that is already published cannot be quarantined.
            status="failed" if faults and output.unchanged else status,
            row_count=output.version.row_count,
            rows_written=output.written,
            materialization=materialization,
            checks=output.checks,
            error="\n".join(faults) or None,
        )
