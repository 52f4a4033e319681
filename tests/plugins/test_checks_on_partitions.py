import datetime as dt

import pytest

DAILY = 'DAY = {"by": "time", "grain": "day"}'


def day(ago):
    return str(dt.datetime.now(dt.UTC).date() - dt.timedelta(days=ago))


def test_freshness_judges_the_open_period_by_all_the_rows(stored):
    stored.declare(
        DAILY,
        """
        source("s/day", partitioning=DAY, run=lambda ctx: [{"at": at} for at in fed().get(ctx.partition.key, [])])
        model("m/day", partitioning=DAY, checks=[check("freshness", column="at", max_age="3d")],
              sql='select * from {{ input("s/day") }}')
        """,
    )
    now = dt.datetime.now(dt.UTC)
    old, today = now - dt.timedelta(days=20), ("m/day", day(0))
    assert stored.load({day(20): [old]}, "--from", day(21), "--to", day(20))["m/day", day(20)] == "materialized"
    failed = stored.attempts(code=1)[today]
    assert (failed["status"], old.isoformat() in failed["error"]) == ("quarantined", True)
    stored.load({day(1): [now - dt.timedelta(days=1)]}, "--partition", day(1))
    attempts = stored.attempts()
    assert (attempts[today]["status"], attempts[today]["row_count"]) == ("materialized", 0)
    assert [key for key, attempt in attempts.items() if attempt["checks"]] == [today]


def test_the_version_that_is_replaced_does_not_make_its_period_fresh(project):
    project.declare(
        DAILY,
        'source("s/a", partitioning=DAY, run=lambda ctx: [{"at": fed()}], '
        'checks=[check("freshness", column="at", max_age="1d")])',
    )
    project.load(dt.datetime.now(dt.UTC))
    assert project.load(dt.datetime(2020, 1, 1, tzinfo=dt.UTC), code=1)["s/a", day(0)] == "quarantined"


def test_a_key_that_has_gone_does_not_fail_freshness_for_ever(project):
    project.declare("""
        source("s/a", partitioning={"by": "key", "column": "k"}, run=lambda ctx: fed(),
               checks=[check("freshness", column="at", max_age="1d")])
    """)
    rows = [{"k": key, "at": dt.datetime.now(dt.UTC)} for key in "ab"]
    project.load(rows)
    project.feed(rows[:1])
    gone = project.attempts(code=1)["s/a", "b"]
    assert "If it is gone for good, release" in gone["error"]
    project.json("release", "s/a", gone["materialization"])
    assert set(project.run().values()) == {"unchanged"}


@pytest.mark.parametrize(("ours", "theirs"), [("files", "postgres"), ("postgres", None)])
def test_references_searches_every_partition(project, connect, ours, theirs):
    connect("warehouse", ours)
    connect("other", theirs or "files")
    project.declare(
        DAILY,
        f"""
        source("s/signups", partitioning=DAY, storage={"other" if theirs else "warehouse"!r},
               run=lambda ctx: [{{"id": 1}}] if ctx.partition.start.day == 1 else [])

        @model("m/orders", partitioning=DAY, checks=[
            check("references", columns=["buyer"], to="s/signups", to_columns=["id"]),
            check(lambda ctx: all(row["day"] == ctx.partition.key for row in ctx.rows), name="own"),
        ])
        def orders(ctx):
            seen = len(ctx.query(f"select * from {{ctx.input('s/signups')}}").rows)
            return [{{"day": ctx.partition.key, "buyer": 1 + ctx.partition.start.day // 3, "seen": seen}}]
        """,
    )
    attempts = project.attempts("--from", "2025-03-01", "--to", "2025-03-03", code=1)
    assert "(buyer) is not in s/signups" in attempts["m/orders", "2025-03-03"]["error"]
    assert project.tuples("m/orders") == [("2025-03-01", 1, 1), ("2025-03-02", 1, 0)]


def test_references_to_the_asset_itself_searches_its_other_partitions(stored):
    stored.declare(
        DAILY,
        """
        def parent(key):
            return [check("references", columns=["parent"], to=key, to_columns=["id"])]

        source("s/day", partitioning=DAY, run=lambda ctx: fed(), checks=parent("s/day"))
        source("s/key", partitioning={"by": "key", "column": "id"}, run=lambda ctx: fed(), checks=parent("s/key"))
        """,
    )
    root, child = {"id": 1, "parent": None}, {"id": 2, "parent": 1}
    assert set(stored.load([root, child], "s/key").values()) == {"materialized"}
    assert stored.load([child], "s/key", "--force", code=1)["s/key", "2"] == "quarantined"
    stored.load([root], "s/day", "--partition", "2025-03-01")
    stored.load([child], "s/day", "--partition", "2025-03-02")
    assert stored.tuples("s/day") == [(1, None), (2, 1)]
