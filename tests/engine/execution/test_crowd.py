"""Models divide the machine's memory among those that can run at once, and loads stay small."""

import pytest

from puppi.engine.execution.crowd import Crowd
from puppi_adapter_filesystem.instances import allowance
from support.records import BY_KEY, manifest, model, source

GRAPH = manifest(
    source(),
    source("s/z"),
    model("m/top"),
    model("m/left", ["m/top"]),
    model("m/right", ["m/top"]),
    model("m/after", ["m/right"]),
    model("m/days", ["m/left", "m/after"], partitioning=BY_KEY),
)


@pytest.mark.parametrize(
    ("key", "ended", "jobs", "count"),
    [
        ("m/top", [], 8, 1),
        ("m/right", ["m/top"], 8, 2),
        ("m/left", ["m/top"], 8, 3),
        ("m/left", ["m/top"], 2, 2),
        ("m/left", ["m/top", "m/right", "m/after"], 8, 1),
        ("m/days", ["m/top", "m/left", "m/right", "m/after"], 8, 1),
    ],
)
def test_the_models_that_may_overlap(key, ended, jobs, count):
    crowd = Crowd(GRAPH, GRAPH.by_key, ended, jobs)
    assert crowd.around(key) == count
    crowd.runs = 3
    assert crowd.around(key) == 3 * count


def test_each_partition_counts():
    crowd = Crowd(GRAPH, ["m/days"], (), 8)
    crowd.planned["m/days"] = 3
    assert crowd.around("m/days") == 3
    beside = manifest(source(), model("m/one"), model("m/days", partitioning=BY_KEY))
    assert Crowd(beside, beside.by_key, (), 8).around("m/one") == 8


@pytest.mark.parametrize(
    ("cores", "megabytes", "crowd", "found"),
    [
        (64, 256_000, None, (2, 200)),
        (64, 256_000, 1, (64, 128_000)),
        (64, 16_000, 8, (10, 1000)),
        (1, 500, 2, (1, 200)),
    ],
)
def test_threads_and_memory(cores, megabytes, crowd, found):
    assert allowance(cores, megabytes, crowd) == found


def test_what_duckdb_is_given(project):
    project.declare("""
        LIMIT = "select parse_formatted_bytes(current_setting('memory_limit')) / 1e6 as mb"
        source("s/load", run=lambda ctx: ctx.query(LIMIT))
        model("m/lone", sql=LIMIT, deps=["s/load"])
        for name in "ab":
            model(f"m/{name}", sql=LIMIT, deps=["m/lone"])
    """)
    project.run("--jobs", "2")
    load, lone, *pair = (project.rows(key)[0]["mb"] for key in ("s/load", "m/lone", "m/a", "m/b"))
    assert load == pytest.approx(200, rel=0.01)
    assert min(pair) == pytest.approx(lone / 2, rel=0.05)
    assert lone > 2 * load
    project.variables["PUPPI_SQL_MEMORY"] = "300MB"
    project.run("m/lone", "--force")
    assert project.rows("m/lone")[0]["mb"] == pytest.approx(300, rel=0.01)
