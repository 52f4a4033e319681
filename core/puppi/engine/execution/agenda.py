"""Schedules the assets of a run in dependency order."""

from __future__ import annotations

import contextlib
import graphlib
import logging
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.execution.turns import MakeTurn, Turn, take_idle_turns, take_turn
from puppi.engine.planning.turns import Failures
from puppi.project.enums import Role
from puppi.state.records import label_of
from puppi.state.statuses import UNSUCCESSFUL, AttemptStatus

_TICK_SECONDS = 0.25
# Turns that may be idle are tried this many at a time. Each holds its lock meanwhile.
_IDLE_TURNS_AT_ONCE = 32
_log = logging.getLogger("puppi")
Results = dict[str, list[AttemptResult]]


class Agenda:
    """The order of a run's turns. It fills `results` as they end."""

    def __init__(self, run: ActiveRun, keys: Sequence[str], results: Results, make_turn: MakeTurn) -> None:
        self._run, self._selected, self._results, self._make_turn = run, set(keys), results, make_turn
        self._assets = run.manifest.by_key
        # Through assets that are not selected too, so that selecting the two ends of a chain keeps their order.
        self._order = graphlib.TopologicalSorter({key: asset.deps for key, asset in self._assets.items()})
        self._failures: Failures = {}
        self._ended: queue.SimpleQueue[tuple[Sequence[str], Future[Results]]] = queue.SimpleQueue()
        # One more than there are workers, so that none waits while the engine publishes.
        self._pool = ThreadPoolExecutor(run.jobs + (run.jobs > 1))

    def work_through(self, tick: Callable[[], None]) -> None:
        """Take every turn, and call `tick` a few times a second meanwhile."""
        self._order.prepare()
        ticked = 0.0
        with self._pool:
            try:
                while self._order.is_active():
                    if ready := self._order.get_ready():
                        self._begin(ready)
                        continue
                    with contextlib.suppress(queue.Empty):
                        self._end(*self._ended.get(timeout=_TICK_SECONDS))
                    if time.monotonic() >= ticked + _TICK_SECONDS:
                        tick()
                        ticked = time.monotonic()
            except BaseException:
                self._run.cancel.set()
                raise

    def _begin(self, ready: Sequence[str]) -> None:
        likely_idle = []
        for key in ready:
            if key not in self._selected:
                self._order.done(key)
            elif len(ready) > 1 and self._is_likely_idle(key):
                likely_idle.append(key)
            else:
                self._start(self._turn, [key])
        for first in range(0, len(likely_idle), _IDLE_TURNS_AT_ONCE):
            self._start(self._idle_turns, likely_idle[first : first + _IDLE_TURNS_AT_ONCE])

    def _is_likely_idle(self, key: str) -> bool:
        """Guess whether a turn is quick to plan and will need no worker. A wrong guess costs only time."""
        asset = self._assets[key]
        if self._make_turn is not Turn or self._run.request.forced or asset.role is not Role.MODEL or asset.partitioned:
            return False
        if asset.always:
            return False
        statuses = {result.status for dep in asset.deps for result in self._results.get(dep, ())}
        return statuses <= {AttemptStatus.SKIPPED, AttemptStatus.UNCHANGED}

    def _start(self, work: Callable[[Sequence[str]], Results], keys: Sequence[str]) -> None:
        self._pool.submit(work, keys).add_done_callback(lambda future: self._ended.put((keys, future)))

    def _end(self, keys: Sequence[str], future: Future[Results]) -> None:
        for key in keys:
            if (results := future.result().get(key)) is None:
                self._start(self._turn, [key])
                continue
            self._results[key] = results
            if faults := {label_of(each.partition): each.status for each in results if each.status in UNSUCCESSFUL}:
                self._failures = {**self._failures, key: faults}
            self._order.done(key)

    def _idle_turns(self, keys: Sequence[str]) -> Results:
        return take_idle_turns(self._run, keys, self._failures)

    def _turn(self, keys: Sequence[str]) -> Results:
        """Take one turn. A fault in a plugin that the engine calls fails that asset alone."""
        (key,) = keys
        try:
            return {key: take_turn(self._run, key, self._failures, self._make_turn)}
        except Exception as error:
            _log.debug("The turn of %s raised.", key, exc_info=True)
            fault = f"{type(error).__name__}: {error}"
            results = [AttemptResult(asset=key, partition="", status=AttemptStatus.FAILED, error=fault)]
            self._run.recorder.finish(results)
            return {key: results}
