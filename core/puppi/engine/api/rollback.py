"""Previews or carries out a whole rollback, and reports it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence

from puppi.data.json_text import Json
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.execution.rollback import RollbackTurn
from puppi.engine.execution.run import Run
from puppi.engine.execution.workers import Workers
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.walk import Moves, Step, crosses, next_run_warning, predict
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.rollback import Choice, choose_moves, roll_back
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.state.statuses import UNSUCCESSFUL


def preview_rollback(workspace: Workspace, manifest: Manifest, key: str, choice: Choice) -> Json:
    asset = manifest.asset(key)
    with workspace.storages(manifest) as storages:
        planner = workspace.planner_over(manifest, asset, workspace.store.states(manifest.by_key))
        moves, tag = choose_moves(workspace, storages, planner, choice)
        intact = functools.partial(is_intact, storages)
        steps = predict(manifest, key, moves, planner.states, workspace.history, intact, workspace.overrides)
    return _report(planner, moves, tag, [_step_report(step, ()) for step in steps], dry_run=True)


def execute_rollback(
    workers: Workers,
    key: str,
    choice: Choice,
    cancel: threading.Event,
    start_run: Callable[[Request, Sequence[str]], Run],
) -> Json:
    """Move the named asset back, and then give each asset downstream of it a turn, in a run of their own."""
    manifest, asset = workers.manifest, workers.manifest.asset(key)
    walked = manifest.reach([key], downstream=True)
    workers.expect_bound(walked[1:])
    planner, moves, tag = roll_back(workers.workspace, manifest, asset, choice, cancel)
    steps = {each: Step(manifest.by_key[each]) for each in walked[1:]}
    run = start_run(Request(kind=RunKind.ROLLBACK, select=(key,)), walked[1:])
    report = run.execute(functools.partial(RollbackTurn, walked, steps))
    reports = [_step_report(step, run.results.get(each, ())) for each, step in steps.items()]
    return _report(planner, moves, tag, reports, dry_run=False) | {"run": report["id"], "status": report["status"]}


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
        "action": "repointed",
        "moves": moved,
        "status": None,
        "note": None,
        "error": None,
    }
    warning = next_run_warning(planner, moves)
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
