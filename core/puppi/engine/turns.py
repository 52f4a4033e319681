"""An asset's turn in a run: judge it afresh, then skip, block or build each of its units."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import attrs

from puppi.contracts.errors import PuppiError, TransientError
from puppi.contracts.executors import Cancelled
from puppi.contracts.partitions import period_label
from puppi.engine.assigning import vanished
from puppi.engine.building import Building, Running
from puppi.engine.publishing import Publisher
from puppi.engine.recording import Ending
from puppi.engine.skipping import record_skips
from puppi.engine.staleness import Judge, Unit
from puppi.engine.workspace import Storages
from puppi.state.records import Whole, scheme_of, slot

# For each upstream that did not succeed in this run: how, by partition label. None stands for the whole asset.
Broken = Mapping[str, Mapping[str | None, str]]
_VERBS = {"failed": "failed", "quarantined": "was quarantined", "blocked": "was blocked", "cancelled": "was cancelled"}


class Turn:
    def __init__(self, running: Running, key: str, broken: Broken) -> None:
        self._running, self._broken = running, broken
        self._workspace, self._manifest = running.workspace, running.deployment.manifest
        self._asset = self._manifest.by_key[key]
        self._scheme = scheme_of(self._asset)
        self._endings: list[Ending] = []

    def take(self) -> list[Ending]:
        try:
            with self._workspace.holding(self._asset.key, self._running.cancel):
                self._with_retries()
        except PuppiError as error:
            cancelled = isinstance(error, Cancelled)
            if not cancelled:
                self._running.recorder.log(self._asset.key, "", str(error), "error")
            self._end(
                [
                    Ending(
                        asset=self._asset.key,
                        partition="",
                        status="cancelled" if cancelled else "failed",
                        error=str(error),
                    )
                ]
            )
        return self._endings

    def _with_retries(self) -> None:
        for tries in range(1, self._asset.retries + 2):
            if self._running.cancel.is_set():
                raise Cancelled("The run was cancelled.")
            try:
                with Storages(self._workspace, self._manifest) as storages:
                    judge = Judge(
                        self._manifest, self._asset, self._workspace.store.states([self._asset.key, *self._asset.deps])
                    )
                    publisher = Publisher(self._workspace, storages, judge.states[self._asset.key], self._asset.role)
                    self._work(judge, publisher, storages)
                return
            except TransientError as error:
                if tries > self._asset.retries or self._endings:
                    raise
                self._running.recorder.log(self._asset.key, "", f"{error}\nTrying again.", "warn")
                self._running.back_off(tries)

    def _work(self, judge: Judge, publisher: Publisher, storages: Storages) -> None:
        if cause := self._blocker(judge, None):
            return self._end([self._ending(None, "blocked", error=cause)])
        now, request = dt.datetime.now(dt.UTC), self._running.request
        gone = vanished(self._workspace, storages, judge)
        units = {unit.label: unit for unit in judge.units(request, now)}
        if judge.follows_clock and not request.names_partitions:
            units |= {label: judge.unit(label, request) for label in gone}
            if judge.first_period() is None:
                with publisher.moving(self._scheme, {}) as state:
                    publisher.set_facts(
                        state, first_period=slot(self._scheme, period_label(now, self._asset.partitioning.grain))
                    )
        for label in (label for key in judge.aligned for label in self._broken.get(key, ())):
            units.setdefault(label, judge.unit(label, request))
        self._drop_orphans(judge, publisher)
        self._carry_out(
            [self._if_vanished(unit, judge, gone) for unit in units.values()], judge, publisher, storages, gone
        )
        return None

    def _if_vanished(self, unit: Unit, judge: Judge, gone: set[str | None]) -> Unit:
        if not (unit.label in gone or (judge.splits and gone)) or "definition_changed" in unit.reasons:
            return unit
        what = (
            "its target does not hold the last delivery"
            if self._asset.role == "destination"
            else "its stored data is missing"
        )
        if self._asset.mode != "append":
            self._running.recorder.log(
                self._asset.key, slot(self._scheme, unit.label), f"Rebuilding, since {what}.", "warn"
            )
        return attrs.evolve(unit, due=True, note=what)

    def _carry_out(
        self, units: Sequence[Unit], judge: Judge, publisher: Publisher, storages: Storages, gone: set[str | None]
    ) -> None:
        blocked: list[Ending] = []
        current: list[Unit] = []
        work: list[Unit] = []
        verifies = any(check.always for check in self._asset.checks) and self._asset.role != "destination"
        for unit in units:
            if cause := self._blocker(judge, unit):
                blocked.append(self._ending(unit.label, "blocked", reasons=unit.reasons, error=cause))
            elif unit.due:
                work.append(unit)
            else:
                labels = list(judge.latests) if judge.splits else [unit.label]
                (work if verifies else current).extend(attrs.evolve(unit, label=label) for label in labels)
        if not gone and (current or not all(unit.due for unit in work) or self._asset.is_source):
            publisher.repair_name()
        self._end(blocked)
        self._endings += record_skips(self._running, [judge.latests[unit.label].materialization for unit in current])
        if not units or not (blocked or current or work):
            self._end([self._ending(None, "skipped", note="it has no partitions to build")])
        if not work:
            return
        self._running.recorder.announce("asset_planned", self._asset.key, None, attempts=len(work))
        buildings = [Building(self._running, judge, unit, publisher, storages, gone) for unit in work]
        with ThreadPoolExecutor(self._running.jobs) as pool:
            for endings in (pool.map if len(buildings) > 1 else map)(self._build, buildings):
                self._endings += endings

    def _build(self, building: Building) -> list[Ending]:
        # After a cancel, the partitions that had not begun leave no record.
        return [] if self._running.cancel.is_set() and self._asset.partitioned else building.run()

    def _blocker(self, judge: Judge, unit: Unit | None) -> str | None:
        """Why a unit cannot run, or with None why no unit can."""
        for key in self._asset.deps:
            for label, status in self._broken.get(key, {}).items():
                if label is None or key not in judge.aligned or (unit and unit.label == label):
                    return f"Its upstream {key}{'' if label is None else f' [{label}]'} {_VERBS[status]}."
        if unit and unit.lacking:
            part = "" if unit.label is None or unit.lacking[0] not in judge.aligned else f" for {unit.label}"
            return f"Its upstream {unit.lacking[0]} has no data{part} yet. Include it: `puppi run +{self._asset.key}`."
        return None

    def _drop_orphans(self, judge: Judge, publisher: Publisher) -> None:
        orphans = judge.orphans()
        ready = judge.aligned and all(judge.states[key].scheme == self._scheme for key in judge.aligned)
        if not orphans and not (ready and not judge.upstream_labels() and publisher.state.scheme != self._scheme):
            return
        with publisher.moving(self._scheme, dict.fromkeys(orphans)) as state:
            for label in orphans:
                publisher.undo(state, judge.latests[label].materialization.sequence or 0)
                state.versions.unpoint(self._asset.key, slot(self._scheme, label))
            if not judge.upstream_labels():
                state.versions.unpoint(self._asset.key, None)
            whole = Whole(
                scheme=self._scheme, code_version=self._asset.code_version, storage=self._asset.storage, consumed={}
            )
            publisher.set_facts(state, whole=whole)

    def _ending(self, label: str | None, status: str, **fields: object) -> Ending:
        return Ending(asset=self._asset.key, partition=slot(self._scheme, label), status=status, **fields)  # type: ignore[arg-type]

    def _end(self, endings: Sequence[Ending]) -> None:
        if endings:
            self._running.recorder.finish(endings)
            self._endings += endings
