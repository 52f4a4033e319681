import contextlib
import sqlite3

from support.servers import wait_for


def datasets(project, request):
    if project.kind == "files":
        return len(list(project.root.glob("warehouse/dev/[a-z]*")))
    sql = "select count(*) from pg_tables where schemaname = 'dev__puppi' and tablename ~ '^[a-z]'"
    return request.getfixturevalue("db").sql(sql)[0][0]


def age(project, days):
    with contextlib.closing(sqlite3.connect(project.root / ".puppi/state.db")) as state, state:
        state.execute("update runs set started_at = started_at - ?", [days * 86_400])
        state.execute("update materializations set created_at = created_at - ?", [days * 86_400])


def test_runs_keep_the_history_bounded(stored, request):
    stored.declare(
        'source("s/a", run=lambda ctx: [{"n": fed()}], retention={"versions": 2}, '
        'checks=[check("not_null", columns=["n"])])'
    )
    for value in (1, 2, 3, None, None, None, None):
        stored.load(value, code=int(value is None))
    assert [found["status"] for found in stored.json("history", "s/a")] == ["quarantined"] * 3 + ["published"] * 2
    assert datasets(stored, request) == 5
    stored.json("rollback", "s/a")
    assert stored.tuples("s/a") == [(2,)]


def test_what_a_view_reads_is_kept(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"n": fed()}], retention={"versions": 1})
        model("m/v", mode="view", sql='select * from {{ input("s/a") }}')
    """)
    stored.load(1)
    stored.load(2, "s/a")
    stored.json("gc")
    assert (len(stored.json("history", "s/a")), stored.tuples("m/v")) == (1, [(1,)])


def test_gc_removes_orphans_and_retired_data(stored, request):
    stored.declare("""
        source("s/old", run=lambda ctx: [{"n": fed()}])
        source("s/a", run=lambda ctx: [{"n": fed()}], checks=[check(lambda ctx: fed() < 3 or os.kill(0, 9))])
    """)
    for value in (1, 2, 3):
        stored.load(value, code=int(value == 3))
    stored.edit('source("s/old"', 'dict(key="s/old"')
    assert stored.json("gc", "--dry-run")["datasets"] == 3
    assert datasets(stored, request) == 6
    assert stored.json("gc")["datasets"] == 3
    assert (datasets(stored, request), stored.tuples("s/old"), stored.tuples("s/a")) == (3, [(3,)], [(2,)])


def test_compaction_changes_no_version(project):
    project.declare('source("s/e", mode="append", cursor="t", run=lambda ctx: [{"t": fed()}])')
    for t in (1, 2, 3):
        project.load(t)
    project.json("rollback", "s/e")
    project.load(4)

    def versions():
        return [project.tuples("s/e", "--at", found["id"]) for found in project.json("history", "s/e")]

    before = versions()
    assert project.json("gc")["compacted"] == 4
    assert len(list(project.root.glob("warehouse/dev/s_e_*/*"))) == 1
    assert versions() == before
    assert before[0] == [(1,), (2,), (4,)]


def test_old_versions_and_runs_expire(project):
    project.declare('source("s/a", run=lambda ctx: [{"n": fed()}], retention={"days": 7})')
    project.load(1)
    project.load(2)
    age(project, 8)
    assert [project.json("gc")[name] for name in ("versions", "runs")] == [1, 0]
    age(project, 23)
    assert project.json("gc")["runs"] == 2
    assert ([run["kind"] for run in project.json("runs")], project.tuples("s/a")) == (["gc"], [(2,)])


def test_what_a_running_attempt_reads_is_kept(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"n": fed()}], retention={"versions": 1})

        @model("m/slow")
        def slow(ctx):
            Path("started").touch()
            while not Path("go").exists():
                time.sleep(0.02)
            return ctx.query(f"select * from {ctx.input('s/a')}")
    """)
    stored.feed(1)
    running = stored.start("run")
    wait_for((stored.root / "started").exists)
    stored.load(2, "s/a")
    stored.json("gc")
    (stored.root / "go").touch()
    assert (running.result().code, stored.tuples("m/slow"), stored.stale()) == (0, [(1,)], {"m/slow": ["input_newer"]})
