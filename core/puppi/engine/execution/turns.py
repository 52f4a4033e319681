"""Gives an asset its turn in a run: takes its lock, plans it afresh, and then blocks, skips or builds each unit."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.attempts import Attempts
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.execution.replay import Replay
from puppi.engine.execution.retries import retry
from puppi.engine.execution.windows import take_in_windows
from puppi.engine.execution.withheld import withhold_delivery
from puppi.engine.planning.checks import waiting_for_partitions
from puppi.engine.planning.requests import RunKind
from puppi.engine.planning.situations import declaration_refusal
from puppi.engine.planning.staleness import Planner, WorkUnit
from puppi.engine.planning.turns import Blocked, Failures, TurnPlan, blocking_cause, plan_turn, units_of_turn
from puppi.engine.versions.marks import StoredMark
from puppi.engine.versions.presence import missing_latests
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import AssetLock, whole_inputs
from puppi.errors import PuppiError, TransientError
from puppi.project.enums import Role
from puppi.project.modes import strategy_of
from puppi.project.partitions import period_label
from puppi.spi.executor import Cancelled
from puppi.spi.sessions import Storages
from puppi.state.records import Materialization, partition_set_of, scheme_of, slot
from puppi.state.statuses import AttemptStatus


class Turn:
    """One asset's turn, under its lock. Rollback and release change how it is prepared."""

    def __init__(
        self, run: ActiveRun, lock: AssetLock, planner: Planner, storages: Storages, failures: Failures
    ) -> None:
        self._run, self._planner, self._storages, self._failures = run, planner, storages, failures
        self._workspace, self._asset, self._scheme = run.workspace, planner.asset, scheme_of(planner.asset)
        moves_of = run.recorder.run if run.request.kind in (RunKind.ROLLBACK, RunKind.RELEASE) else None
        self._publisher = Publisher(run.workspace, lock, storages, planner.state, self._asset.role, moves_of=moves_of)
        # The labels of the latests whose data is gone.
        self._missing: Collection[str | None] = ()
        self.results: list[AttemptResult] = []

    def take(self) -> TurnPlan:
        self.carry_out(plan := self.plan())
        return plan

    def plan(self) -> TurnPlan:
        """Claim the asset's data, unless it is blocked, and then prepare."""
        storage = self._asset.storage
        if (
            storage
            and not blocking_cause(self._planner, self._failures)
            and (warning := self._publisher.claim(storage))
        ):
            self._run.recorder.log(self._asset.key, "", warning, "warn")
            self._follow_publisher()
        plan = self.prepare()
        if plan.work and (self._asset.role is Role.DESTINATION or not self._planner.state.samples):
            self._expect_no_copy()
        return plan

    def _expect_no_copy(self) -> None:
        """Ask the upstreams' marks whether this project is a copy, for an asset that has no mark of its own."""
        for key in self._asset.deps:
            upstream = self._planner.states[key]
            if (found := upstream.newest) and (name := found.version.storage):
                mark = StoredMark(self._workspace, key, name, self._storages.get(name, found.content.role))
                mark.expect_no_copy(upstream.metadata)

    def prepare(self) -> TurnPlan:
        """Put the asset's records in order, and decide what to do with each unit. It is safe to repeat."""
        planner, request, now = self._planner, self._run.request, dt.datetime.now(dt.UTC)
        if cause := blocking_cause(planner, self._failures):
            return TurnPlan(blocked=[Blocked(None, cause)])
        if refusal := declaration_refusal(planner, request):
            raise PuppiError(refusal)
        self._missing = missing_latests(self._workspace, self._storages, planner)
        plan = plan_turn(planner, units_of_turn(planner, request, now, self._missing, self._failures), self._failures)
        if planner.follows_clock and not request.names_partitions and planner.first_period() is None:
            first = slot(self._scheme, period_label(now, self._asset.partitioning.grain))
            with self._workspace.store.writing() as state:
                state.versions.update_metadata(self._asset.key, first_period=first)
        self._remove_orphans()
        # Publishing sets the stable name too, but a turn may well publish nothing.
        may_not_publish = plan.current or self._asset.is_source or not all(unit.due for unit in plan.work)
        # A preview keeps names only for what it has built.
        has_name = not self._workspace.is_preview or planner.state.metadata.storages
        if may_not_publish and has_name and not self._missing:
            self._publisher.repair_name()
        return plan

    def carry_out(self, plan: TurnPlan) -> None:
        for unit in plan.work if not strategy_of(self._asset).keeps_history else ():
            if unit.note:
                self._run.recorder.log(
                    self._asset.key, slot(self._scheme, unit.label), f"Rebuilding, since {unit.note}.", "warn"
                )
        Turn.skip_and_block([(self, plan)])
        if not plan.work:
            return
        self._run.recorder.announce("asset_planned", self._asset.key, None, attempts=len(plan.work))
        self._run.crowd.planned[self._asset.key] = len(plan.work)
        work, last = plan.work, None
        if len(work) > 1 and (waiting := tuple(waiting_for_partitions(self._planner))):
            *work, last = sorted(work, key=lambda unit: unit.due)
            work = [attrs.evolve(unit, waiting=waiting) for unit in work]
        with ThreadPoolExecutor(self._run.jobs) as pool:
            for results in (pool.map if len(work) > 1 else map)(self._build, work):
                self.results += results
        if last:
            self._follow_publisher()
            self.results += self._build(last)

    def _follow_publisher(self) -> None:
        states = {**self._planner.states, self._asset.key: self._publisher.state}
        self._planner = attrs.evolve(self._planner, states=states)

    @staticmethod
    def skip_and_block(turns: Sequence[tuple[Turn, TurnPlan]]) -> None:
        """Record all that needs no worker, for one turn or several, in one transaction."""
        results = [turn._results_without_worker(plan) for turn, plan in turns]
        if not any(results):
            return
        recorder, reports = turns[0][0]._run.recorder, []
        Publisher.confirm_all(
            [(turn._publisher, plan.current) for turn, plan in turns],
            time.time(),
            lambda state: reports.extend(recorder.store_results(state, list(itertools.chain(*results)))),
        )
        for (turn, _), own in zip(turns, results, strict=True):
            turn.results += own
        recorder.announce_results(reports)

    def _results_without_worker(self, plan: TurnPlan) -> list[AttemptResult]:
        results = [
            self._result(each.label, AttemptStatus.BLOCKED, reasons=each.reasons, error=each.cause)
            for each in plan.blocked
        ]
        for label in plan.current:
            note = "behind, until a run names it" if self._planner.is_behind(label) else None
            results.append(self._skipped(self._planner.latests[label].materialization, note))
        if plan.has_no_partitions:
            results.append(self._result(None, AttemptStatus.SKIPPED, note="it has no partitions to build"))
        return results

    def _build(self, unit: WorkUnit) -> list[AttemptResult]:
        # After a cancel, the partitions that had not begun leave no record.
        if self._run.cancel.is_set() and self._asset.partitioned:
            return []
        if self._asset.is_history_model:
            return Replay(self._run, self._planner, self._publisher, self._storages, self._missing).run(unit)
        return Attempts(self._run, self._planner, unit, self._publisher, self._storages, self._missing).run()

    def _remove_orphans(self) -> None:
        """Remove the partitions that the upstreams no longer have, and record it if they have none at all."""
        planner = self._planner
        orphans, never_built = planner.orphans(), self._publisher.state.scheme != self._scheme
        is_empty = planner.window is None and planner.upstreams_aligned and not planner.upstream_labels()
        if orphans or (never_built and is_empty):
            self._publisher.remove(orphans, partition_set_of(self._asset, {}))

    def _skipped(self, found: Materialization, note: str | None = None) -> AttemptResult:
        fields = {"note": note, "row_count": found.version.row_count, "materialization": found.id}
        return self._result(found.label, AttemptStatus.SKIPPED, **fields)

    def _result(self, label: str | None, status: AttemptStatus, **fields: Any) -> AttemptResult:
        return AttemptResult(asset=self._asset.key, partition=slot(self._scheme, label), status=status, **fields)


MakeTurn = Callable[[ActiveRun, AssetLock, Planner, Storages, Failures], Turn]


def take_turn(run: ActiveRun, key: str, failures: Failures, make_turn: MakeTurn) -> list[AttemptResult]:
    """Wait for an asset's lock, and take its whole turn."""
    workspace, asset = run.workspace, run.manifest.by_key[key]
    if workspace.is_preview and asset.role is Role.DESTINATION:
        return withhold_delivery(run, asset, failures)
    results: list[AttemptResult] = []

    def once(lock: AssetLock) -> None:
        def take(planner: Planner) -> tuple[TurnPlan, list[AttemptResult]]:
            turn = make_turn(run, lock, planner, storages, failures)
            try:
                return turn.take(), turn.results
            finally:
                results.extend(turn.results)

        with workspace.storages(run.manifest) as storages:
            if make_turn is Turn:
                results.extend(take_in_windows(run, asset, storages, failures, take))
            else:
                take(workspace.planner(run.manifest, asset))

    def before_retry(error: TransientError) -> None:
        if results:
            raise error
        run.recorder.log(key, "", f"{error}\nTrying again.", "warn")

    try:
        with run.waits.lock(key) as lock:
            retry(lambda: once(lock), asset.retries, run.cancel, before_retry)
    except PuppiError as error:
        status = AttemptStatus.CANCELLED if isinstance(error, Cancelled) else AttemptStatus.FAILED
        if status is AttemptStatus.FAILED:
            run.recorder.log(key, "", str(error), "error")
        results.append(AttemptResult(asset=key, partition="", status=status, error=str(error)))
        run.recorder.finish(results[-1:])
    return results


def take_idle_turns(run: ActiveRun, keys: Sequence[str], failures: Failures) -> dict[str, list[AttemptResult]]:
    """Take together the turns of those assets that turn out to need no worker, and return their results by key.

    They are ordinary turns that share their sessions and transactions. One that has work, is locked or meets a fault
    is left out, for `take_turn`.
    """
    workspace, manifest = run.workspace, run.manifest
    idle: dict[str, tuple[Turn, TurnPlan]] = {}
    with contextlib.suppress(PuppiError), contextlib.ExitStack() as stack:
        locks = [lock for key in keys if (lock := stack.enter_context(workspace.try_lock(key)))]
        assets = [manifest.by_key[lock.key] for lock in locks]
        states = workspace.store.states(
            {each for asset in assets for each in (asset.key, *asset.deps)}, whole_inputs(manifest, assets)
        )
        storages = stack.enter_context(workspace.storages(manifest))
        with contextlib.suppress(Exception):
            for lock in (lock for lock in locks if not run.cancel.is_set()):
                turn = Turn(
                    run, lock, workspace.planner_over(manifest, manifest.by_key[lock.key], states), storages, failures
                )
                if not (plan := turn.plan()).work:
                    idle[lock.key] = turn, plan
        Turn.skip_and_block(list(idle.values()))
    return {key: turn.results for key, (turn, _) in idle.items() if turn.results}
