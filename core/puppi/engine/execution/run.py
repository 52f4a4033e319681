"""Carries out a recorded run, from its first event to its report."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence

import attrs

from puppi.data.json_text import Json
from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.agenda import Agenda, Results
from puppi.engine.execution.crowd import Crowd
from puppi.engine.execution.recorder import AttemptResult, Recorder
from puppi.engine.execution.siblings import call_after_run
from puppi.engine.execution.turns import MakeTurn, Turn
from puppi.engine.execution.waits import Waits
from puppi.engine.execution.workers import Workers
from puppi.engine.planning.requests import MAX_JOBS, Request, RunKind
from puppi.engine.versions.comments import update_comments
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.renames import apply_renames, follow_renames
from puppi.engine.versions.retention import collect_after_run
from puppi.engine.versions.stamps import stamp_versions
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError, TransientError
from puppi.project.enums import Reason
from puppi.protocol.events import Event
from puppi.spi.executor import Cancelled
from puppi.state.records import AssetMetadata
from puppi.state.statuses import UNSUCCESSFUL, AttemptStatus, RunStatus

_PARTITIONS_PER_CHANGE = 500


@attrs.define(kw_only=True, eq=False)
class Run:
    """A run that the state has recorded as `number`, and that this process owns."""

    workers: Workers
    number: int
    request: Request
    keys: Sequence[str]
    observe: Callable[[Event], None]
    cancel: threading.Event
    # Whether whoever asked for it follows it through the state, and not through `observe`.
    watched: bool = False
    results: Results = attrs.field(init=False, factory=dict)

    @property
    def _workspace(self) -> Workspace:
        return self.workers.workspace

    def execute(self) -> Json:
        """Run to the end, or until `cancel` is set, and return the run's report."""
        workspace, recorder = self._workspace, self._open_recorder()
        status, error = RunStatus.FAILED, None
        with contextlib.ExitStack() as stack:
            try:
                recorder.announce("run_started", assets=list(self.keys))
                status = self._carry_out(recorder, stack)
            except Cancelled:
                status = RunStatus.CANCELLED
            except Exception as fault:
                error = workspace.redactor.text(str(fault))
                raise
            finally:
                with contextlib.suppress(PuppiError):
                    recorder.flush()
                workspace.deferred.add(lambda state: state.journal.finish_run(self.number, status, error))
        return recorder.conclude()

    def _open_recorder(self) -> Recorder:
        manifest, is_trial = self.workers.manifest, self.request.kind is RunKind.TRY
        return Recorder(
            self._workspace, manifest, self.number, self.observe, stores_events=self.watched, is_trial=is_trial
        )

    def _carry_out(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> RunStatus:
        executor = until_ended.enter_context(self.workers.open_executor())
        jobs = min(self.request.jobs or executor.slots() or min(max(os.cpu_count() or 1, 2), 8), MAX_JOBS)
        active = ActiveRun(
            workers=self.workers,
            request=self.request,
            recorder=recorder,
            executor=executor,
            cancel=self.cancel,
            jobs=jobs,
            slots=threading.Semaphore(jobs),
            crowd=Crowd(self.workers.manifest, self.keys, self.results.keys(), jobs),
            waits=self._waits(recorder),
        )
        self._tick(active)
        return self._work(active)

    def _waits(self, recorder: Recorder) -> Waits:
        return Waits(self._workspace, recorder, self.cancel, lambda: self._poll(recorder))

    def _turn_maker(self) -> MakeTurn:
        return Turn

    def _work(self, active: ActiveRun) -> RunStatus:
        manifest, recorder = self.workers.manifest, active.recorder
        for note in apply_renames(self._workspace, manifest, self.cancel):
            recorder.log(None, "", note, "warn")
        self._give_turns(active, self.keys, self._turn_maker())
        if not self.cancel.is_set():
            if not self._workspace.is_preview:
                call_after_run(active, self.results, lambda: self._tick(active))
            wrote = [key for key, results in self.results.items() if any(map(_may_supersede, results))]
            for warning in collect_after_run(self._workspace, manifest, self._due_for_tidying(wrote)):
                recorder.log(None, "", warning, "warn")
        if self.cancel.is_set():
            return RunStatus.CANCELLED
        failed = any(result.status in UNSUCCESSFUL for results in self.results.values() for result in results)
        return RunStatus.FAILED if failed else RunStatus.SUCCEEDED

    def _give_turns(self, active: ActiveRun, keys: Sequence[str], make_turn: MakeTurn) -> None:
        manifest = self.workers.manifest
        with self._workspace.pin(each for key in keys for each in (key, *manifest.by_key[key].deps)):
            with self._workspace.store.reading() as state:
                known = state.versions.all_metadata()
            if not self._workspace.is_preview:
                stamp_versions(self._workspace, manifest, known)
            for warning in follow_renames(self._workspace, manifest, known):
                active.recorder.log(None, "", warning, "warn")
            self._repair_names([key for key, metadata in known.items() if metadata.name_pending])
            Agenda(active, keys, self.results, make_turn).work_through(lambda: self._tick(active))
        if not self.cancel.is_set():
            self._update_comments(active.recorder, keys, known)

    def _update_comments(self, recorder: Recorder, keys: Sequence[str], known: Mapping[str, AssetMetadata]) -> None:
        # An asset that failed may be out of reach, and has said so.
        failed = {key for key, found in self.results.items() if {r.status for r in found} == {AttemptStatus.FAILED}}
        # The asset that a rollback names has moved before the first turn.
        moved = self.request.select if self.request.kind is RunKind.ROLLBACK else ()
        chosen = [key for key in (*moved, *keys) if key not in failed]
        for warning in update_comments(self._workspace, self.workers.manifest, chosen, known):
            recorder.log(None, "", warning, "warn")

    def _tick(self, active: ActiveRun) -> None:
        active.crowd.runs = self._poll(active.recorder) or active.crowd.runs

    def _poll(self, recorder: Recorder) -> int:
        """Store the log, and see whether the run is to stop. Return how many runs are under way, or 0 if unknown."""
        # A restart of a shared state is no reason to stop what the workers are doing.
        with contextlib.suppress(TransientError):
            recorder.flush()
            with self._workspace.store.reading() as state:
                if state.journal.run_status(self.number) != (RunStatus.RUNNING, False):
                    self.cancel.set()
                return state.overview.count_running()
        return 0

    def _due_for_tidying(self, keys: Sequence[str]) -> list[str]:
        """Tidying reads all of an asset's history, so one with many partitions waits for changes in proportion."""
        due = list(keys)
        if partitioned := [key for key in keys if self.workers.manifest.by_key[key].partitioned]:
            with self._workspace.store.writing() as state:
                for key, count in state.versions.counts(partitioned).items():
                    metadata = state.versions.metadata(key)
                    if metadata.mark.count - metadata.tidied < count // _PARTITIONS_PER_CHANGE:
                        due.remove(key)
                    elif count >= _PARTITIONS_PER_CHANGE:
                        state.versions.update_metadata(key, tidied=metadata.mark.count)
        return due

    def _repair_names(self, pending: Sequence[str]) -> None:
        workspace = self._workspace
        for key in pending:
            with workspace.try_lock(key) as lock, workspace.storages(self.workers.manifest) as storages:
                found = workspace.store.states([key], {key: ()})[key]
                if lock and found.newest:
                    with contextlib.suppress(PuppiError):
                        Publisher(workspace, lock, storages, found, found.newest.content.role).repair_name()


def _may_supersede(result: AttemptResult) -> bool:
    """Say whether an attempt may have left old data to remove. An asset's first version leaves none."""
    if result.status is AttemptStatus.MATERIALIZED:
        return bool(result.partition) or Reason.NEVER_MATERIALIZED not in result.reasons
    return result.status is AttemptStatus.QUARANTINED
