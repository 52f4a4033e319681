import datetime as dt

from support.projects import mentions


def test_a_check_that_raises_fails_the_attempt(project):
    project.declare('source("s/a", run=lambda ctx: [{"n": 1}], checks=[check(lambda ctx: 1 / 0, name="mine")])')
    attempt = project.attempts(code=1)["s/a"]
    assert attempt["status"] == "failed"
    assert mentions(attempt["error"], "'mine' raised", "ZeroDivisionError", "src/pipeline.py")
    assert project.json("history", "s/a") == []


def test_freshness_also_judges_skipped_and_unchanged_attempts(project):
    project.declare("""
        fresh = [check("freshness", column="at", max_age="1h")]
        source("s/a", run=lambda ctx: [{"at": fed()}], checks=fresh)
        model("m/b", run=lambda ctx: [{"at": fed()}], checks=fresh)
    """)
    project.feed(dt.datetime.now(dt.UTC) - dt.timedelta(hours=2))
    for key, attempt in project.attempts(code=1).items():
        project.json("release", key, attempt["materialization"])
    assert project.run(code=1) == {"s/a": "failed", "m/b": "failed"}
    assert len(project.json("history", "m/b")) == 1


def test_a_primary_key_is_never_null_or_repeated(project):
    project.declare('source("s/a", primary_key="id", run=lambda ctx: [{"id": id} for id in fed()])')
    for ids, words in (([1, 1], "is repeated"), ([1, None], "is null")):
        project.feed(ids)
        assert words in project.fails("run")


def test_a_failed_check_keeps_some_offending_rows_without_secrets(stored):
    stored.connect("api", "http", {"base_url": "http://127.0.0.1:1"}, {"api_key": "the-s3cret"})
    stored.declare("""
        def small(check):
            return CheckResult(False, "Too large.", (row for row in check.rows if row["n"] > 97))

        @source("s/a", connection="api", checks=[check("not_null", columns=["gap"]), check(small)])
        def a(ctx):
            return [{"n": n, "gap": None if n % 2 else 1, "key": "the-s3cret", "long": "x" * 500} for n in range(100)]
    """)
    nulls, large = stored.attempts(code=1)["s/a"]["checks"]
    assert ({row["gap"] for row in nulls["rows"]}, len(nulls["rows"])) == ({None}, 20)
    assert large["rows"][1] == {"n": 99, "gap": None, "key": "***", "long": "<502 characters>"}
    assert stored.json("history", "s/a")[0]["checks"] == [nulls, large]
