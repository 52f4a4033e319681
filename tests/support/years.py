"""Gives an hourly source and its aligned model years of closed periods, without the hours that running them takes."""

import contextlib
import datetime as dt
import time

import attrs
import pyarrow as pa

from puppi.data.columns import COMMIT, arrow_schema
from puppi.data.tables import Dataset
from puppi.discovery import Plugins
from puppi.engine.hosting.deployments import active_deployment
from puppi.engine.hosting.host import Host
from puppi.engine.versions.candidates import Candidate
from puppi.engine.versions.publisher import Publisher
from puppi.project.partitions import period_label
from puppi.sdk.bindings import Bindings

PIPELINE = """
    from puppi import model, source

    HOURLY = {"by": "time", "grain": "hour"}
    source("s/hour", partitioning=HOURLY, run=lambda ctx: [{"n": 1}])
    model("m/hour", partitioning=HOURLY, sql='select n from {{ input("s/hour") }}')
    model("m/total", sql='select cast(sum(n) as bigint) as n from {{ input("m/hour") }}')
"""


def add_hours(project, count):
    """Add the `count` hours before the newest, to a project that has run `PIPELINE`, and return their labels.

    Every other commit number is left out, as when each hour was built once while it was open and once after.
    """
    bindings = Bindings.read(project.root / "bindings.local.json", project.root, project.variables)
    host = Host(home=project.root / ".puppi", folder=project.root, plugins=Plugins(), local=("dev", bindings))
    with contextlib.closing(host):
        workspace = host.workspace("dev")
        manifest = active_deployment(host, workspace).manifest
        for key in ("s/hour", "m/hour"):
            with workspace.lock(key) as lock, workspace.storages(manifest) as storages:
                labels = _add(workspace, lock, storages, workspace.planner(manifest, manifest.by_key[key]), count)
    return labels


def _add(workspace, lock, storages, planner, count):
    asset, newest = planner.asset, planner.state.newest
    now = dt.datetime.fromisoformat(f"{min(planner.latests)}:00Z")
    labels = [period_label(now - dt.timedelta(hours=back), "hour") for back in range(count, 0, -1)]
    with workspace.store.writing() as state:
        first = state.versions.take_commits(asset.key, 2 * count)
        if not asset.deps:
            state.versions.update_metadata(asset.key, first_period=f"hour={labels[0]}")
    (part,), numbers = newest.table.parts, range(first, first + 2 * count, 2)
    rows = pa.table({"n": [1] * count, COMMIT.name: list(numbers)}, schema=arrow_schema(part.columns))
    storages.get(asset.storage, asset.role).write(Dataset(part.dataset, (first, numbers[-1])), rows.to_reader())

    def candidate(label, number):
        table = attrs.evolve(newest.table, parts=(attrs.evolve(part, commits=((number, number),)),))
        content = attrs.evolve(newest.content, version=attrs.evolve(newest.version, table=table))
        consumed = {key: planner.states[key].ref(label) for key in asset.deps}
        return Candidate(label=label, content=content, consumed=consumed, run=newest.run, checked_at=time.time())

    Publisher(workspace, lock, storages, planner.state, asset.role).publish(
        "hour", list(map(candidate, labels, numbers))
    )
    return labels
