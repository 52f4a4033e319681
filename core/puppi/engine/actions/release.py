"""Carries out a release, in a run of its own."""

from __future__ import annotations

import contextlib
import functools

import attrs

from puppi.data.json_text import Json
from puppi.engine.actions.base import ActionRun, StartRun
from puppi.engine.execution.recorder import Recorder
from puppi.engine.execution.release import ReleaseTurn
from puppi.engine.execution.turns import MakeTurn
from puppi.engine.planning.release import newer_latest
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.seen import LatestMoved
from puppi.engine.reports.versions import materialization_report
from puppi.engine.versions.comments import update_comments
from puppi.engine.versions.release import publish_quarantined, releasable, release_tag
from puppi.engine.versions.workspace import Workspace
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.state.records import Materialization
from puppi.state.statuses import RunStatus


def start_release(
    workspace: Workspace, manifest: Manifest, key: str, number: str, if_latest: str | None, start_run: StartRun
) -> ActionRun:
    """Record the run of a release, or raise if that is refused as things stand."""
    asset = manifest.asset(key)
    # Read before the wait for the lock, since whoever holds that may be about to publish.
    seen = release_tag(workspace, key, number) if if_latest is None else if_latest
    found, _ = releasable(workspace, asset, number, seen)
    request, keys = Request(kind=RunKind.RELEASE, select=(key,)), [key] if asset.role is Role.DESTINATION else []
    return start_run(_ReleaseRun, request, keys, found=found, seen=seen)


@attrs.define(kw_only=True, eq=False)
class _ReleaseRun(ActionRun):
    found: Materialization
    # Tags the latests that the caller saw.
    seen: str
    _refusals: list[LatestMoved] = attrs.field(init=False, factory=list)

    def _act(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> tuple[RunStatus, Json | None]:
        store, found = self._workspace.store, self.found
        newer = newer_latest(store.states([self.key])[self.key], found)
        if not self.keys:
            self._publish(recorder)
        # A destination's rows are its upstream's, so it has to deliver them.
        elif (status := self._take_turns(recorder, until_ended)) is not RunStatus.SUCCEEDED:
            if self._refusals:
                raise self._refusals[0]
            return status, None
        if newer:
            warning = f"Version {found.id} has replaced {newer.id}, which is newer. Readers now have the older rows."
            recorder.log(self.key, found.partition, warning, "warn")
        latest = store.states([self.key])[self.key].latests[found.label].materialization
        return RunStatus.SUCCEEDED, {"asset": self.key, **materialization_report(latest, latest=True)}

    def _publish(self, recorder: Recorder) -> None:
        workspace, manifest = self._workspace, self.workers.manifest
        with self._waits(recorder).lock(self.key) as lock:
            before = publish_quarantined(workspace, manifest, lock, str(self.found.id), self.seen, self.number)
        for warning in update_comments(workspace, manifest, [self.key], {self.key: before.metadata}):
            recorder.log(None, "", warning, "warn")

    def _turn_maker(self) -> MakeTurn:
        return functools.partial(ReleaseTurn, self.found, self.seen, self._refusals)
