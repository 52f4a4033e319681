"""Skips several current models at once. In a large graph that is most turns, and each alone costs a transaction."""

from __future__ import annotations

import contextlib
import datetime as dt
import time
from collections.abc import Sequence

from puppi.contracts.manifest import AssetSpec
from puppi.engine.assigning import vanished
from puppi.engine.building import Running
from puppi.engine.publishing import Publisher
from puppi.engine.recording import Ending
from puppi.engine.staleness import Judge
from puppi.engine.workspace import Storages
from puppi.state.records import Materialization

# Each holds a lock meanwhile.
SKIPS_AT_ONCE = 32


def is_plain(asset: AssetSpec) -> bool:
    """Whether skipping it takes no worker, and gives one ending."""
    return asset.role == "model" and not asset.partitioned and not any(check.always for check in asset.checks)


def skip_current(running: Running, keys: Sequence[str]) -> list[Ending]:
    """`keys` are plain, and ready for their turns. One that is stale, busy or at fault is left for its turn."""
    workspace, manifest = running.workspace, running.deployment.manifest
    with contextlib.ExitStack() as stack:
        assets = [manifest.by_key[key] for key in keys if stack.enter_context(workspace.holding_if_free(key))]
        states = workspace.store.states({key for asset in assets for key in (asset.key, *asset.deps)})
        storages = stack.enter_context(Storages(workspace, manifest))
        current: list[Materialization] = []
        with contextlib.suppress(Exception):
            for judge in (Judge(manifest, asset, states) for asset in assets if not running.cancel.is_set()):
                (unit,) = judge.units(running.request, dt.datetime.now(dt.UTC))
                if not (unit.due or unit.lacking or vanished(workspace, storages, judge)):
                    Publisher(workspace, storages, states[judge.asset.key], judge.asset.role).repair_name()
                    current.append(judge.latests[None].materialization)
        return record_skips(running, current)


def record_skips(running: Running, latests: Sequence[Materialization]) -> list[Ending]:
    endings = [
        Ending(
            asset=m.asset, partition=m.partition, status="skipped", row_count=m.version.row_count, materialization=m.id
        )
        for m in latests
    ]
    if endings:
        with running.workspace.store.writing() as state:
            state.versions.verify(latests, time.time())
            reports = running.recorder.write(state, endings)
        running.recorder.tell(reports)
    return endings
