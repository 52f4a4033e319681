"""Makes the attempts at one unit of work: records each, has a worker write and check, and then publishes."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from puppi.data.columns import MAX_COLUMNS
from puppi.data.json_text import Json
from puppi.data.records import load
from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.execution.retries import retry
from puppi.engine.execution.tasks import attempt_task
from puppi.engine.planning.situations import checkpoint_token, situation_of, standing_cause
from puppi.engine.planning.staleness import Planner, WorkUnit, first_tainted
from puppi.engine.versions.candidates import Candidate, Confirmation
from puppi.engine.versions.holds import last_read
from puppi.engine.versions.publisher import Publisher
from puppi.errors import PuppiError, TransientError
from puppi.project.enums import Reason, Role
from puppi.project.modes import strategy_of
from puppi.protocol.assignments import AttemptTask, Checkpoint, Purpose
from puppi.protocol.results import CheckOutcome, Outcome, Output
from puppi.spi.executor import Cancelled
from puppi.spi.sessions import Storages
from puppi.state.records import AssetMetadata, Content, Materialization, partition_set_of, scheme_of, slot
from puppi.state.statuses import AttemptStatus, RunStatus
from puppi.state.store import Transaction


class Attempts:
    """The attempts at one unit. There is more than one only after a transient fault."""

    def __init__(
        self,
        run: ActiveRun,
        planner: Planner,
        unit: WorkUnit,
        publisher: Publisher,
        storages: Storages,
        missing: Collection[str | None],
    ) -> None:
        self._run, self._planner, self._unit, self._publisher = run, planner, unit, publisher
        self._storages, self._missing = storages, missing
        self._asset, self._store, self._recorder = planner.asset, run.workspace.store, run.recorder
        self._scheme = scheme_of(planner.asset)
        self._slot = slot(self._scheme, unit.label)
        # The attempt under way, or the last one that failed.
        self._result = self._not_started()

    def run(self) -> list[AttemptResult]:
        """Try until an attempt ends for good, and return its results: one, or one for each partition that it made."""
        try:
            return retry(
                self._attempt, self._asset.retries, self._run.cancel, lambda error: self._fail(error, final=False)
            )
        except PuppiError as error:
            # A cancel during the wait between two tries leaves the failure that is already recorded.
            if self._result.status is AttemptStatus.RUNNING:
                self._fail(error, final=True)
            return [self._result]

    def _not_started(self) -> AttemptResult:
        unit = self._unit
        return AttemptResult(
            asset=self._asset.key, partition=self._slot, status=AttemptStatus.RUNNING, reasons=unit.reasons
        )

    def _attempt(self) -> list[AttemptResult]:
        self._result = self._not_started()
        with self._run.slots:
            if self._run.cancel.is_set():
                raise Cancelled("The run was cancelled.")
            task, token = self._record()
            outcome = self._execute(task, token)
        return self._publish(task, outcome) if self._unit.due else self._confirm(outcome)

    def _fail(self, error: PuppiError, *, final: bool) -> None:
        status = AttemptStatus.CANCELLED if isinstance(error, Cancelled) else AttemptStatus.FAILED
        if status is AttemptStatus.FAILED:
            self._log(str(error) if final else f"{error}\nTrying again.", "error" if final else "warn")
        result = attrs.evolve(self._result, status=status, error=str(error))
        self._recorder.finish([result], final=final)
        self._result = result

    def _log(self, message: str, level: str, trace: Any = None) -> None:
        self._recorder.log(self._asset.key, self._slot, message, level, self._result.number, trace)

    def _record(self) -> tuple[AttemptTask, str]:
        """Record the attempt before it writes, so that its data has a name and numbers that no other attempt has."""
        asset, unit, request = self._asset, self._unit, self._run.request
        read = last_read(self._run.workspace, self._storages, self._planner)
        situation = situation_of(self._planner, unit, request, self._missing, read)
        task = attempt_task(self._run.workspace, self._planner, unit, situation)
        note = strategy_of(asset).note(situation) or unit.note or standing_cause(self._planner, request, unit.label)
        if unit.due and task.purpose is Purpose.VERIFY:
            note = f"only its checks ran, since {' and '.join(unit.moved)} changed"
        token = checkpoint_token(self._planner, unit, task.plan)
        with self._store.writing() as state:
            number = state.journal.add_attempt(
                self._recorder.run,
                asset.key,
                self._slot,
                status=AttemptStatus.RUNNING,
                reasons=list(unit.reasons),
                started_at=self._result.started_at,
            )
            known = metadata = state.versions.metadata(asset.key)
            storages = tuple(sorted({*metadata.storages, *filter(None, [asset.storage])}))
            unstamped = metadata.unstamped or asset.former_code_version is None
            used = [(asset.producer, asset.connection)] if asset.connection else []
            metadata = attrs.evolve(
                metadata,
                storages=storages,
                unstamped=unstamped,
                gone=False,
                renamed_to="",
                producers=tuple(sorted({*metadata.producers, *used})),
            )
            # One that has no record yet has the default.
            if metadata != known or known == AssetMetadata():
                state.versions.set_metadata(asset.key, metadata)
            commit = state.versions.take_commits(asset.key, task.plan.commits_needed(asset))
            checkpoint = state.versions.checkpoint(asset.key, self._slot, token)
        self._result = attrs.evolve(self._result, number=number, note=note)
        allocation = attrs.evolve(task.allocation, attempt=number, commit=commit)
        crowd = self._run.crowd.around(asset.key) if asset.role is Role.MODEL else None
        checkpoint = checkpoint and self._if_intact(checkpoint)
        return attrs.evolve(task, allocation=allocation, checkpoint=checkpoint, crowd=crowd), token

    def _if_intact(self, checkpoint: Checkpoint) -> Checkpoint | None:
        with self._publisher.mutex:
            intact = self._storages.get(self._asset.storage, self._asset.role).exists(checkpoint.parts)
        self._log(
            "Resuming from a checkpoint." if intact else "The checkpoint's rows are gone, so it starts over.", "info"
        )
        return checkpoint if intact else None

    def _execute(self, task: AttemptTask, token: str) -> Outcome:
        """Have a worker carry out the task, and raise its error if it has one."""
        run, key, label = self._run, self._asset.key, self._unit.label

        def receive(message: dict[str, Any]) -> None:
            if message["kind"] == "log" and self._is_news(message.get("once")):
                self._log(message["message"], message["level"], message.get("trace"))
            elif message["kind"] == "progress":
                self._recorder.announce("progress", key, label, rows=message["rows"])
            elif message["kind"] == "checkpoint":
                with self._store.writing() as state:
                    state.versions.save_checkpoint(key, self._slot, token, self._asset.storage, message["checkpoint"])

        scratch = run.workers.scratch / str(task.allocation.attempt)
        # Before the announcement, so that the secrets of its connections are known, and masked.
        job = run.workers.attempt_job(task, scratch)
        self._recorder.announce("attempt_started", key, label, reasons=list(map(str, self._unit.reasons)))
        try:
            scratch.mkdir()
            outcome = load(run.workers.run(run.executor, job, receive, run.cancel), Outcome)
        except OSError as error:
            raise PuppiError(
                f"Cannot write to {run.workers.scratch}: {error.strerror}. Free some space there."
            ) from None
        finally:
            _remove(scratch)
        if outcome.error is None:
            return outcome
        with self._store.writing() as state:
            self._return_commits(state, task, outcome)
            if outcome.bad_rows:
                state.versions.clear_checkpoint(key, self._slot)
        raise (TransientError if outcome.transient else PuppiError)(outcome.error)

    def _is_news(self, topics: Sequence[str] | None) -> bool:
        """Say whether to log a line that is given only once for each of its topics, and note that it has been."""
        if topics is None:
            return True
        hashes = {hashlib.sha256(topic.encode(errors="replace")).hexdigest()[:12] for topic in topics}
        with self._store.writing() as state:
            warned = state.versions.metadata(self._asset.key).warned
            if new := sorted(hashes - set(warned)):
                state.versions.update_metadata(self._asset.key, warned=(*warned, *new)[-2 * MAX_COLUMNS :])
        return bool(new)

    def _return_commits(self, state: Transaction, task: AttemptTask, outcome: Outcome) -> None:
        if (taken := task.plan.commits_needed(self._asset)) and outcome.commits is not None:
            state.versions.return_commits(self._asset.key, task.allocation.commit, taken, outcome.commits)

    def _confirm(self, outcome: Outcome) -> list[AttemptResult]:
        """End an attempt that only ran the checks that always run."""
        (output,) = outcome.outputs
        results, reports = [self._result_of(output, AttemptStatus.SKIPPED, self._latest(output).id)], []
        self._publisher.confirm(
            [] if output.blocked else [self._unit.label],
            self._result.started_at,
            lambda state: reports.extend(self._recorder.store_results(state, results)),
        )
        self._recorder.announce_results(reports)
        return results

    def _publish(self, task: AttemptTask, outcome: Outcome) -> list[AttemptResult]:
        asset, outputs, inputs = self._asset, outcome.outputs, self._unit.inputs
        results: list[AttemptResult] = []
        reports: list[Json] = []

        def finish(state: Transaction, ids: Mapping[str | None, int]) -> None:
            if state.journal.run_status(self._recorder.run)[0] is not RunStatus.RUNNING:
                raise PuppiError("Another engine took this one for dead and ended the run, so nothing was published.")
            results[:] = self._results(outputs, ids)
            state.versions.clear_checkpoint(asset.key, self._slot)
            self._return_commits(state, task, outcome)
            reports[:] = self._recorder.store_results(state, results)

        built = attrs.evolve(
            partition_set_of(asset, inputs), vars=outcome.vars, read_environment=outcome.read_environment
        )
        self._publisher.publish(
            self._scheme,
            [self._candidate(task, output) for output in outputs if not output.unchanged],
            unchanged=[
                Confirmation(
                    label=each.partition, consumed=inputs, checked_at=self._result.started_at, version=each.version
                )
                for each in outputs
                if each.unchanged and not each.blocked
            ],
            partition_set=built if self._planner.splits else None,
            also=finish,
        )
        for check in (check for output in outputs for check in output.checks if not check.passed):
            self._log(check_failure(check), "error" if check.blocks else "warn")
        self._recorder.announce_results(reports)
        return results

    def _candidate(self, task: AttemptTask, output: Output) -> Candidate:
        asset, redact = self._asset, self._run.workspace.redactor.data
        content = Content(
            version=output.version,
            code_version=asset.code_version,
            role=asset.role,
            mode=asset.mode,
            cursor=asset.cursor,
            primary_key=asset.primary_key,
            types=asset.types,
            delta=task.plan.extends,
            deleted=output.deleted,
            followers=tuple(self._planner.manifest.followers(asset.key)),
            checks=tuple(attrs.evolve(c, detail=redact(c.detail), rows=tuple(redact(c.rows))) for c in output.checks),
            fault=output.fault and redact(output.fault),
        )
        undoes_from = None
        if Reason.ROLLBACK_UNFINISHED in self._unit.reasons and output.partition in self._planner.latests:
            latest = self._latest(output)
            with self._store.reading() as state:
                history = state.versions.partition_history(asset.key, latest.partition)
            states = {key: each for key, each in self._planner.states.items() if key not in asset.check_deps}
            undoes_from = first_tainted(history, states, latest)
        return Candidate(
            label=output.partition,
            content=content,
            consumed=self._unit.inputs,
            run=self._recorder.run,
            checked_at=self._result.started_at,
            quarantined=output.blocked,
            undoes_from=undoes_from,
            built_alone=self._unit.label is not None,
        )

    def _latest(self, output: Output) -> Materialization:
        return self._planner.latests[output.partition].materialization

    def _results(self, outputs: Sequence[Output], ids: Mapping[str | None, int]) -> list[AttemptResult]:
        """Return a result for each output. The first ends the recorded attempt, and the others are added to it."""
        if not outputs:
            was_built = self._planner.state.scheme == self._scheme
            status = AttemptStatus.UNCHANGED if was_built else AttemptStatus.MATERIALIZED
            return [attrs.evolve(self._result, status=status, row_count=0)]
        first, *others = (
            self._result_of(output, AttemptStatus.UNCHANGED, self._latest(output).id)
            if output.unchanged
            else self._result_of(
                output,
                AttemptStatus.QUARANTINED if output.blocked else AttemptStatus.MATERIALIZED,
                ids[output.partition],
            )
            for output in outputs
        )
        return [first, *(attrs.evolve(result, number=None) for result in others)]

    def _result_of(self, output: Output, status: AttemptStatus, materialization: int) -> AttemptResult:
        faults = [check_failure(check) for check in output.checks if check.blocks]
        reading = {check.name for check in self._asset.checks if check.reads and not check.always}
        if output.unchanged and any(check.blocks and check.name in reading for check in output.checks):
            faults.append(f"To accept this, run {self._asset.key} with --force, and release that version.")
        return attrs.evolve(
            self._result,
            partition=slot(self._scheme, output.partition),
            # Data that is already published cannot be quarantined.
            status=AttemptStatus.FAILED if faults and output.unchanged else status,
            row_count=output.version.row_count,
            rows_written=output.written,
            rows_deleted=output.deleted,
            materialization=materialization,
            checks=output.checks,
            error="\n".join(faults) or None,
        )


def _remove(folder: Path) -> None:
    try:
        # Most are empty, and this is far quicker.
        folder.rmdir()
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)


def check_failure(check: CheckOutcome) -> str:
    return f"Check {check.name} failed. {check.detail}".strip()
