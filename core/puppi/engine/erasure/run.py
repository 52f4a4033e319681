"""Takes one erasure as far as it can go, in a run of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import attrs

from puppi.engine.erasure.conditions import Condition
from puppi.engine.erasure.gaps import standing_gaps
from puppi.engine.erasure.leftovers import Leftovers
from puppi.engine.erasure.progress import Progress
from puppi.engine.erasure.switch import needs_before, switch_asset
from puppi.engine.erasure.traces import affected_by
from puppi.engine.erasure.turns import ErasureTurn, is_awaited
from puppi.engine.execution.active import ActiveRun
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.execution.run import Run
from puppi.engine.execution.turns import Turn
from puppi.engine.planning.requests import Request
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.spi.executor import Cancelled
from puppi.state.erasures import Stage
from puppi.state.statuses import AttemptStatus, RunStatus


class Previews(Protocol):
    """The previews of an erasure's environment."""

    def count(self, key: str, condition: Condition) -> int:
        """Count the matching rows that only they have."""

    def release(self, keys: Sequence[str]) -> None:
        """Have them remove all that they have of these assets, or have made of them."""

    def resume(self) -> None:
        """Start them again from the environment's latests."""


@attrs.define(kw_only=True, eq=False)
class ErasureRun(Run):
    """A run that goes on from the stage which its erasure has reached."""

    progress: Progress
    # Removes the temporary files and the pins of engines that were killed.
    clear_up: Callable[[], object]
    previews: Previews
    # Why the erasure is unfinished, if it is.
    fault: str | None = attrs.field(init=False, default=None)

    def _work(self, active: ActiveRun) -> RunStatus:
        condition = Condition(self.progress.erasure.condition or "")
        try:
            self._advance(active)
        except Exception as error:
            fault = str(error) if isinstance(error, PuppiError) else f"{type(error).__name__}: {error}"
            self.fault = self._workspace.redactor.text(condition.mask(fault))
            active.recorder.log(None, "", f"The erasure is unfinished. {self.fault}", "error")
            return RunStatus.CANCELLED if self.cancel.is_set() else RunStatus.FAILED
        for gap in self.progress.erasure.gaps:
            active.recorder.log(None, "", f"Not reached{f' in {gap.asset}' * bool(gap.asset)}: {gap.note}", "debug")
        return RunStatus.SUCCEEDED

    def _advance(self, active: ActiveRun) -> None:
        workspace, manifest, progress = self._workspace, self.workers.manifest, self.progress
        if progress.erasure.stage is Stage.RECORDED:
            self._catch_up(active)
            self.previews.release(progress.keys)
            switch_asset(workspace, manifest, progress, self.cancel)
            found = progress.erasure.matches
            note = f"erased {found.rows:,} stored row{'s' * (found.rows != 1)}"
            done = AttemptResult(asset=progress.keys[0], partition="", status=AttemptStatus.MATERIALIZED, note=note)
            active.recorder.finish([done])
        if progress.erasure.stage is not Stage.SWEPT:
            self._rebuild(active)
            self._expect_no_other()
            # The project may have changed since the erasure began.
            progress.note(standing_gaps(workspace, manifest, progress.erasure.asset))
            active.recorder.flush()
            self.clear_up()
            # Again, for what a run that was under way has made since.
            self.previews.release(progress.keys)
            with workspace.storages(manifest) as storages:
                Leftovers(workspace, manifest, storages, progress, self.cancel).remove()
            self.previews.resume()
            progress.forget()
        if not workspace.store.compact():
            raise PuppiError("Another program is reading the state, so its log could not be emptied. Let it end.")
        with workspace.store.writing() as state:
            state.erasures.remove(progress.erasure)

    def _catch_up(self, active: ActiveRun) -> None:
        """Bring up to date the models that history or a target depends on, so that only the erasure changes them.

        Nothing is delivered, since that would send the rows on.
        """
        workspace, manifest, downstream = self._workspace, self.workers.manifest, self.progress.keys[1:]
        watchers = [asset for key in downstream if needs_before(asset := manifest.by_key[key])]
        with workspace.store.reading() as state:
            built = set(state.versions.counts(downstream))
        built |= {each.key for each in watchers if is_awaited(workspace, workspace.planner(manifest, each), downstream)}
        feeding = manifest.reach([asset.key for asset in watchers if asset.key in built], downstream=False)
        if keys := [key for key in feeding if key in built and manifest.by_key[key].role is Role.MODEL]:
            self._give_turns(attrs.evolve(active, request=Request(jobs=self.request.jobs)), keys, Turn)
        self._expect_not_cancelled()

    def _rebuild(self, active: ActiveRun) -> None:
        progress = self.progress
        progress.review_done()
        self.results.clear()
        if keys := [key for key in progress.keys[1:] if key not in progress.erasure.done]:
            self._give_turns(active, keys, functools.partial(ErasureTurn, progress))
        self._expect_not_cancelled()
        left = [key for key in keys if key not in progress.erasure.done]
        progress.save(stage=Stage.REWRITTEN if left else Stage.REBUILT)
        if left:
            raise PuppiError(f"{', '.join(left)} may still hold the rows. `puppi status {self.number}` says why.")

    def _expect_no_other(self) -> None:
        """Wait for each erasure that shares an asset with this one, and still needs its old data."""
        with self._workspace.store.reading() as state:
            others = [each for each in state.erasures.unfinished() if each.stage is Stage.REWRITTEN]
        for other in others:
            if not set(affected_by(self.workers.manifest, other.asset)).isdisjoint(self.progress.keys):
                raise PuppiError(f"The old data stays until an erasure of {other.asset} has finished too.")

    def _expect_not_cancelled(self) -> None:
        if self.cancel.is_set():
            raise Cancelled("The run was cancelled.")
