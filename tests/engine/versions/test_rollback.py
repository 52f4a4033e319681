import pytest

from support.projects import mentions

GRAPH = """
    @source("s/e", mode="append", cursor="t", primary_key="id")
    def events(ctx):
        return [row for row in fed() if row["t"] >= (ctx.cursor_from or 0)]

    source("s/rate", run=lambda ctx: [{"r": fed("rate")}])
    model("m/inc", mode="incremental", cursor="s/e", primary_key="id", sql='select id, t from {{ delta("s/e") }}')
    model("m/view", mode="view", sql='select id from {{ input("m/inc") }}')
    model("m/sum", sql='select sum(id * r) as n from {{ input("m/view") }} v, {{ input("s/rate") }} r',
          checks=[check(lambda ctx: fed("ok"))])
    model("m/same", sql='select min(id) as n from {{ input("s/e") }}')
    for write in ("replace", "merge", "append"):
        destination(f"bi/{write}", from_="m/inc", connection="out", write=write)
"""
GOOD, BAD = [{"id": 1, "t": 1}], [{"id": 1, "t": 1}, {"id": 7, "t": 9}]


def actions(report):
    return {step["asset"]: step["action"] for step in report["steps"]}


@pytest.fixture
def loaded(stored, connect):
    connect("out", "postgres")
    stored.declare(GRAPH)
    stored.feed(rate=1, ok=True)
    stored.load(GOOD)
    stored.load(BAD)
    return stored


def test_the_walk_repoints_and_delivers_again(loaded, db):
    dry = loaded.json("rollback", "s/e", "--dry-run")
    assert len(loaded.rows("s/e")) == 2
    report = loaded.json("rollback", "s/e")
    assert (
        actions(report)
        == actions(dry)
        == {
            **dict.fromkeys(("s/e", "m/inc", "m/sum", "m/same"), "repointed"),
            **dict.fromkeys(("m/view", "bi/replace", "bi/merge"), "rebuilt"),
            "bi/append": "kept",
        }
    )
    notes = {step["asset"]: step["note"] for step in report["steps"]}
    assert "stay in the target" in notes["bi/merge"] and "stay in the target" in notes["bi/append"]
    assert "will undo this rollback" in report["warnings"][0]
    assert loaded.json("query", "select id, n from m.view, m.sum") == [{"id": 1, "n": 1}]
    assert db.sql("select id from dev_bi.replace") == [(1,)]
    if loaded.kind == "postgres":
        assert db.sql("select e.id, v.id, n from dev_s.e e, dev_m.view v, dev_m.sum") == [(1, 1, 1)]
    assert loaded.stale() == {"bi/append": ["rollback_unfinished"]}

    # The watermark went back too, so a row from before the bad one is read.
    assert loaded.load([*GOOD, {"id": 2, "t": 5}], code=1)["bi/append"] == "failed"
    assert loaded.tuples("m/inc") == [(1, 1), (2, 5)]


def test_what_has_no_matching_version_is_rebuilt_or_stays_stale(loaded):
    loaded.feed(rate=10)
    loaded.run()
    loaded.feed(ok=False)
    assert actions(loaded.json("rollback", "s/e", code=1))["m/sum"] == "rebuilt"
    assert (loaded.stale()["m/sum"], loaded.tuples("m/sum")) == (["rollback_unfinished"], [(80,)])
    loaded.feed(ok=True)
    loaded.run("m/sum")
    assert loaded.tuples("m/sum") == [(10,)]


def test_rolling_back_another_input_rebuilds_an_incremental_model(project):
    project.declare("""
        source("s/e", mode="append", cursor="t", run=lambda ctx: fed())
        source("s/rate", run=lambda ctx: [{"r": fed("rate")}])
        model("m/i", mode="incremental", cursor="s/e",
              sql='select t * r as n from {{ delta("s/e") }}, {{ input("s/rate") }}')
    """)
    for t, rate in ((1, 1), (2, 1000)):
        project.feed(rate=rate)
        project.load([{"t": t}])
    project.json("rollback", "s/rate")
    assert project.tuples("m/i") == [(1,), (2,)]


def test_to_and_the_refusals(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"n": fed()}], checks=[check("not_null", columns=["n"])])
        model("m/v", mode="view", sql='select * from {{ input("s/a") }}')
    """)
    assert "nothing published" in project.fails("rollback", "s/a")
    project.load(1)
    assert "first version" in project.fails("rollback", "s/a")
    for value in (2, 3, None):
        project.load(value, code=int(value is None))
    quarantined, third, _, first = (found["id"] for found in project.json("history", "s/a"))
    assert "is a view" in project.fails("rollback", "m/v")
    assert "is quarantined" in project.fails("rollback", "s/a", "--to", quarantined)
    assert "no materialization" in project.fails("rollback", "s/a", "--to", "9999")
    files = sorted(project.root.glob("warehouse/**/*"))
    project.json("rollback", "s/a", "--to", first)
    assert (project.tuples("m/v"), sorted(project.root.glob("warehouse/**/*"))) == ([(1,)], files)
    assert "not older" in project.fails("rollback", "s/a", "--to", third)


def test_a_stable_name_keeps_grants_and_dependents(project, connect, db):
    connect("warehouse", "postgres")
    project.declare('source("core/order", run=lambda ctx: fed())')
    project.load([{"id": 1, "b": 1}])
    db.sql('grant select on dev_core."order" to public; create view mine as select id from dev_core."order"')
    project.load([{"new": "x", "id": 2, "b": 1}])
    assert db.sql("select * from mine") == [(2,)]

    project.feed([{"id": "retyped"}])
    for command in (["run"], ["rollback", "core/order"]):
        assert mentions(project.fails(*command), "view mine depends on it", "latest has not moved")
    assert (db.sql("select * from mine"), project.rows("core/order")[0]["id"]) == ([(2,)], 2)

    db.sql("drop view mine")
    project.run()
    found = db.sql("""select id, has_table_privilege('public', 'dev_core."order"', 'select') from dev_core."order" """)
    assert found == [("retyped", True)]


BY_DAY = 'partitioning={"by": "time", "grain": "day"}'
DAYS = f"""
    source("s/a", {BY_DAY}, run=lambda ctx: [{{"n": fed()}}])
    model("m/day", {BY_DAY}, sql='select n * 10 as n from {{{{ input("s/a") }}}}')
    model("m/sum", sql='select count(n) as n from {{{{ input("m/day") }}}}')
    destination("bi/day", from_="m/day", connection="out", write="replace")
"""


def test_a_first_load_is_removed_with_its_downstream_down_to_the_last(stored, connect, db):
    connect("out", "postgres")
    stored.declare(DAYS)
    stored.load(1, "--from", "2025-01-01", "--to", "2025-01-02")
    assert "name it with --partition" in stored.fails("rollback", "s/a")
    if stored.kind == "postgres":
        db.sql("create view mine as select a.n from dev_s.a a, dev_m.day")
    for left, day in ((1, "2025-01-01"), (0, "2025-01-02")):
        command = "rollback", "s/a", "--partition", day
        expected = {"s/a": "repointed", "m/day": "repointed", "m/sum": "rebuilt", "bi/day": "rebuilt"}
        assert actions(stored.json(*command, "--dry-run")) == actions(stored.json(*command)) == expected
        assert (stored.tuples("s/a"), stored.tuples("m/sum")) == ([(1,)] * left, [(left,)])
        assert stored.json("query", "select n from m.day") == [{"n": 10}] * left
        assert db.sql("select n from dev_bi.day") == [(10,)] * left
        assert stored.kind == "files" or db.sql("select n from mine") == [(1,)] * left
    assert stored.stale() == {}
    stored.run("m/*", "bi/*")
    stored.load(2, "--partition", "2025-01-02")
    assert (stored.tuples("m/sum"), db.sql("select n from dev_bi.day")) == ([(1,)], [(20,)])


def test_a_models_only_key_is_built_again_by_the_next_run(project):
    project.declare("""model("m/k", partitioning={"by": "key", "column": "k"}, sql="select 'x' as k")""")
    project.run()
    project.json("rollback", "m/k", "--partition", "x")
    assert (project.rows("m/k"), list(project.stale())) == ([], ["m/k"])
    project.run()
    assert project.tuples("m/k") == [("x",)]


@pytest.mark.parametrize("reverted_first", [False, True])
def test_going_back_across_a_change_of_partitioning(stored, connect, db, reverted_first):
    connect("out", "postgres")
    stored.declare(DAYS)
    stored.load(1, "--from", "2025-01-01", "--to", "2025-01-02")
    former = stored.json("history", "s/a")[0]["id"]
    stored.edit(f"{BY_DAY}, ", "")
    stored.load(7, "s/a+", "--full-refresh")
    if reverted_first:
        stored.declare(DAYS)
    command = "rollback", "s/a", *["--to", former] * reverted_first
    dry, report = stored.json(*command, "--dry-run"), stored.json(*command)
    # While the models are declared without partitions, they are built that way from the restored rows.
    models = dict.fromkeys(("m/day", "m/sum"), "repointed" if reverted_first else "rebuilt")
    expected = {"s/a": "repointed", **models, "bi/day": "rebuilt"}
    assert actions(dry) == actions(report) == expected
    assert any("Revert the declaration" in warning for warning in report["warnings"]) != reverted_first
    assert stored.json("query", "select a.n, s.n as count from s.a a, m.sum s") == [{"n": 1, "count": 2}] * 2
    assert db.sql("select n from dev_bi.day") == [(10,), (10,)]
    assert stored.kind == "files" or db.sql("select n from dev_m.day") == [(10,), (10,)]
    assert stored.stale() == {}


def test_a_model_that_cannot_go_back_across_a_change_of_grain_is_marked(project):
    project.declare(f"""
        source("s/a", {BY_DAY}, run=lambda ctx: [{{"n": fed()}}])
        model("m/day", {BY_DAY}, retention={{"versions": 1}}, sql='select n from {{{{ input("s/a") }}}}')
    """)
    project.load(1, "--partition", "2025-01-01")
    project.edit('"day"}', '"hour"}')
    project.load(2, "s/a+", "--partition", "2025-01-01T00", "--full-refresh")
    project.json("gc")
    assert actions(project.json("rollback", "s/a")) == {"s/a": "repointed", "m/day": "kept"}
    assert project.stale() == {"m/day": ["rollback_unfinished"]}


def test_a_source_that_changed_its_storage_is_told_so(project, connect):
    connect("other", "files")
    project.declare('source("s/a", storage="warehouse", run=lambda ctx: [{"n": fed()}])')
    project.load(1)
    project.edit('storage="warehouse"', 'storage="other"')
    assert "its storage has changed" in project.json("plan")[0]["note"]
    project.load(2)
    assert mentions(project.json("rollback", "s/a")["warnings"][0], "the storage", "Revert the declaration")


def test_a_rollback_that_stopped_is_finished_without_going_back_again(project):
    project.declare("""
        source("s/a", run=lambda ctx: [{"n": fed()}])
        model("m/b", deps=["s/a"], retention={"versions": 1},
              run=lambda ctx: ctx.query(f"select n / {1 // fed('divisor')} as n from {ctx.input('s/a')}"))
    """)
    project.feed(divisor=1)
    for value in (1, 2, 3):
        project.load(value)
    assert "was no rollback" in project.fails("rollback", "s/a", "--finish")
    project.feed(divisor=0)
    assert "puppi rollback s/a --finish" in project.fails("rollback", "s/a")
    project.feed(divisor=1)
    assert [step["action"] for step in project.json("rollback", "s/a", "--finish")["steps"]] == ["kept", "rebuilt"]
    assert (project.rows("s/a"), project.rows("m/b")) == ([{"n": 2}], [{"n": 2}])
    assert [move["asset"] for move in project.json("status")["moves"]] == ["m/b"]


DAYS_WITH_HISTORY = """
    DAY = {"by": "time", "grain": "day"}
    source("s/d", partitioning=DAY, run=lambda ctx: [{"day": ctx.partition.key, "n": fed()}])
    model("m/d", partitioning=DAY, sql='select * from {{ input("s/d") }}')
    model("m/all", primary_key="day", sql='select * from {{ input("m/d") }}')
    snapshot("h/all", from_="m/all")
"""


def test_a_rollback_of_one_day_undoes_no_other_day_and_nothing_that_is_read_later(project):
    project.declare("from puppi import snapshot", DAYS_WITH_HISTORY)
    for day, n in (("01", 1), ("01", 2), ("02", 3)):
        project.load(n, "--partition", f"2026-01-{day}")
    project.json("rollback", "s/d", "--partition", "2026-01-01")
    project.feed(4)
    report = project.json("run", "--partition", "2026-01-02")
    assert {reason for attempt in report["attempts"] for reason in attempt["reasons"]} == {"input_newer"}
    assert sorted(row["n"] for row in project.rows("h/all")) == [1, 3, 4]


def test_removing_a_day_that_no_plain_run_covers_says_how_to_fill_it(project):
    project.declare("from puppi import snapshot", DAYS_WITH_HISTORY)
    project.load(1, "--from", "2026-01-01", "--to", "2026-01-03")
    (warning,) = project.json("rollback", "s/d", "--partition", "2026-01-02")["warnings"]
    assert "`puppi run s/d+ --from 2026-01-02 --to 2026-01-02`" in warning and "undo" not in warning
    said = project.puppi("run", "m/d", "--partition", "2026-01-02").out
    assert mentions(said, "puppi run +m/d --partition 2026-01-02")
