import datetime as dt
from collections import Counter

DAILY = """
    DAY = {"by": "time", "grain": "day"}
    source("s/knob", run=lambda ctx: [{"k": fed("knob")}])

    @source("s/day", partitioning=DAY, checks=[check("not_null", columns=["n"])])
    def day(ctx):
        assert ctx.partition.end - ctx.partition.start == dt.timedelta(days=1)
        return [{"at": ctx.partition.start, "n": n} for n in fed().get(ctx.partition.key, [1])]

    model("m/day", partitioning=DAY, sql='select sum(n) * max(k) as n from {{ input("s/day") }}, {{ input("s/knob") }}')
    model("m/all", sql='select count(*) as days, sum(n) as n from {{ input("m/day") }}')
"""
SPAN = ("--from", "2026-01-01", "--to", "2026-01-03")


def built(statuses):
    return {key for key, status in statuses.items() if status == "materialized"}


def test_a_backfill_resumes_and_then_does_no_work(stored):
    stored.declare(DAILY)
    stored.feed(knob=1)
    statuses = stored.load({"2026-01-02": [None]}, *SPAN, code=1)
    assert [statuses[key] for key in (("s/day", "2026-01-02"), ("m/day", "2026-01-02"), "m/all")] == [
        "quarantined",
        "blocked",
        "blocked",
    ]
    assert built(stored.load({"2026-01-02": [2, 3]}, *SPAN)) == {
        ("s/day", "2026-01-02"),
        ("m/day", "2026-01-02"),
        "m/all",
    }
    assert stored.tuples("m/all") == [(3, 7)]
    assert Counter(stored.run(*SPAN).values()) == {"skipped": 7, "unchanged": 1}
    assert stored.rows("m/day", "--partition", "2026-01-02") == [{"n": 5}]
    assert "3 partitions, 2026-01-01 to 2026-01-03" in stored.puppi("assets").out

    stored.feed(knob=10)
    today = {label for key, label in (key for key in stored.run() if isinstance(key, tuple)) if key == "s/day"}
    assert today <= {(dt.datetime.now(dt.UTC) - dt.timedelta(minutes=ago)).date().isoformat() for ago in (0, 5)}
    assert stored.tuples("m/all") == [(4, 17)]


def test_one_period_rolls_back_with_its_downstream(stored):
    stored.declare(DAILY)
    stored.feed(knob=1)
    stored.load({}, *SPAN)
    stored.load({"2026-01-02": [50], "2026-01-03": []}, "--partition", "2026-01-02")
    assert stored.tuples("m/all") == [(3, 52)]
    report = stored.json("rollback", "s/day", "--partition", "2026-01-02")
    assert {step["action"] for step in report["steps"]} == {"repointed"}
    assert stored.json("query", "select days, a.n, (select sum(n) from s.day) as s from m.all a") == [
        {"days": 3, "n": 3, "s": 3}
    ]
    stored.run("--partition", "2026-01-03")
    stored.json("gc")
    assert stored.tuples("m/all") == [(3, 2)]


def test_hours_and_bad_periods(project):
    project.declare(
        'source("s/h", partitioning={"by": "time", "grain": "hour"}, run=lambda ctx: [{"h": ctx.partition.start.hour}])'
    )
    project.run("--from", "2026-01-31T22", "--to", "2026-02-01T00")
    assert project.tuples("s/h") == [(0,), (22,), (23,)]
    assert "Write it like 2026-01-31T09" in project.fails("run", "--partition", "noon")
    assert "has not begun" in project.fails("run", "--partition", "2999-01-01T00")
    assert "limit is 100,000" in project.fails("run", "--from", "2010-01-01T00", "--to", "2026-01-01T00")
