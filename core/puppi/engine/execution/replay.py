"""Brings a history model up to date: cuts it back after a rollback, and then takes each upstream version in turn."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from puppi.data.versions import Ref
from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.attempts import Attempts
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.planning.checks import waiting_for_cursor
from puppi.engine.planning.history import cut_point, has_its_beginning, unseen
from puppi.engine.planning.staleness import Planner, WorkUnit, was_undone
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.publisher import Publisher
from puppi.project.enums import Reason
from puppi.spi.sessions import Storages
from puppi.state.records import Latest, Materialization
from puppi.state.statuses import UNSUCCESSFUL, AttemptStatus


@attrs.define
class Replay:
    """The work of one turn of a history model. Each step is published by itself, so a kill loses at most one."""

    _run: ActiveRun
    _planner: Planner
    _publisher: Publisher
    _storages: Storages
    _missing: Collection[str | None]

    def run(self, unit: WorkUnit) -> list[AttemptResult]:
        asset, request = self._planner.asset, self._run.request
        if not unit.due or self._missing or request.refreshes(asset):
            return self._attempt(unit)
        if Reason.ROLLBACK_UNFINISHED in unit.reasons:
            if not self._cut_back(unit):
                return self._attempt(attrs.evolve(unit, starts_over=True))
            if not (unit := self._planner.unit(None, request)).due:
                return self._skip()
        results: list[AttemptResult] = []
        for found in self._earlier_versions():
            results += self._attempt_at(found)
            if results[-1].status in UNSUCCESSFUL:
                return results
        return results + self._attempt(attrs.evolve(self._planner.unit(None, request), due=True) if results else unit)

    def _cut_back(self, unit: WorkUnit) -> bool:
        """Go back to the rows from before the rolled-back versions, and return False if there were none."""
        planner = self._planner
        history = self._run.workspace.history(planner.asset.key)
        cut = cut_point(planner, unit.inputs, history)
        if cut is None and has_its_beginning(planner.state, history):
            return False
        if cut and is_intact(self._storages, cut[0]):
            self._publisher.repoint({None: cut})
            self._follow_publisher()
        else:
            self._warn("No version from before the rollback is kept, so it keeps all its rows, and goes on from them.")
        return True

    def _earlier_versions(self) -> Sequence[Materialization]:
        """List the versions of the cursor, before its latest, that the model has yet to see."""
        planner, cursor = self._planner, self._planner.asset.cursor
        if cursor is None:
            return []
        upstream, history = planner.states[cursor], self._run.workspace.history(cursor)
        versions = unseen(planner.state, upstream, history)
        earlier = [found for found in versions[:-1] if is_intact(self._storages, found)]
        seen = planner.latests[None].consumed.get(cursor) if planner.latests else None
        # A model that a rollback rebuilt has a parent that was rolled back.
        undone = [found for found in history if was_undone(Ref("", found.sequence or 0), upstream)]
        before = {seen.id, *(str(found.id) for found in (*earlier, *undone))} if seen else None
        if before and any(found.parent and str(found.parent) not in before for found in versions):
            self._warn(f"Some versions of {cursor} that it never saw are gone, so its history lacks their rows.")
        return earlier

    def _attempt_at(self, found: Materialization) -> list[AttemptResult]:
        """Make an attempt as though this version were still the cursor's latest."""
        states = self._planner.states
        then = attrs.evolve(states[found.asset], latests={None: Latest(found, {}, found.verified_at)})
        planner = attrs.evolve(self._planner, states={**states, found.asset: then})
        unit = attrs.evolve(planner.unit(None, self._run.request), due=True, waiting=tuple(waiting_for_cursor(planner)))
        return self._attempt(unit, planner)

    def _attempt(self, unit: WorkUnit, planner: Planner | None = None) -> list[AttemptResult]:
        attempts = Attempts(self._run, planner or self._planner, unit, self._publisher, self._storages, self._missing)
        results = attempts.run()
        self._follow_publisher()
        return results

    def _skip(self) -> list[AttemptResult]:
        found = self._planner.latests[None].materialization
        result = AttemptResult(
            asset=found.asset,
            partition="",
            status=AttemptStatus.SKIPPED,
            note=f"cut back to {found.id}",
            row_count=found.version.row_count,
            materialization=found.id,
        )
        self._run.recorder.finish([result])
        return [result]

    def _follow_publisher(self) -> None:
        planner = self._planner
        self._planner = attrs.evolve(planner, states={**planner.states, planner.asset.key: self._publisher.state})

    def _warn(self, message: str) -> None:
        self._run.recorder.log(self._planner.asset.key, "", message, "warn")
