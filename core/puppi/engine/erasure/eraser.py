"""Begins erasures, and finishes those that a kill or a failure has left."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence

import attrs

from puppi.engine.erasure.conditions import Condition
from puppi.engine.erasure.gaps import standing_gaps
from puppi.engine.erasure.progress import Progress
from puppi.engine.erasure.run import ErasureRun, Previews
from puppi.engine.erasure.survey import survey
from puppi.engine.erasure.traces import affected_by
from puppi.engine.execution.workers import Workers
from puppi.engine.planning.requests import Request, RunKind
from puppi.protocol.events import Event
from puppi.state.erasures import Erasure, Matches, Stage
from puppi.state.store import Transaction

# The name of the lock that an environment's erasures take in turn. No asset can have it as its key.
_LOCK = "\0erasure"
_log = logging.getLogger("puppi")


@attrs.frozen(kw_only=True, eq=False)
class Eraser:
    """The erasures of one environment."""

    workers: Workers
    # Records a run that this process owns, and returns its id.
    add_run: Callable[[Transaction, Request, Sequence[str]], int]
    clear_up: Callable[[], object]
    previews: Previews
    observe: Callable[[Event], None]
    cancel: threading.Event

    def find(self, key: str, condition: Condition) -> Erasure:
        """Return the unfinished erasure of these rows, or else the record with which one would begin. Its id is 0."""
        workspace, manifest = self.workers.workspace, self.workers.manifest
        if begun := [each for each in self._unfinished() if (each.asset, each.condition) == (key, condition.text)]:
            return begun[0]
        erasure = survey(workspace, manifest, key, condition)
        if not erasure.matches:
            erasure = attrs.evolve(erasure, matches=Matches(elsewhere=self.previews.count(key, condition)))
        # In its last stage, an erasure has forgotten its condition.
        if not erasure.matches and (begun := [e for e in self._unfinished() if (e.asset, e.condition) == (key, None)]):
            return begun[0]
        return attrs.evolve(erasure, gaps=(*erasure.gaps, *standing_gaps(workspace, manifest, key)))

    def erase(self, key: str, condition: Condition) -> tuple[Erasure, ErasureRun | None]:
        """Carry out an erasure, and return its record and its last run. If no row matches, it has no run."""
        with self.workers.workspace.lock(_LOCK, self.cancel):
            run = self._carry_out(found := self.find(key, condition))
            # While it was unfinished, the source may have brought the rows again.
            if found.id and run and not run.fault and (again := self.find(key, condition)).matches.rows:
                run = self._carry_out(again)
        return run.progress.erasure if run else found, run

    def finish(self) -> list[Erasure]:
        """Take every unfinished erasure as far as it can go. Warn of those that are left, and return them."""
        with self.workers.workspace.lock(_LOCK, self.cancel):
            _warn_of(self._finish())
            return self._unfinished()

    def _carry_out(self, erasure: Erasure) -> ErasureRun | None:
        if erasure.matches and not erasure.id:
            self.workers.expect_bound((keys := affected_by(self.workers.manifest, erasure.asset))[1:])
            with self.workers.workspace.store.writing() as state:
                erasure = state.erasures.add(erasure, keys)
        runs = self._finish()
        run = runs.pop(erasure.id, None)
        _warn_of(runs)
        return run

    def _finish(self) -> dict[int, ErasureRun]:
        # The newest first, since it may take away the rows that made an earlier one's checks fail.
        runs = {erasure.id: self._run(erasure) for erasure in reversed(self._unfinished())}
        if len(runs) > 1 and not any(each.stage is Stage.REWRITTEN for each in self._unfinished()):
            runs |= {erasure.id: self._run(erasure) for erasure in self._unfinished()}
        return runs

    def _run(self, erasure: Erasure) -> ErasureRun:
        workspace = self.workers.workspace
        progress = Progress(workspace, self.workers.manifest, erasure)
        request = Request(kind=RunKind.ERASE, select=(erasure.asset,), force=True)
        with workspace.store.writing() as state:
            number = self.add_run(state, request, progress.keys)
            progress.erasure = attrs.evolve(erasure, runs=(*erasure.runs, number))
            state.erasures.save(progress.erasure, progress.keys)
        run = ErasureRun(
            workers=self.workers,
            number=number,
            request=request,
            keys=progress.keys,
            observe=self.observe,
            cancel=self.cancel,
            progress=progress,
            clear_up=self.clear_up,
            previews=self.previews,
        )
        run.execute()
        return run

    def _unfinished(self) -> list[Erasure]:
        with self.workers.workspace.store.reading() as state:
            return state.erasures.unfinished()


def _warn_of(runs: dict[int, ErasureRun]) -> None:
    for run in runs.values():
        asset = run.progress.erasure.asset
        if run.fault:
            _log.warning("An erasure of %s is still unfinished, and each run tries it again. %s", asset, run.fault)
        else:
            _log.warning("An erasure of %s has now finished. `puppi logs %s` says what it left.", asset, run.number)
