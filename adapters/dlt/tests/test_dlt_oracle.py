"""The same resources and loads go through Puppi, and through a real dlt pipeline into DuckDB."""

import json
import os
import subprocess
import sys

import pytest

import puppi
from support.projects import Pipeline, in_order

CASES = """
import datetime as dt, json
from pathlib import Path
import dlt, pyarrow as pa, pydantic

def records(feed):
    return json.loads(Path("feeds.json").read_text())[feed]

def plain(name, feed="changes", **hints):
    def read():
        yield records(feed)
    return dlt.resource(read, name=name, **hints)

def since(name, feed="log", cursor={}, **hints):
    def read(at=dlt.sources.incremental("at", **{"initial_value": 0, **cursor})):
        yield from records(feed)
    return dlt.resource(read, name=name, **hints)

def strategy(name):
    return {"disposition": "merge", "strategy": name}

class Change(pydantic.BaseModel):
    id: int
    day: str

MERGE = {"write_disposition": "merge", "primary_key": "id"}
GONE = {"gone": {"hard_delete": True}}
NEWEST = {"at": {"dedup_sort": "desc"}}

@dlt.source
def cases():
    yield plain("replace", write_disposition="replace", primary_key="id")
    yield plain("append")
    yield plain("append_with_key", primary_key="id")
    yield plain("merge", **MERGE)
    yield plain("merge_without_key", write_disposition="merge")
    yield plain("composite", write_disposition="merge", primary_key=["id", "day"])
    for name in ("upsert", "insert-only", "cdc"):
        yield plain(name.replace("-", "_"), write_disposition=strategy(name), primary_key="id")
    yield plain("cdc_by_day", write_disposition=strategy("cdc"), primary_key="id", merge_key="day")
    yield plain("merge_key", write_disposition="merge", merge_key="day")
    yield plain("both_keys", **MERGE, merge_key="day")
    yield plain("newest", "repeats", **MERGE, columns=NEWEST)
    yield plain("oldest", "repeats", **MERGE, columns={"at": {"dedup_sort": "asc"}})
    yield plain("by_instant", "repeats", **MERGE, columns={"seen": {"dedup_sort": "desc"}}).add_map(
        lambda row: {**row, "seen": f"2026-01-01T{12 - row['at']:02}:00:00-{2 * row['at']:02}:00"}
    )
    yield plain("flag", "repeats", **MERGE, columns=NEWEST | GONE)
    yield plain("mark", "repeats", **MERGE, columns={**NEWEST, "why": {"hard_delete": True}})
    yield plain("flag_without_key", "repeats", write_disposition="merge", columns=GONE)
    yield plain("flag_by_group", "repeats", write_disposition="merge", merge_key="id", columns=GONE)
    yield plain("flag_in_append", "repeats", columns=GONE)
    yield plain("validated", **MERGE, columns=Change)
    yield plain("other_case", write_disposition="merge", primary_key="item_id").add_map(
        lambda row: {"ItemId": row["id"], "v": row["v"]}
    )
    yield plain("nested_key", write_disposition="merge", primary_key="item__id").add_map(
        lambda row: {"item": {"id": row["id"]}, "v": row["v"]}
    )
    yield plain("typed", columns={"id": {"data_type": "text"}, "at": {"data_type": "double"}})
    yield since("since")
    yield since("since_with_key", primary_key="id")
    yield since("since_merged", **MERGE, columns=NEWEST)
    yield since("since_replaced", write_disposition="replace")
    yield since("lag", cursor={"lag": 1})
    yield since("open_start", cursor={"range_start": "open"})
    yield since("end_value", cursor={"end_value": 2})
    yield since("limited").add_limit(1)
    yield since("parallel", parallelized=True)

    def children(row):
        yield [{"id": row["id"], "n": n} for n in range(2)]
    for name in ("append", "replace"):
        parent = since(f"parent_{name}", selected=False)
        yield parent | dlt.transformer(children, name=f"child_{name}", write_disposition=name)

    @dlt.resource(**MERGE)
    def arrow(at=dlt.sources.incremental("at", initial_value=0)):
        yield pa.Table.from_pylist(records("log"))

    @dlt.resource(**MERGE, columns=NEWEST)
    def frame():
        yield pa.Table.from_pylist(records("log")).to_pandas()

    @dlt.resource(**MERGE)
    async def awaited():
        for row in records("changes"):
            yield row

    @dlt.resource
    def counter():
        state = dlt.current.resource_state()
        state["day"] = state.get("day", dt.date(2026, 1, 1)) + dt.timedelta(days=1)
        yield {"n": state["day"].day}

    @dlt.resource
    def scalars():
        yield [1, 2]

    yield from (arrow, frame, awaited, counter, scalars)
"""
ORACLE = """
import json, sys
from pathlib import Path
import dlt
from cases import cases

pipeline, found = dlt.pipeline("oracle", "pipelines", destination=dlt.destinations.duckdb("oracle.db")), []
for feeds in json.loads(sys.argv[1]):
    Path("feeds.json").write_text(json.dumps(feeds))
    pipeline.run(cases())
    with pipeline.sql_client() as client:
        found.append({
            name: client.native_connection.sql(f'from oracle_dataset."{name}"').to_arrow_table().to_pylist()
            for name in cases().selected_resources
        })
Path("found.json").write_text(json.dumps(found, default=str))
"""


def rows(names, *values):
    return [dict(zip(names.split(), each, strict=True)) for each in values]


LOG = rows("id at", (1, 1), (2, 2), (3, 2), (4, 3), (1, 4))
LOADS = [
    {
        "changes": rows("id day at v", (1, "mon", 1, "a"), (2, "mon", 1, "b"), (3, "tue", 2, "c")),
        "repeats": rows(
            "id at gone why", (1, 2, False, None), (1, 1, True, "x"), (2, 1, None, None), (3, 1, False, None)
        ),
        "log": LOG[:2],
    },
    {
        "changes": rows("id day at v", (1, "mon", 3, "A"), (4, "wed", 3, "d")),
        "repeats": rows(
            "id at gone why", (2, 3, True, "x"), (2, 2, False, None), (3, 2, True, "x"), (3, 3, False, None)
        ),
        "log": LOG[:4],
    },
    {"changes": [], "repeats": rows("id at gone why", (2, 0, False, None), (9, 1, True, "x")), "log": LOG},
]


def comparable(found):
    """Leave out what dlt adds, and what it flattens or parses with no hint."""
    return in_order(
        {name: value for name, value in row.items() if value is not None and not name.startswith(("_dlt", "seen"))}
        for row in ({name: value for name, value in row.items() if name != "item"} for row in found)
    )


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    folder = Pipeline(tmp_path_factory.mktemp("oracle"))
    folder.write("cases.py", CASES)
    variables = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder.root)}
    command = [sys.executable, folder.write("oracle.py", ORACLE), json.dumps(LOADS)]
    subprocess.run(command, cwd=folder.root, env=os.environ | variables, check=True)
    return json.loads((folder.root / "found.json").read_text())


@pytest.mark.xdist_group("dlt_oracle")
@pytest.mark.parametrize(
    ("storage", "declaration"),
    [
        ("files", 'source("c", cases())'),
        pytest.param("postgres", 'source("c", cases())', marks=pytest.mark.long),
        pytest.param("files", 'source("c", cases, deferred=True, resources=NAMES)', marks=pytest.mark.long),
        pytest.param("postgres", 'source("c", cases, deferred=True, resources=NAMES)', marks=pytest.mark.long),
    ],
    ids=["files", "postgres", "files-deferred", "postgres-deferred"],
)
def test_each_load_leaves_the_rows_that_dlt_does(project, connect, oracle, storage, declaration):
    connect("warehouse", storage)
    project.write("src/cases.py", CASES)
    imports = "from cases import cases\nfrom puppi_adapter_dlt import source"
    project.write("src/pipeline.py", f"{imports}\nNAMES = {list(oracle[0])!r}\n{declaration}")
    for feeds, expected in zip(LOADS, oracle, strict=True):
        project.write("feeds.json", json.dumps(feeds))
        project.run()
        with puppi.connect(project.root) as client:
            found = {name: comparable(client.read(f"c/{name}").rows) for name in expected}
        assert found == {name: comparable(each) for name, each in expected.items()}
