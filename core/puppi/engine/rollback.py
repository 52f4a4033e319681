"""Carries out a rollback: moves the named asset back, then gives its downstream a turn each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import attrs

from puppi.contracts.errors import PuppiError
from puppi.contracts.service import Deployment
from puppi.engine.assigning import vanished
from puppi.engine.building import Running
from puppi.engine.publishing import Publisher
from puppi.engine.recording import BROKEN, Ending
from puppi.engine.requests import Request
from puppi.engine.runs import Run
from puppi.engine.staleness import Judge
from puppi.engine.turns import Broken, Turn
from puppi.engine.walk import Moves, Step, consumed_by, first_moves, predict, step_for
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import Materialization


def is_intact(storages: Storages, found: Materialization) -> bool:
    return storages.get(found.version.storage, found.content.role).exists(list(found.table.stored_parts()))


def _history(workspace: Workspace, key: str) -> Sequence[Materialization]:
    with workspace.store.reading() as state:
        return state.versions.history(key)


class Rollback:
    def __init__(
        self, workspace: Workspace, deployment: Deployment, key: str, to: str | None, label: str | None
    ) -> None:
        self._workspace, self._manifest, self._to, self._label = workspace, deployment.manifest, to, label
        self._asset = self._manifest.asset(key)
        self.walked = self._manifest.reach([key], downstream=True)
        self._steps: dict[str, Step] = {}

    def preview(self) -> dict[str, Any]:
        with Storages(self._workspace, self._manifest) as storages:
            judge = Judge(self._manifest, self._asset, self._workspace.store.states(self._manifest.by_key))
            moves = self._moves(judge, storages)
            steps = predict(
                self._manifest,
                self._asset.key,
                moves,
                judge.states,
                lambda key: _history(self._workspace, key),
                lambda found: is_intact(storages, found),
            )
        return self._report(judge, moves, [_step_report(step, ()) for step in steps]) | {"dry_run": True}

    def execute(self, make_run: Callable[[Request, Sequence[str]], Run]) -> dict[str, Any]:
        key = self._asset.key
        run = make_run(Request(kind="rollback", select=(key,)), self.walked[1:])
        with self._workspace.holding(key, run.cancel), Storages(self._workspace, self._manifest) as storages:
            judge = Judge(self._manifest, self._asset, self._workspace.store.states([key, *self._asset.deps]))
            moves = self._moves(judge, storages)
            self._move(judge, moves, Publisher(self._workspace, storages, judge.states[key], self._asset.role))
        report = run.execute(lambda *turn: _WalkTurn(self.walked, self._steps, *turn).take())
        steps = [
            _step_report(self._steps.get(each) or Step(self._manifest.by_key[each]), run.endings.get(each, ()))
            for each in self.walked[1:]
        ]
        return self._report(judge, moves, steps) | {"run": report["id"], "status": report["status"]}

    def _moves(self, judge: Judge, storages: Storages) -> Moves:
        key = self._asset.key
        moves = first_moves(self._asset, judge.states[key], _history(self._workspace, key), self._to, self._label)
        for found in filter(None, moves.values()):
            if not is_intact(storages, found):
                raise PuppiError(f"The stored data of materialization {found.id} is missing. Choose another with --to.")
        return moves

    def _move(self, judge: Judge, moves: Moves, publisher: Publisher) -> None:
        key, latests = self._asset.key, publisher.state.latests
        with publisher.moving(
            publisher.state.scheme or "", {label: m.version if m else None for label, m in moves.items()}
        ) as state:
            history = state.versions.history(key)
            for label, found in moves.items():
                leaving = latests[label].materialization
                after = (found.sequence or 0) if found else 0
                undone = [m.id for m in history if m.partition == leaving.partition and (m.sequence or 0) > after]
                state.versions.mark_rolled_back(undone)
                if found:
                    state.versions.mark_rolled_back([found.id], False)
                    publisher.go_back(state, found, consumed_by(found, judge.unit(label, Request()).inputs))
                else:
                    publisher.undo(state, leaving.sequence or 0)
                    publisher.set_facts(state, whole=None)
                    state.versions.unpoint(key, leaving.partition)

    def _report(self, judge: Judge, moves: Moves, steps: list[dict[str, Any]]) -> dict[str, Any]:
        before = judge.states[self._asset.key].latests
        moved = [
            {"partition": label, "from": str(before[label].materialization.id), "to": found and str(found.id)}
            for label, found in moves.items()
        ]
        first = {
            "asset": self._asset.key,
            "action": "repointed",
            "moves": moved,
            "status": None,
            "note": None,
            "error": None,
        }
        warning = self._undone_by_next_run(judge, moves)
        return {"steps": [first, *steps], "warnings": [warning] if warning else [], "dry_run": False}

    def _undone_by_next_run(self, judge: Judge, moves: Moves) -> str | None:
        asset = self._asset
        if asset.is_source:
            if all(found and judge.settled(label) for label, found in moves.items()):
                return None
            return (
                f"The next run of {asset.key} reads its source again, and will undo this rollback if the source still "
                "holds the same rows. Correct the source first, or leave this asset out of runs."
            )
        for label, found in moves.items():
            inputs = judge.unit(label, Request()).inputs
            if found and found.content.code_version != asset.code_version:
                return (
                    f"The next run will undo this rollback, since the code of {asset.key} has changed. Revert that too."
                )
            if not found or (
                consumed_by(found, inputs) is not inputs and not (judge.settled(label) and judge.follows_clock)
            ):
                return (
                    f"The next run will undo this rollback, since the inputs of {asset.key} have moved on. "
                    "Roll back the upstream instead."
                )
        return None


def _step_report(step: Step, endings: Sequence[Ending]) -> dict[str, Any]:
    worst = next((ending for ending in endings if ending.status in BROKEN), None)
    return {
        "asset": step.asset.key,
        "action": step.action,
        "status": worst.status if worst else None,
        "note": step.note,
        "error": worst.error if worst else None,
    }


class _WalkTurn(Turn):
    def __init__(
        self, walked: Collection[str], steps: dict[str, Step], running: Running, key: str, broken: Broken
    ) -> None:
        super().__init__(running, key, broken)
        self._walked, self._steps = walked, steps

    def _work(self, judge: Judge, publisher: Publisher, storages: Storages) -> None:
        key = self._asset.key
        if cause := self._blocker(judge, None):
            return self._end([self._ending(None, "blocked", error=cause)])
        step = step_for(judge, self._walked, lambda: _history(self._workspace, key), lambda m: is_intact(storages, m))
        self._steps[key] = step
        self._drop_orphans(judge, publisher)
        if step.repoint:
            endings = [
                self._ending(
                    m.label, "skipped", note=f"repointed to {m.id}", row_count=m.version.row_count, materialization=m.id
                )
                for m, _ in step.repoint
            ]
            with publisher.moving(self._scheme, {found.label: found.version for found, _ in step.repoint}) as state:
                for found, inputs in step.repoint:
                    publisher.go_back(state, found, inputs)
                if judge.splits and (whole := publisher.state.facts.whole):
                    publisher.set_facts(state, whole=attrs.evolve(whole, consumed=step.repoint[0][1]))
            self._end(endings)
        if step.rebuild:
            self._carry_out(step.rebuild, judge, publisher, storages, vanished(self._workspace, storages, judge))
        return None
