"""Publishes a quarantined materialization on purpose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from puppi.contracts.errors import PuppiError
from puppi.contracts.manifest import Manifest
from puppi.engine.publishing import Publisher
from puppi.engine.reading import find_materialization
from puppi.engine.reports import materialization_report
from puppi.engine.requests import Request
from puppi.engine.rollback import is_intact
from puppi.engine.runs import Run
from puppi.engine.staleness import Judge
from puppi.engine.turns import Turn
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import AssetState, Materialization, same_inputs, scheme_of


def release(
    workspace: Workspace, manifest: Manifest, key: str, number: str, make_run: Callable[[Request, Sequence[str]], Run]
) -> dict[str, Any]:
    asset = manifest.asset(key)
    with workspace.holding(key), Storages(workspace, manifest) as storages:
        found, state = find_materialization(workspace, key, number), workspace.store.states([key])[key]
        _expect_releasable(found, state)
        if found.content.role != asset.role or found.partition.partition("=")[0] != scheme_of(asset):
            raise PuppiError(f"{number} is from when {key} was partitioned or declared differently. Run it again.")
        if asset.role != "destination":
            if not is_intact(storages, found):
                raise PuppiError(f"The stored data of {number} is missing. Run {key} again.")
            publisher, latest = Publisher(workspace, storages, state, asset.role), state.latests.get(found.label)
            if found.label is not None and asset.partitioning.by == "time":
                publisher.expect_readable_together(found.label, found.version, found.content.code_version)
            with publisher.moving(scheme_of(asset), {found.label: found.version}) as transaction:
                transaction.versions.commit(found.id, latest.materialization.id if latest else None)
                transaction.versions.point(key, found.partition, found.id, found.input_sets[-1], found.created_at)
    if asset.role == "destination":
        _deliver(manifest, found, make_run(Request(kind="release", select=(key,)), [key]))
    latest = workspace.store.states([key])[key].latests[found.label]
    return {"asset": key, **materialization_report(latest.materialization, latest=True)}


def _expect_releasable(found: Materialization, state: AssetState) -> None:
    if found.published:
        raise PuppiError(
            f"{found.id} is already published. To go back to it: `puppi rollback {found.asset} --to {found.id}`."
        )
    if found.content.fault:
        raise PuppiError(f"{found.id} cannot be published. {found.content.fault}")
    latest = state.latests.get(found.label)
    if found.content.delta and found.parent != (latest.materialization.id if latest else None):
        raise PuppiError(
            f"{found.id} is a delta on {found.parent}, which is no longer latest, so publishing it would lose or "
            f"double rows. Run {found.asset} again."
        )


def _deliver(manifest: Manifest, found: Materialization, run: Run) -> None:
    """A destination's rows are its upstream's, so releasing them is delivering again, without the checks."""

    class ReleaseTurn(Turn):
        def _work(self, judge: Judge, publisher: Publisher, storages: Storages) -> None:
            same_code = found.content.code_version == manifest.by_key[found.asset].code_version
            if not same_code or not same_inputs(found.input_sets[-1], judge.unit(None, Request()).inputs):
                raise PuppiError(
                    f"Its upstream or its declaration has changed since {found.id} was quarantined. Run it again."
                )
            super()._work(judge, publisher, storages)

    report = run.execute(lambda *turn: ReleaseTurn(*turn).take())
    if report["status"] != "succeeded":
        raise PuppiError(f"{found.asset} was not delivered. {report['attempts'][-1]['error']}")
