"""`run --failed` and `run --since`."""

import datetime as dt
from decimal import Decimal

import pytest

from puppi import PuppiError
from puppi.data.records import Scalar
from puppi.data.versions import Watermark
from puppi.runtime.ingest.since import reread_from
from support.servers import wait_for

GRAPH = """
    def unless(name):
        def run(ctx):
            assert name not in fed("broken")
            return [{"n": None if f"null {name}" in fed("broken") else 1}]
        return run

    source("s/good", run=unless("good"))
    source("s/down", run=unless("down"))
    source("s/null", run=unless("null"), checks=[check("not_null", columns=["n"])])
    model("m/after", sql='select * from {{ input("s/down") }}')
    model("m/fine", sql='select * from {{ input("s/good") }}')
"""


def test_only_what_did_not_succeed_runs_with_the_same_options(project):
    project.declare(GRAPH)
    assert "No run has ended" in project.fails("run", "--failed")
    project.feed(broken=[])
    project.run()
    project.feed(broken=["down", "null null"])
    project.run("--force", code=1)
    assert {step["asset"] for step in project.json("plan", "--failed", "--exclude", "m/*")} == {"s/down", "s/null"}
    project.feed(broken=["down"])
    assert project.run("--failed", code=1) == {"s/down": "failed", "s/null": "materialized", "m/after": "blocked"}
    project.feed(broken=[])
    assert project.run("--failed") == {"s/down": "materialized", "m/after": "materialized"}
    assert "nothing to take up" in project.puppi("run", "--failed").out
    assert "last run's options" in project.fails("run", "s/down", "--failed", "--full-refresh")


def test_a_forced_backfill_takes_up_only_its_failed_periods(project):
    project.declare("""
        @source("s/a", partitioning={"by": "time", "grain": "day"})
        def a(ctx):
            assert ctx.partition.start.day not in fed()
            return [{"n": 1}]
    """)
    project.load([2], "--from", "2026-01-01", "--to", "2026-01-03", "--force", code=1)
    assert project.load([], "--failed") == {("s/a", "2026-01-02"): "materialized"}


def test_a_refresh_restarts_no_history_that_it_did_not_name(project):
    project.declare("""
        source("s/a", run=lambda ctx: fed(), primary_key="id")
        snapshot("m/past", from_="s/a")
    """)
    for value in "ab":
        project.load([{"id": 1, "v": value}])
    project.load(1, "s/a+", "--full-refresh", code=1)
    project.load([{"id": 1, "v": "c"}], "--failed")
    assert len(project.rows("m/past")) == 3


def test_a_killed_run_is_taken_up_where_it_stopped(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"n": 1}])
        model("m/slow", deps=["s/a"], run=lambda ctx: Path("began").touch() or time.sleep(fed()) or [{"n": 1}])
        model("m/last", sql='select * from {{ input("m/slow") }}')
    """)
    project.feed(60)
    command = project.start("run")
    wait_for((project.root / "began").exists)
    command.kill()
    command.result()
    assert project.load(0, "--failed") == {"m/slow": "materialized", "m/last": "materialized"}


def at(day):
    return dt.datetime(2026, 1, day, tzinfo=dt.UTC)


def test_since_reads_again_and_keeps_the_rest(stored):
    stored.declare("""
        def read(ctx):
            return [row for row in fed() if ctx.cursor_from is None or row["at"] >= ctx.cursor_from]
        source("s/keyed", mode="append", cursor="at", primary_key="id", run=read)
        source("s/log", mode="append", cursor="at", run=read)
        source("s/deaf", mode="append", cursor="at", run=lambda ctx: fed())
        model("m/delta", mode="incremental", cursor="s/keyed", primary_key="id",
              sql='select * from {{ delta("s/keyed") }}')
    """)

    def rows(*triples):
        return [{"id": number, "at": at(day), "v": value} for number, day, value in triples]

    def values(key):
        return sorted((row["id"], row["v"]) for row in stored.rows(key))

    stored.feed(rows((1, 1, "a"), (2, 5, "a"), (3, 6, "a"), (4, 9, "a")))
    assert "no watermark" in stored.fails("run", "s/keyed", "--since", "2026-01-04")
    stored.run()
    stored.feed(rows((1, 1, "too early"), (2, 5, "fixed"), (3, 6, "a"), (5, 7, "late")))
    stored.run("s/keyed+", "s/log", "--since", "2026-01-04")
    assert values("s/keyed") == values("m/delta") == [(1, "a"), (2, "fixed"), (3, "a"), (4, "a"), (5, "late")]
    assert values("s/log") == [(1, "a"), (2, "a"), (2, "fixed"), (3, "a"), (4, "a"), (5, "late")]
    assert stored.assets()["s/keyed"]["latest"]["watermark"] == at(9).isoformat()
    assert stored.run("s/log", "--since", "2026-01-04") == {"s/log": "unchanged"}

    assert "made no difference" in stored.puppi("run", "s/deaf", "--since", "2026-01-04").err
    assert "would be missed" in stored.fails("run", "s/log", "--since", "2026-02-01")
    assert "none is selected" in stored.fails("run", "m/delta", "--since", "1")
    assert "Name the source" in stored.fails("run", "--since", "1")


@pytest.mark.parametrize(
    ("top", "order", "since", "expected"),
    [
        (100, "integer", "7", 7),
        (2**70, "integer", "-1", -1),
        (2.5, "float", "0.1", 0.1),
        (Decimal("2.50"), "decimal", "1.25", Decimal("1.25")),
        ("0100", "decimal", "7", "0007"),
        ("m.csv", "string", "b", "b"),
        (dt.date(2026, 1, 9), "date", "2026-01-04", dt.date(2026, 1, 4)),
        (dt.datetime(2026, 1, 9), "timestamp", "2026-01-04", dt.datetime(2026, 1, 4)),
        (at(9), "timestamptz", "2026-01-04T02:00+02:00", at(4)),
        ("2026-01-09T10:00:00.250Z", "timestamptz", "2026-01-04", "2026-01-04T00:00:00.000Z"),
        ("2026-01-09", "date", "2026-01-04", "2026-01-04"),
        (100, "integer", "7.5", None),
        (100, "integer", "2026-01-04", None),
        (2.5, "float", "nan", None),
        (at(9), "timestamptz", "last week", None),
        (dt.datetime(2026, 1, 9), "timestamp", "2026-01-04T00:00Z", None),
    ],
)
def test_since_takes_the_type_and_the_spelling_of_the_cursor(top, order, since, expected):
    watermark = Watermark(Scalar.of(top), order)
    if expected is None:
        with pytest.raises(PuppiError, match="Write it like"):
            reread_from(since, watermark, top)
    else:
        assert (found := reread_from(since, watermark, top)) == expected and type(found) is type(expected)


def test_since_never_reads_less_than_the_lookback():
    assert reread_from("95", Watermark(Scalar.of(100), "integer"), 90) == 90
