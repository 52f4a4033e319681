"""Tags, `--exclude`, and the sources that a preview spares."""

from puppi.data.records import load
from puppi.engine.planning.requests import Request
from support.projects import mentions

GRAPH = """
    source("s/a", run=lambda ctx: [{"id": 1}], primary_key="id", tags="daily")
    raw("s/raw", run=lambda ctx: [{"id": 1}], tags=["daily", "slow"])
    model("m/b", sql='select * from {{ input("s/a") }}', tags=["slow"])
    model("m/c", sql='select * from {{ input("m/b") }}')
    snapshot("m/past", from_="s/a", tags=["daily"])
    destination("out/c", from_="m/c", connection="warehouse", write="replace", path="c.csv", tags=["daily"])
"""


def planned(project, *arguments):
    return sorted(step["asset"] for step in project.json("plan", *arguments))


def test_exclude_takes_the_patterns_of_a_selection(project):
    project.declare(GRAPH)
    assert planned(project, "tag:daily") == ["m/past", "out/c", "s/a", "s/raw"]
    assert planned(project, "--exclude", "tag:daily") == ["m/b", "m/c"]
    assert planned(project, "s/a+", "--exclude", "m/c+", "--exclude", "*/past") == ["m/b", "s/a"]
    assert project.run("--exclude", "tag:slow+").keys() == {"s/a", "m/past"}
    assert project.run("m/b", "--exclude", "m/b") == {}
    assert mentions(project.fails("run", "--exclude", "tag:dayly"), "No asset matches", "Did you mean 'tag:daily'")


def test_tags_are_no_part_of_a_code_version(project):
    project.declare(GRAPH)
    before = {key: asset["code_version"] for key, asset in project.assets().items()}
    project.edit('"daily"', '"hourly"')
    assert {key: asset["code_version"] for key, asset in project.assets().items()} == before


def test_the_request_of_an_older_run_loads():
    stored = {"kind": "run", "select": ["a"], "force": True, "full_refresh": False, "jobs": None, "partitions": []}
    assert load(stored | {"span": None}, Request) == Request(select=("a",), force=True)
