"""One suite for the command line, through the local engine and through a remote one."""

import os
import signal

import pytest

from support.projects import mentions
from support.servers import wait_for

PIPELINE = """
    def fed(name="rows"):
        return pickle.loads(Path(FEEDS, name).read_bytes())

    @source("s/a", primary_key="id", checks=[check("not_null", columns=["v"])], schedule={"cron": "0 0 29 2 *"})
    def a(ctx):
        ctx.log("reading")
        while fed() == "wait":
            time.sleep(0.05)
        return fed()

    model("m/b", sql='select count(*) as n from {{ input("s/a") }}')
    model("m/by", partitioning={"by": "key", "column": "id"}, sql='select * from {{ input("s/a") }}')
    destination("bi/b", from_="m/b", connection="warehouse", write="replace", path="b.csv")
"""
ONE, TWO = [{"id": 1, "v": b"\x01"}], [{"id": 1, "v": b"\x01"}, {"id": 2, "v": b"\n"}]


@pytest.fixture(params=["local", pytest.param("server on sqlite", marks=pytest.mark.long), "server on postgres"])
def reached(project, serve, request):
    """The project, once for each way to reach an engine."""
    project.declare(f"FEEDS = {str(project.root / 'feeds')!r}", PIPELINE)
    if request.param != "local":
        serve(*["--state", request.getfixturevalue("db").url] if "postgres" in request.param else ()).host(project)
    return project


def test_running_and_reading(reached):
    assert reached.stale()["m/b"] == ["never_materialized"]
    assert [step["action"] for step in reached.json("plan", "+m/b")] == ["run", "run"]
    reached.feed(ONE)
    tried = reached.puppi("try", "s/a")
    assert "Nothing was stored" in tried.out and "reading" in tried.err
    result = reached.puppi("run")
    assert mentions(result.err, "s/a: reading", "m/b: materialized, 1 row") and "4 materialized" in result.out
    assert reached.load(TWO)["m/by", "1"] == "unchanged"

    assert reached.rows("s/a") == [{"id": 1, "v": "AQ=="}, {"id": 2, "v": "Cg=="}]
    assert reached.rows("m/by", "--partition", "2", "--limit", "5") == [{"id": 2, "v": "Cg=="}]
    assert reached.json("query", "select n, 1.50 as d, [n] as j from m.b") == [{"n": 2, "d": "1.50", "j": [2]}]
    assert reached.json("query", "select * from m.b where false") == []
    assert reached.json("diff", "s/a")["samples"]["added"] == [{"id": 2, "v": "Cg=="}]
    assert [node["key"] for node in reached.json("lineage", "m/b")] == ["s/a", "m/b", "bi/b"]
    assert reached.json("assets", "s/a")[0]["next_fire_at"][4:16] == "-02-29T00:00"
    # On a server the trial took a number too, though it is not listed.
    second, first = (run["id"] for run in reached.json("runs"))
    assert (reached.json("status")["id"], int(second)) == (second, int(first) + 1)
    assert [line["message"] for line in reached.json("logs", first)] == ["reading"]
    assert [report["ok"] for report in reached.json("doctor")] == [True]
    assert [found["active"] for found in reached.json("deployments")] == [True]

    rollback = "rollback", "s/a", "--if-latest", reached.json("rollback", "s/a", "--dry-run")["if_latest"]
    assert {step["action"] for step in reached.json(*rollback)["steps"]} == {"repointed", "rebuilt"}
    assert "has moved" in reached.fails(*rollback)
    assert reached.load([{"id": 3, "v": None}], code=1)["m/b"] == "blocked"
    held, *_, latest = (found["id"] for found in reached.json("history", "s/a"))
    assert "has moved" in reached.fails("release", "s/a", held, "--if-latest", "none")
    assert reached.json("release", "s/a", held, "--if-latest", latest)["latest"]
    assert (reached.json("gc")["versions"], reached.json("env", "pause")["paused"]) == (0, True)

    for command, words in {
        "show s/b": "Did you mean 's/a'",
        "history ..": "no asset '..'",
        "run nope": "No asset matches",
        "status 99": "no run '99'",
        "cancel 1": "has ended already",
        "query nonsense(": "The SQL failed",
        "activate ffff": "not the id",
    }.items():
        assert words in reached.fails(*command.split())


@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_stopping_a_run(reached, how):
    reached.feed("wait")
    command = reached.start("run")
    wait_for(lambda: "s/a: reading" in command.said())
    reached.json("cancel", "1") if how == "cancel" else os.kill(command.pid, signal.SIGINT)
    result = command.result()
    assert (result.code, "Run 1 cancelled" in result.out) == (1, True)
