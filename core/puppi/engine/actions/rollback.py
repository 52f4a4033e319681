"""Previews or carries out a whole rollback, and reports it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import attrs

from puppi.data.json_text import Json
from puppi.engine.actions.base import ActionRun, StartRun
from puppi.engine.execution.recorder import AttemptResult, Recorder
from puppi.engine.execution.rollback import RollbackTurn
from puppi.engine.execution.turns import MakeTurn
from puppi.engine.execution.workers import Workers
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.walk import Moves, Step, crosses, next_run_warning, predict
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.rollback import Choice, choose_moves, roll_back
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.state.statuses import UNSUCCESSFUL, RunStatus


def preview_rollback(workspace: Workspace, manifest: Manifest, key: str, choice: Choice) -> Json:
    asset = manifest.asset(key)
    with workspace.storages(manifest) as storages:
        planner = workspace.planner_over(manifest, asset, workspace.store.states(manifest.by_key))
        moves, tag = choose_moves(workspace, storages, planner, choice)
        intact = functools.partial(is_intact, storages)
        steps = predict(manifest, key, moves, planner.states, workspace.history, intact, workspace.overrides)
    return _report(planner, moves, tag, [_step_report(step, ()) for step in steps], dry_run=True)


def start_rollback(workers: Workers, key: str, choice: Choice, start_run: StartRun) -> ActionRun:
    """Record the run of a rollback, or raise if that is refused as things stand."""
    workspace, manifest = workers.workspace, workers.manifest
    # Decided before the wait for the lock, since whoever holds that may be about to publish.
    with workspace.storages(manifest) as storages:
        _, seen = choose_moves(workspace, storages, workspace.planner(manifest, manifest.asset(key)), choice)
    request, keys = Request(kind=RunKind.ROLLBACK, select=(key,)), manifest.reach([key], downstream=True)[1:]
    return start_run(_RollbackRun, request, keys, choice=attrs.evolve(choice, if_latest=seen))


@attrs.define(kw_only=True, eq=False)
class _RollbackRun(ActionRun):
    """A run that moves the named asset back, and then gives each asset downstream of it a turn."""

    choice: Choice
    _steps: dict[str, Step] = attrs.field(init=False, factory=dict)

    def _act(self, recorder: Recorder, until_ended: contextlib.ExitStack) -> tuple[RunStatus, Json]:
        workspace, manifest = self._workspace, self.workers.manifest
        moves: Moves = {}
        if self.choice.finish:
            planner = workspace.planner(manifest, manifest.asset(self.key))
        else:
            with self._waits(recorder).lock(self.key) as lock:
                planner, moves = roll_back(workspace, manifest, lock, self.choice, self.number)
        self._steps = {each: Step(manifest.by_key[each]) for each in self.keys}
        status = self._take_turns(recorder, until_ended)
        steps = [_step_report(step, self.results.get(each, ())) for each, step in self._steps.items()]
        report = _report(planner, moves, self.choice.if_latest or "", workspace.redactor.data(steps), dry_run=False)
        return status, report | {"run": str(self.number), "status": status.value}

    def _turn_maker(self) -> MakeTurn:
        return functools.partial(RollbackTurn, [self.key, *self.keys], self._steps)


def _report(planner: Planner, moves: Moves, tag: str, steps: list[Json], *, dry_run: bool) -> Json:
    before = {label: str(latest.materialization.id) for label, latest in planner.state.latests.items()}
    moved: list[Json] = []
    if crosses(planner.state, moves):
        moved, before = [{"partition": label, "from": number, "to": None} for label, number in before.items()], {}
    moved += [
        {"partition": label, "from": before.get(label), "to": found and str(found.id)} for label, found in moves.items()
    ]
    first = {
        "asset": planner.asset.key,
        "action": "repointed" if moves else "kept",
        "moves": moved,
        "status": None,
        "note": None,
        "error": None,
    }
    warning = moves and next_run_warning(planner, moves)
    return {"steps": [first, *steps], "warnings": [warning] if warning else [], "dry_run": dry_run, "if_latest": tag}


def _step_report(step: Step, results: Sequence[AttemptResult]) -> Json:
    failure = next((result for result in results if result.status in UNSUCCESSFUL), None)
    return {
        "asset": step.asset.key,
        "action": step.action,
        "status": failure.status.value if failure else None,
        "note": step.note,
        "error": failure.error if failure else None,
    }
