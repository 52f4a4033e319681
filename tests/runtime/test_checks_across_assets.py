"""Checks that read other assets: where they run, and when they run again."""

import json

import pytest

from support.projects import mentions

# `m/ids` is the same whatever `s/a` gains beyond 2, so its downstream has no news of that.
CHAIN = """
    source("s/a", run=lambda ctx: [{"id": id} for id in fed()], checks=[check("references", columns="id", to="m/host")])
    model("m/ids", sql='select id from {{ input("s/a") }} where id < 3')
    model("m/after", sql='select * from {{ input("m/host") }}')
"""
SELECT = """sql='select * from {{ input("m/ids") }}'"""
ORDERS = """
    source("s/customers", run=lambda ctx: [{"id": id} for id in fed("customers")])
    source("s/orders", mode="append", cursor="n", checks=[check("references", columns="id", to="s/customers")],
           run=lambda ctx: [{"n": n, "id": id} for n, id in enumerate(fed())])
"""


def manifest(project):
    project.json("build")
    found = json.loads(next(project.root.rglob("manifest.json")).read_text())
    return found | {"assets": {asset["key"]: asset for asset in found["assets"]}}


def test_a_moved_check_holds_its_host_back_until_it_is_put_right(stored):
    stored.declare(CHAIN, f'model("m/host", {SELECT})')
    assert stored.load([1, 3], code=1) == {
        "s/a": "materialized",
        "m/ids": "materialized",
        "m/host": "quarantined",
        "m/after": "blocked",
    }
    assert stored.load([1])["m/host"] == "materialized"
    stored.feed([1, 4])
    for _ in range(2):
        attempts = stored.attempts(code=1)
        assert [attempts[key]["status"] for key in ("m/host", "m/after")] == ["failed", "blocked"]
        assert [(c["name"], c["rows"]) for c in attempts["m/host"]["checks"]] == [("s/a:references", [{"id": 4}])]
    assert stored.load([1])["m/host"] == "unchanged"
    assert stored.run()["m/host"] == "skipped"
    assert len(stored.json("history", "m/host")) == 2


@pytest.mark.parametrize(
    "host",
    [
        f'model("m/host", mode="view", {SELECT})',
        f'model("m/host", mode="history", {SELECT})',
        f'model("m/host", mode="incremental", cursor="m/ids", replace_by="id", {SELECT})',
        f'model("m/host", partitioning={{"by": "key", "column": "id"}}, {SELECT})',
        f'model("m/host", storage="other", {SELECT})',
        'destination("m/host", from_="m/ids", connection="other", write="append", table="public.t")',
    ],
    ids=["view", "history", "incremental", "split", "elsewhere", "destination"],
)
def test_each_kind_of_host_judges_again_and_keeps_its_rows(project, connect, host):
    if "other" in host:
        connect("other", "postgres")
    project.declare(CHAIN, host)

    def statuses(ids, code=0):
        return {status for key, status in project.load(ids, code=code).items() if "m/host" in key}

    assert statuses([1, 2]) == {"materialized"}
    assert statuses([1, 2, 3], code=1) == statuses([1, 2, 3], code=1) == {"failed"}
    assert statuses([1, 2]) == {"unchanged"}
    assert project.tuples("m/after") == [(1,), (2,)]


def test_a_moved_check_runs_on_the_engine_of_its_owner(project, connect):
    connect("other", "postgres")
    project.declare(f"""
        source("s/a", run=lambda ctx: [{{"id": id}} for id in fed()],
               checks=[check("sql", sql='from {{{{ output }}}} anti join {{{{ input("m/host") }}}} using (id)')])
        model("m/ids", sql='select id from {{{{ input("s/a") }}}} where id < 3')
        model("m/host", storage="other", {SELECT})
    """)
    project.load([1])
    project.load([1, 2, 3], "+m/ids")
    assert [check["rows"] for check in project.json("try", "m/host", code=1)["checks"]] == [[{"id": 3}]]
    assert "s/a:sql runs with m/host" in str(project.puppi("try", "s/a"))


def test_functions_stay_with_their_checks(project):
    project.declare("""
        def sizes(ctx):
            return CheckResult(False, f"{len(ctx.rows)} {len(ctx.query('from ' + ctx.input('m/b')).rows)}")

        source("s/a", run=lambda ctx: [{"id": 1}, {"id": 2}], group=group("g", visibility="group"), checks=[
            check(sizes, "warn"), check(lambda ctx: CheckResult(False, "stays"), "warn", name="own")])
        model("m/open", group="g", visibility="project", sql='from {{ input("s/a") }} limit 1')
        model("m/b", sql='from {{ input("m/open") }}',
              checks=[check(lambda ctx: CheckResult(False, "host"), "warn", name="s/a:sizes")])
    """)
    found = {key: [(c["name"], c["detail"]) for c in each["checks"]] for key, each in project.attempts().items()}
    assert found == {"s/a": [("own", "stays")], "m/open": [], "m/b": [("s/a:sizes", "host"), ("s/a:sizes_2", "2 1")]}
    before = manifest(project)
    project.edit("len(ctx.rows)", "len(ctx.rows) + 1")
    assert (before["manifest_version"], project.stale()) == (2, {"m/b": ["definition_changed"]})


def test_checks_may_read_each_other_and_rows_may_not(project):
    project.declare("""
        for key, to in ("ab", "ba"):
            source(key, run=lambda ctx: [{"id": 1}], checks=[check("references", columns="id", to=to)])
    """)
    assert [check["name"] for check in project.attempts()["a"]["checks"]] == ["references", "b:references"]
    project.declare("""
        model("a", sql='from {{ input("b") }}', checks=[check("references", columns="id", to="b")])
        model("b", sql='from {{ input("a") }}')
    """)
    assert "There is a cycle" in project.fails("build")


def test_a_view_does_not_store_what_its_checks_read(project, connect):
    connect("other", "files")
    project.declare("""
        source("s/a", run=lambda ctx: [{"id": 1}])
        source("s/far", storage="other", run=lambda ctx: [{"id": id} for id in fed()])
        model("m/v", mode="view", sql='from {{ input("s/a") }}', checks=[check("references", columns="id", to="s/far")])
    """)
    assert [project.load(ids)["m/v"] for ids in ([1], [1, 2])] == ["materialized", "unchanged"]
    assert project.load([2], code=1)["m/v"] == "failed"
    assert manifest(project)["manifest_version"] == 1
    (project.root / "other").rename(project.root / "gone")
    assert project.tuples("m/v") == [(1,)]


def test_a_delta_is_judged_whole_when_the_other_side_moves(stored):
    stored.declare(ORDERS)
    stored.feed([1], customers=[1, 2])
    stored.run()
    stored.feed([1, 2], customers=[2])
    for _ in range(2):
        attempt = stored.attempts(code=1)["s/orders"]
        assert (attempt["status"], attempt["checks"][0]["rows"]) == ("quarantined", [{"n": 0, "id": 1}])


def test_released_rows_only_warn_until_others_join_them(stored):
    stored.declare(ORDERS)
    stored.feed([1, 9], customers=[1])
    stored.json("release", "s/orders", stored.attempts(code=1)["s/orders"]["materialization"])
    assert stored.attempts()["s/orders"]["checks"] == []
    stored.load([1, 9, 1])
    stored.feed(customers=[1, 2])
    (check,) = stored.attempts()["s/orders"]["checks"]
    assert (check["severity"], "were released" in check["detail"]) == ("warn", True)
    stored.feed(customers=[9])
    assert mentions(stored.attempts(code=1)["s/orders"]["error"], "2 rows", "--force, and release")
    stored.json("release", "s/orders", stored.attempts("s/orders", "--force", code=1)["s/orders"]["materialization"])
    assert stored.run()["s/orders"] == "unchanged"


def test_a_destination_is_judged_by_all_that_it_stands_for(project):
    project.declare(
        ORDERS.replace('check("references", columns="id", to="s/customers")', ""),
        """
        destination("d/out", from_="s/orders", connection="warehouse", write="append", path="out.csv", checks=[
            check("references", columns="id", to="s/customers"),
            check("sql", sql='from {{ input("s/orders") }} except from {{ output }}')])
        """,
    )
    project.feed([1], customers=[1])
    project.run()
    project.load([1, 1])
    project.feed([1, 1, 9])
    project.json("release", "d/out", project.attempts(code=1)["d/out"]["materialization"])
    project.feed(customers=[1, 2])
    assert project.run()["d/out"] == "unchanged"
    project.feed(customers=[2])
    assert project.run(code=1)["d/out"] == "failed"


def test_a_rollback_of_what_a_check_reads_takes_no_rows_back(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"id": id} for id in fed()])
        source("s/known", run=lambda ctx: [{"id": id} for id in fed("known")])
        known = [check("references", columns="id", to="s/known")]
        model("m/log", mode="history", checks=known, sql='from {{ input("s/a") }}')
        model("m/copy", checks=known, sql='from {{ input("s/a") }}')
    """)
    project.feed([1], known=[1, 2])
    project.run()
    project.feed([2], known=[1, 2, 3])
    project.run()
    project.json("rollback", "s/known")
    assert project.run("m/*") == {"m/log": "unchanged", "m/copy": "skipped"}
    assert (project.tuples("m/log"), project.tuples("m/copy")) == ([(1,), (2,)], [(2,)])


def test_a_rollback_of_the_owner_repoints_the_host(project):
    project.declare(CHAIN, f'model("m/host", {SELECT})')
    project.load([1])
    project.load([1, 2])
    project.json("rollback", "s/a")
    assert (project.tuples("m/after"), project.stale()) == ([(1,)], {})


def test_a_history_model_catches_up_before_a_moved_check_runs(project):
    project.declare(CHAIN, f'model("m/host", mode="history", cursor="m/ids", {SELECT})')
    project.load([0])
    project.load([1], "+m/ids")
    project.load([2])
    assert project.tuples("m/host") == [(0,), (1,), (2,)]


def test_a_check_of_a_whole_host_waits_for_its_last_partition(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"id": id} for id in fed()],
               checks=[check("references", columns="id", to="m/day")])
        model("m/day", partitioning={"by": "time", "grain": "day"},
              sql=lambda ctx: f"from {ctx.input('s/a')} where id = {ctx.partition.start.day}")
    """)
    days = "--from", "2025-03-01", "--to", "2025-03-03"
    assert set(project.load([1, 2, 3], *days).values()) == {"materialized"}
    assert list(project.load([1, 2, 3, 4], *days, code=1).values()).count("failed") == 1
    assert project.run(*days, code=1)["m/day", "2025-03-03"] == "failed"


def test_assets_that_are_partitioned_alike_are_compared_a_partition_at_a_time(project):
    project.declare("""
        KEY = {"by": "key", "column": "k"}

        def same(key):
            sql = "select k from {{ output }} except select k from {{ input('%s') }} union all " % key
            return [check("sql", sql=sql + "select 'more' from {{ input('%s') }} having count(*) > 1" % key)]

        source("s/a", partitioning=KEY, run=lambda ctx: [{"k": k} for k in fed()], checks=same("m/c"))
        model("m/b", partitioning=KEY, sql='from {{ input("s/a") }}')
        model("m/c", partitioning=KEY, sql='''from {{ input("m/b") }} where k <> 'z' ''')
        source("s/split", partitioning=KEY, run=lambda ctx: [{"k": k} for k in "xy"], checks=same("s/a"))
    """)
    assert set(project.load("xy").values()) == {"materialized"}
    failed = {key: status for key, status in project.load("xz", code=1).items() if status in ("failed", "quarantined")}
    assert failed == {("m/c", "z"): "quarantined", ("s/split", "y"): "failed"}


def test_only_a_declared_input_reaches_a_producer(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"id": 1}])
        read = lambda ctx: ctx.query("from " + ctx.input("s/" + "A".lower()))
        model("m/old", run=read, checks=[check("references", columns="id", to="s/a")])
        model("m/new", run=read, checks=[check("sql", sql='from {{ input("s/a") }} limit 0')])
    """)
    attempts = project.attempts(code=1)
    assert (attempts["m/old"]["status"], "Add deps=['s/a']" in attempts["m/new"]["error"]) == ("materialized", True)


def test_an_erasure_takes_no_rows_along_the_edge_of_a_check(project):
    project.declare("""
        known = [check("references", columns="c", to="s/customers", to_columns="id")]
        source("s/customers", primary_key="id", run=lambda ctx: [{"id": 1}, {"id": 5}])
        source("s/orders", primary_key="id", checks=known, run=lambda ctx: [{"id": 5, "c": 1}])
        snapshot("m/past", from_="s/orders", checks=known)
    """)
    project.run()
    project.json("erase", "s/customers", "--where", "id = 5", "--yes")
    assert [row["id"] for key in ("s/orders", "m/past") for row in project.rows(key)] == [5, 5]


def test_a_check_that_moves_to_a_destination_runs_though_nothing_is_sent(project):
    project.declare("""
        source("s/a", mode="append", cursor="n", run=lambda ctx: [{"n": 1}],
               checks=[check("sql", sql='from {{ input("d/out") }} where n > 1')])
        destination("d/out", from_="s/a", connection="warehouse", write="append", path="out.csv")
    """)
    project.run()
    project.edit("n > 1", "n > 0")
    project.json("release", "d/out", project.attempts(code=1)["d/out"]["materialization"])
    assert project.run() == {"s/a": "unchanged", "d/out": "skipped"}
