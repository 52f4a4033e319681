"""Gives each planned asset its turn once its upstreams have had theirs."""

from __future__ import annotations

import contextlib
import graphlib
import logging
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from puppi.contracts.errors import PuppiError
from puppi.engine.building import Running
from puppi.engine.recording import BROKEN, Ending
from puppi.engine.skipping import SKIPS_AT_ONCE, is_plain, skip_current
from puppi.engine.turns import Broken, Turn
from puppi.state.records import label_of

_TICK_SECONDS = 0.25
_log = logging.getLogger("puppi")
TakeTurn = Callable[[Running, str, Broken], list[Ending]]
Endings = dict[str, list[Ending]]


class Agenda:
    """It fills `endings` as turns end. `take_turn` replaces the usual turn."""

    def __init__(self, running: Running, keys: Sequence[str], endings: Endings, take_turn: TakeTurn | None) -> None:
        self._running, self._planned, self._endings, self._take_turn = running, set(keys), endings, take_turn
        self._assets = running.deployment.manifest.by_key
        # Through assets that are not planned too, so that selecting the two ends of a chain keeps their order.
        self._order = graphlib.TopologicalSorter({key: asset.deps for key, asset in self._assets.items()})
        self._broken: Broken = {}
        self._over: queue.SimpleQueue[tuple[Sequence[str], Future[Endings]]] = queue.SimpleQueue()
        # One more than there are workers, so that none waits while the engine publishes.
        self._pool = ThreadPoolExecutor(running.jobs + (running.jobs > 1))

    def work_through(self, tick: Callable[[], None]) -> None:
        self._order.prepare()
        ticked = 0.0
        with self._pool:
            try:
                while self._order.is_active():
                    if ready := self._order.get_ready():
                        self._begin(ready)
                        continue
                    with contextlib.suppress(queue.Empty):
                        self._end(*self._over.get(timeout=_TICK_SECONDS))
                    if time.monotonic() >= ticked + _TICK_SECONDS:
                        tick()
                        ticked = time.monotonic()
            except BaseException:
                self._running.cancel.set()
                raise

    def _begin(self, ready: Sequence[str]) -> None:
        quiet = []
        for key in ready:
            if key not in self._planned:
                self._order.done(key)
            elif len(ready) > 1 and self._is_quiet(key):
                quiet.append(key)
            else:
                self._start(self._turn, [key])
        for first in range(0, len(quiet), SKIPS_AT_ONCE):
            self._start(self._skips, quiet[first : first + SKIPS_AT_ONCE])

    def _is_quiet(self, key: str) -> bool:
        """Whether nothing in this run gives it cause to be built, or blocked."""
        asset, request = self._assets[key], self._running.request
        calm = all(e.status in ("skipped", "unchanged") for dep in asset.deps for e in self._endings.get(dep, ()))
        return calm and is_plain(asset) and not (self._take_turn or request.forced)

    def _start(self, work: Callable[[Sequence[str]], Endings], keys: Sequence[str]) -> None:
        self._pool.submit(work, keys).add_done_callback(lambda future: self._over.put((keys, future)))

    def _end(self, keys: Sequence[str], future: Future[Endings]) -> None:
        for key in keys:
            if (endings := future.result().get(key)) is None:
                self._start(self._turn, [key])
                continue
            self._endings[key] = endings
            if faults := {label_of(each.partition): each.status for each in endings if each.status in BROKEN}:
                self._broken = {**self._broken, key: faults}
            self._order.done(key)

    def _skips(self, keys: Sequence[str]) -> Endings:
        with contextlib.suppress(PuppiError):
            return {ending.asset: [ending] for ending in skip_current(self._running, keys)}
        return {}

    def _turn(self, keys: Sequence[str]) -> Endings:
        """A fault in a plugin that the engine calls fails that asset alone."""
        (key,), running = keys, self._running
        try:
            return {key: (self._take_turn or (lambda *turn: Turn(*turn).take()))(running, key, self._broken)}
        except Exception as error:
            _log.debug("The turn of %s raised.", key, exc_info=True)
            ending = Ending(asset=key, partition="", status="failed", error=f"{type(error).__name__}: {error}")
            running.recorder.finish([ending])
            return {key: [ending]}
