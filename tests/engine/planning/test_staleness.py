import shutil

import pytest

from support.projects import mentions

CHAIN = """
    source("s/a", run=lambda ctx: fed())
    model("m/b", sql='select n from {{ input("s/a") }} where n < 100')
    model("m/c", sql='select count(*) as n from {{ input("m/b") }}')
    model("m/v", mode="view", sql='select n * 2 as n from {{ input("m/b") }}')
"""
ONE, TWO = [{"n": 1}], [{"n": 1}, {"n": 2}]


def test_only_what_changed_is_built(stored):
    stored.declare(CHAIN)
    assert stored.stale() == {key: ["never_materialized"] for key in ("m/b", "m/c", "m/v")}
    assert set(stored.load(TWO).values()) == {"materialized"}
    before = stored.assets()
    assert stored.load(TWO[::-1]) == {"s/a": "unchanged", "m/b": "skipped", "m/c": "skipped", "m/v": "skipped"}
    for key, asset in stored.assets().items():
        assert asset["latest"]["id"] == before[key]["latest"]["id"]
        assert asset["latest"]["verified_at"] > before[key]["latest"]["verified_at"]

    assert stored.load([*TWO, {"n": 500}], "s/a") == {"s/a": "materialized"}
    assert stored.stale() == {"m/b": ["input_newer"]}
    assert stored.run() == {"s/a": "unchanged", "m/b": "unchanged", "m/c": "skipped", "m/v": "skipped"}

    assert stored.load([{"n": 3}, {"n": 4}]) == {
        "s/a": "materialized",
        "m/b": "materialized",
        "m/c": "unchanged",
        "m/v": "materialized",
    }
    assert stored.tuples("m/v") == [(6,), (8,)]
    assert stored.stale() == {}


def test_duplicates_count_as_a_change(stored):
    stored.declare(CHAIN)
    stored.load(ONE * 2 + TWO)
    assert stored.load(ONE + TWO + TWO[1:], "s/a") == {"s/a": "materialized"}


def test_a_code_change_and_a_new_input_are_reasons(project):
    project.declare(CHAIN)
    project.load(ONE)
    project.edit("count(*) as n from", 'count(*) as n from {{ input("s/a") }} x,')
    assert project.stale() == {"m/c": ["input_unconsumed", "definition_changed"]}
    plan = {step["asset"]: step["action"] for step in project.json("plan")}
    assert plan == {"s/a": "run", "m/b": "maybe", "m/c": "run", "m/v": "maybe"}
    attempt = project.attempts()["m/c"]
    assert (attempt["status"], attempt["reasons"]) == ("materialized", ["input_unconsumed", "definition_changed"])


def test_force_always_writes(project):
    project.declare(CHAIN)
    project.load(ONE)
    assert set(project.run("--force").values()) == {"materialized"}
    assert [found["latest"] for found in project.json("history", "m/b")] == [True, False]
    assert "needs a selection" in project.fails("run", "--full-refresh", code=2)


@pytest.mark.parametrize(
    ("selection", "keys"),
    [("m/b", "m/b"), ("+m/c", "m/b m/c s/a"), ("m/b+", "m/b m/c m/v"), ("m/*", "m/b m/c m/v"), ("s/a m/v", "m/v s/a")],
)
def test_selections(project, selection, keys):
    project.declare(CHAIN)
    assert sorted(step["asset"] for step in project.json("plan", *selection.split())) == keys.split()


def test_an_unknown_selection_and_a_missing_upstream(project):
    project.declare(CHAIN)
    assert "Did you mean 'm/b'" in project.fails("run", "m/bb")
    attempt = project.attempts("m/b", code=1)["m/b"]
    assert (attempt["status"], "puppi run +m/b" in attempt["error"]) == ("blocked", True)


@pytest.mark.parametrize("loss", ["deleted", "cut short", "moved"])
def test_lost_files_are_rebuilt(project, loss):
    project.declare(CHAIN)
    project.load(TWO)
    (file,) = project.root.glob("warehouse/dev/m_c_*/*.parquet")
    if loss == "moved":
        project.connect("warehouse", "filesystem", {"root": "elsewhere"})
    else:
        file.unlink() if loss == "deleted" else file.write_bytes(file.read_bytes()[:20])
    assert project.run()["m/c"] == "materialized"
    assert any(line["level"] == "warn" and "missing" in line["message"] for line in project.json("logs"))
    assert project.tuples("m/c") == [(2,)]


@pytest.mark.parametrize("statement", ["drop table {} cascade", "truncate {}"])
def test_lost_tables_are_rebuilt(project, connect, db, statement):
    connect("warehouse", "postgres")
    project.declare(CHAIN)
    project.load(TWO)
    db.sql(statement.format(db.sql("select oid::regclass::text from pg_class where relname like 'm_c_%'")[0][0]))
    db.sql("drop view dev_m.b")
    assert project.run() == {"s/a": "unchanged", "m/b": "skipped", "m/c": "materialized", "m/v": "skipped"}
    assert db.sql("select (select n from dev_m.c), (select count(*) from dev_m.b)") == [(2, 2)]


def test_another_environments_storage_is_refused(stored):
    stored.declare(CHAIN)
    stored.load(ONE)
    (stored.root / ".puppi").rename(stored.root / ".first")
    stored.feed(TWO)
    assert mentions(stored.fails("run"), "belongs to another environment", "adopt")
    assert stored.json("gc")["datasets"] == 0
    assert stored.run("--local", "--env", "other")["m/c"] == "materialized"
    shutil.rmtree(stored.root / ".puppi")
    (stored.root / ".first").rename(stored.root / ".puppi")
    assert stored.rows("s/a") == ONE
