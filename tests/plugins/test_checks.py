import datetime as dt

from puppi import CheckResult, check, source
from puppi.testing import run_asset

EVERY_KIND = """
    source("s/parent", run=lambda ctx: [{"key": 1}, {"key": 2}])
    source("s/a", run=lambda ctx: fed(), checks=[
        check("not_null", columns=["v"], severity="warn"),
        check("unique", columns=["id"], severity="warn"),
        check("accepted_values", column="v", values=["a", "it's"], severity="warn"),
        check("references", columns=["id"], to="s/parent", to_columns=["key"], severity="warn"),
        check("volume", min_rows=2, severity="warn", name="least"),
        check("volume", max_drop=0.5, severity="warn", name="drop"),
        check("freshness", column="at", max_age="1h", severity="warn"),
        check(lambda ctx: all(row["id"] < 3 for row in ctx.rows), severity="warn", name="small"),
    ])
"""


def test_every_kind(stored):
    now = dt.datetime.now(dt.UTC)

    def failing(*rows, at=now):
        stored.feed([{"id": id, "v": v, "at": at} for id, v in rows])
        attempt = stored.attempts()["s/a"]
        assert attempt["status"] == "materialized"
        return {check["name"] for check in attempt["checks"] if not check["passed"]}

    stored.declare(EVERY_KIND)
    assert failing((1, "a"), (2, "it's")) == set()
    assert failing((1, None), (1, "b"), (3, "a")) == {"not_null", "unique", "accepted_values", "references", "small"}
    assert failing((1, "a"), at=now - dt.timedelta(hours=2)) == {"least", "drop", "freshness"}


ROWS = [{"id": 1, "note": "a"}, {"id": 2, "note": None}]


def test_a_custom_check_sees_the_output():
    def sees(ctx):
        total = ctx.query(f"select sum(id) as n from {ctx.output}").rows[0]["n"]
        return CheckResult(False, f"{total} {list(ctx.rows) == ROWS}")

    result = run_asset(source("s/a", run=lambda ctx: ROWS, checks=[check(sees, severity="warn")]))
    assert (result.passed, result.checks[0].name, result.checks[0].detail) == (True, "sees", "3 True")
