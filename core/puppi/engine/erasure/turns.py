"""The turn of an asset that is downstream of an erasure."""

from __future__ import annotations

import time
import uuid
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from puppi.data.tables import Dataset
from puppi.engine.erasure.conditions import Condition
from puppi.engine.erasure.controls import build_control
from puppi.engine.erasure.gaps import history_gaps, merge_gap
from puppi.engine.erasure.holdings import Holdings
from puppi.engine.erasure.progress import Progress
from puppi.engine.erasure.rewrite import Rewrite, emptied_keys, expect_latests_stored
from puppi.engine.erasure.traces import Tracer, is_cleaned_in_place
from puppi.engine.execution.turns import Turn
from puppi.engine.planning.requests import Request
from puppi.engine.planning.situations import declaration_refusal
from puppi.engine.planning.staleness import Planner
from puppi.engine.planning.turns import Blocked, TurnPlan, blocking_cause, plan_turn
from puppi.engine.versions.candidates import Confirmation
from puppi.engine.versions.presence import missing_latests
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Mode, Reason, Role, WriteMode
from puppi.project.manifest import AssetSpec
from puppi.project.modes.delivery import Delivered, Erased
from puppi.protocol.assignments import Input
from puppi.spi.target import Target
from puppi.state.records import AssetState
from puppi.state.statuses import UNSUCCESSFUL


def is_awaited(workspace: Workspace, planner: Planner, dropping: Collection[str]) -> bool:
    """Say whether a history model has never run, and versions are kept for it in an asset that is `dropping` them."""
    asset = planner.asset
    if not asset.is_history_model or planner.state.samples or (cursor := asset.cursor or "") not in dropping:
        return False
    return any(asset.key in found.content.followers for found in workspace.history(cursor))


class ErasureTurn(Turn):
    """A turn that builds or delivers again all that an asset has published, or else cleans its versions in place."""

    def __init__(self, progress: Progress, *turn: Any) -> None:
        super().__init__(*turn)
        self._progress = progress

    def take(self) -> TurnPlan:
        key, erasure = self._asset.key, self._progress.erasure
        if key in erasure.done:
            return TurnPlan()
        try:
            plan = super().take()
            if not self._run.cancel.is_set() and not any(result.status in UNSUCCESSFUL for result in self.results):
                self._conclude()
                self._progress.mark_done(key)
        except PuppiError as error:
            raise type(error)(Condition(erasure.condition or "").mask(str(error))) from None
        return plan

    def prepare(self) -> TurnPlan:
        asset, progress = self._asset, self._progress
        if any(dep in progress.keys[1:] and dep not in progress.erasure.done for dep in asset.deps):
            cause = blocking_cause(self._planner, self._failures) or "An upstream of it still has the erased rows."
            return TurnPlan(blocked=[Blocked(None, cause)])
        with self._workspace.store.writing() as state:
            # No version has changed its id, so an attempt would resume from these.
            state.versions.clear_all_checkpoints(asset.key)
        if is_cleaned_in_place(asset):
            self._clean()
            if is_awaited(self._workspace, self._planner, progress.keys[1:]):
                return super().prepare()
            return self._bring_up_to_date() if self._planner.latests and not asset.is_source else TurnPlan()
        is_destination = asset.role is Role.DESTINATION
        if not (self._planner.state.samples or (is_destination and self._has_unrecorded_delivery())):
            return TurnPlan()
        if is_destination:
            if self._has_stopped():
                return TurnPlan()
            self._tell_delivery()
        return self._rebuild() if self._planner.latests else super().prepare()

    def _bring_up_to_date(self) -> TurnPlan:
        """Plan the turn of a history model. One that may add all it reads must not take a rebuild for news."""
        planner, unit = self._planner, self._planner.unit(None, Request())
        if self._asset.mode is Mode.SNAPSHOT or (unit.due and not self._is_settled()):
            return super().prepare()
        latest = planner.latests[None]
        same = Confirmation(
            label=None, consumed=unit.inputs, checked_at=time.time(), version=latest.materialization.version
        )
        self._publisher.publish("", [], unchanged=[same])
        return TurnPlan(current=[None])

    def _has_stopped(self) -> bool:
        """Drop the record of an `append` of deltas that its upstream had stopped already. Its receipt is enough."""
        asset, states = self._asset, self._planner.states
        if asset.write is not WriteMode.APPEND or not (latest := self._planner.latests.get(None)):
            return False
        delivered, now = latest.materialization.table.history, states[asset.upstream or ""].ref()
        if not delivered or (now and now.history and now.history.extends(delivered)):
            return False
        self._publisher.rewrite(dropped={latest.materialization.id})
        return True

    def _rebuild(self) -> TurnPlan:
        """Plan a unit for each latest that the erasure has not built yet, be it a period that closed long ago."""
        planner, request = self._planner, self._run.request
        if refusal := declaration_refusal(planner, request):
            raise PuppiError(refusal)
        self._missing, orphans = missing_latests(self._workspace, self._storages, planner), set(planner.orphans())
        if orphans:
            # Not as a plain turn removes them, which its readers would take for a rollback.
            history = self._workspace.history(self._asset.key)
            self._publisher.rewrite(dropped={m.id for m in history if m.scheme == self._scheme and m.label in orphans})
        old = [label for label, each in planner.latests.items() if not self._progress.has_built(each.materialization)]
        labels = [None] if planner.splits and old else [label for label in old if label not in orphans]
        units = [planner.unit(label, request) for label in labels]
        if any(Reason.ROLLBACK_UNFINISHED in unit.reasons for unit in units) and self._is_settled():
            # An upstream that has lost all its partitions looks as though it went back.
            units = [attrs.evolve(unit, reasons=()) for unit in units]
        return attrs.evolve(plan_turn(planner, units, self._failures), has_no_partitions=False)

    def _conclude(self) -> None:
        if is_cleaned_in_place(self._asset):
            # If it was late, it has just read versions that had the rows.
            if any(result.rows_written for result in self.results):
                self._clean()
            return
        if self._planner.splits:
            history = self._workspace.history(self._asset.key)
            emptied = emptied_keys(found for found in history if not self._progress.must_go(found))
            if dropped := {found.id for found in history if found.partition in emptied}:
                self._publisher.rewrite(dropped=dropped)
        if any(map(self._progress.must_go, self._publisher.state.samples)):
            raise PuppiError(f"A latest from before the erasure is left. Build it with `puppi run {self._asset.key}`.")

    def _clean(self) -> None:
        asset, workspace = self._asset, self._workspace
        holdings = Holdings(workspace, self._run.manifest, self._storages, asset.key)
        if not holdings.history:
            return
        expect_latests_stored(holdings)
        tracer = self._tracer()
        match = tracer.match_for(asset)
        self._progress.note(history_gaps(asset, self._progress.erasure.asset, match, tracer))
        if holdings.find(match) or holdings.broken:
            Rewrite(workspace, self._publisher, holdings, match).publish()
            self._planner = workspace.planner(self._run.manifest, asset)

    def _tell_delivery(self) -> None:
        """Note in the state what the delivery must know, so that it knows even if a plain run makes it."""
        asset, tracer, upstream = self._asset, self._tracer(), self._planner.states[self._asset.upstream or ""]
        ref, before = upstream.ref(), tracer.before(upstream.key)
        told = Erased(now=ref.id if ref else None)
        if before:
            place = self._progress.erasure.places[upstream.key]
            told = attrs.evolve(told, before=Delivered(upstream=upstream.key, sequence=place, version=before.version))
        key = asset.primary_key or upstream.input().primary_key
        if asset.write is WriteMode.MERGE and key and not asset.delete_missing:
            # Among the upstream's datasets, where no version names it, so that it goes with the others.
            name = self._workspace.data_prefix(upstream.key) + upstream.metadata.generation + uuid.uuid4().hex[:12]
            earlier = [found for found in self._workspace.history(upstream.key) if self._progress.must_go(found)]
            with self._workspace.open_target(self._run.manifest, self._asset) as target:
                deletes = isinstance(target, Target) and target.supports_deletes()
            lost = tracer.lost_keys(upstream.key, key, Dataset(name), earlier) if deletes else None
            told = attrs.evolve(told, keys=lost.table if lost else None)
            self._progress.note([merge_gap(asset, deletes=deletes, traced=upstream.key not in tracer.doubtful)])
        with self._workspace.store.writing() as state:
            state.versions.update_metadata(asset.key, erased=told)
        self._planner = self._workspace.planner(self._run.manifest, asset)

    def _has_unrecorded_delivery(self) -> bool:
        """Say whether a destination with no latest has rows in its target, since its first delivery was killed."""
        asset, upstream = self._asset, self._planner.states[self._asset.upstream or ""].ref()
        with self._workspace.store.reading() as state:
            was_tried = asset.key in state.versions.keys()  # noqa: SIM118 - not a dict
        # An append goes on from deltas by its receipt alone.
        if not (was_tried and upstream) or (asset.write is WriteMode.APPEND and upstream.history):
            return False
        with self._workspace.open_target(self._run.manifest, self._asset) as target:
            return target.receipt() is not None

    def _is_settled(self) -> bool:
        return self._tracer().is_settled(self._asset.key)

    def _tracer(self) -> Tracer:
        return Tracer(self._workspace, self._run.manifest, self._storages, self._progress.erasure, self._control)

    def _control(self, asset: AssetSpec, state: AssetState, inputs: Mapping[str, Input]) -> Input | None:
        if asset.key not in (controls := self._progress.controls):
            controls[asset.key] = build_control(self._run, asset, state, inputs)
        return controls[asset.key]
