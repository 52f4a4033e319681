"""Builds manifests and asset states by hand, for tests of the rules that are pure functions of them."""

import datetime as dt

from puppi.data.columns import Column
from puppi.data.tables import History, Part, Table
from puppi.data.versions import Ref, Version
from puppi.engine.planning.staleness import Planner
from puppi.project.enums import Mode, Role
from puppi.project.manifest import AssetSpec, Manifest, Partitioning
from puppi.state.records import AssetMetadata, AssetState, Content, Latest, Materialization, scheme_of, slot

NOW = dt.datetime(2026, 1, 10, 12, tzinfo=dt.UTC)
DAILY, BY_KEY = Partitioning("time", "day"), Partitioning("key", column="k")
COLUMNS = (Column("n", "integer"),)


def source(key="s/a", **fields):
    usual = {"role": Role.SOURCE, "mode": Mode.FULL_REFRESH, "code_version": "now", "storage": "main"}
    return AssetSpec(key=key, **usual | fields)


def model(key="m/b", deps=("s/a",), **fields):
    return source(key, **{"role": Role.MODEL, "mode": Mode.TABLE, "deps": tuple(deps)} | fields)


def destination(write, key="d/c", upstream="s/a", **fields):
    return model(key, [upstream], role=Role.DESTINATION, mode=None, write=write, upstream=upstream, **fields)


def manifest(*assets):
    return Manifest(entry="pipeline.py", assets=assets, connections={})


def content(asset, number=0, code_version="now", commits=None):
    table = Table(
        COLUMNS, (Part(f"data_{number}", COLUMNS, ((number, number),)),), history=commits and History("stream", commits)
    )
    return Content(
        version=Version(table=table, storage=asset.storage, row_count=1, content_hash=f"hash {number}"),
        code_version=code_version,
        role=asset.role,
        mode=asset.mode,
        cursor=asset.cursor,
        primary_key=asset.primary_key,
    )


def version(asset, number, *read, label=None, code_version="now", commits=None, **fields):
    """Make a materialization of the upstream versions `read`. Its id is also its place in commit order."""
    usual = {"parent": None, "sequence": number, "run": 1, "rolled_back": False}
    usual |= {"created_at": NOW.timestamp(), "verified_at": NOW.timestamp()}
    return Materialization(
        id=number,
        asset=asset.key,
        partition=slot(scheme_of(asset), label),
        content=content(asset, number, code_version, commits),
        input_sets=(inputs(*read),),
        **usual | fields,
    )


def inputs(*versions):
    return {each.asset: Ref(str(each.id), each.sequence, each.table.history) for each in versions}


def planner(assets, *latests, **metadata):
    """Plan the last of `assets`. `metadata` is by the part of a key after the slash."""
    states = {
        asset.key: AssetState(
            asset.key,
            {
                each.label: Latest(each, each.input_sets[-1], each.created_at)
                for each in latests
                if each.asset == asset.key
            },
            metadata.get(asset.key.partition("/")[2], AssetMetadata()),
        )
        for asset in assets
    }
    return Planner(manifest(*assets), assets[-1], states)
