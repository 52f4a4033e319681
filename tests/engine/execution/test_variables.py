"""The project's `vars`, `ctx.environment` and `always`."""

import json

import pytest

from support.previews import preview, promote
from support.projects import mentions, set_vars

GRAPH = """
    source("s/a", run=lambda ctx: fed(), mode="append", cursor="id", primary_key="id")
    model("m/big", sql='select id from {{ input("s/a") }} where id >= {{ var("least") }}')
    model("m/count", sql='select count(*) as n from {{ input("m/big") }}')
    model("m/other", sql='select id from {{ input("s/a") }}')
    model("m/py", run=lambda ctx: [{"name": ctx.var("na" + "me")}])
    model("m/delta", mode="incremental", cursor="s/a", primary_key="id",
          sql='select id from {{ delta("s/a") }} where id >= {{ var("least") }}')
    destination("out/big", from_="m/big", connection="warehouse", write="replace", path="big.csv")
"""
ROWS = [{"id": 1}, {"id": 2}, {"id": 3}]


@pytest.fixture
def graph(project):
    set_vars(project, least=2, name="ann")
    project.declare(GRAPH)
    project.load(ROWS)
    return project


def bind_vars(project, **values):
    file = project.root / "bindings.local.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"vars": values}))


def test_a_change_makes_only_its_readers_stale(graph):
    versions = {key: asset["code_version"] for key, asset in graph.assets().items()}
    set_vars(graph, least=3, name="ann", unread=1)
    assert graph.stale().keys() == {"m/big", "m/delta"}
    assert {key: asset["code_version"] for key, asset in graph.assets().items()} == versions
    said = graph.puppi("run").out
    assert "the variable least changed" in said and "code changed" not in said
    assert (graph.tuples("m/count"), graph.tuples("m/delta"), graph.stale()) == ([(1,)], [(3,)], {})

    # The delta is empty and its producer does not run, and it is still known to read the variable.
    graph.run("m/delta", "--force")
    graph.json("env", "var", "least", "1")
    assert graph.stale().keys() == {"m/big", "m/delta"}


def test_the_command_comes_before_the_bindings_and_those_before_the_default(graph):
    def name():
        graph.run("m/py")
        return graph.tuples("m/py")[0][0]

    bind_vars(graph, name={"env": "WHO", "default": "bo"})
    assert name() == "bo"
    graph.variables["WHO"] = "cy"
    assert name() == "cy"
    assert graph.json("env", "var", "name", "007")["variables"] == {"name": "007"}
    assert name() == "007"
    graph.json("env", "var", "name", "--remove")
    assert name() == "cy"


def test_refusals(graph):
    assert "Did you mean 'least'" in graph.fails("env", "var", "leest", "1")
    assert "must be a number" in graph.fails("env", "var", "least", "NaN")
    assert "has not set" in graph.fails("env", "var", "least", "--remove")
    assert graph.json("env", "var", "least", "-5")["variables"] == {"least": "-5"}
    bind_vars(graph, nme="x")
    assert mentions(graph.fails("run"), "bindings.local.json", "Did you mean 'name'")
    bind_vars(graph, name=5)
    assert "must be text" in graph.fails("plan")
    bind_vars(graph)
    graph.edit('"na" + "me"', '"na" + "m"')
    assert "Did you mean 'name'" in graph.fails("run", "m/py")
    graph.edit('"na" + "m"', '"nam"')
    graph.edit('input("s/a") }} where id >= {{ var("least")', 'input("s/a") }} where id >= {{ var("lest")')
    assert mentions(graph.fails("build"), "2 problems", "Did you mean 'name'", "Did you mean 'least'")
    graph.edit("vars={", "vars={'day': __import__('datetime').date.today(), ", "puppi.config.py")
    assert "Write a date as text" in graph.fails("build")


def test_in_sql_it_is_a_literal(stored):
    text = "o'clock \\'; drop -- $1 %s {{ input(\"x\") }} größe"
    set_vars(stored, text=text, low=-5, rate=0.25, on=True, none=None, codes=["a", "b'"], day="2026-01-31", no=[])
    stored.declare("""
        model("m/a", sql='''
            select {{ var("text") }} as text, 1-{{ var("low") }} as n, 4 * {{ var('rate') }} = 1 as one,
                {{ var("on") }} as yes, {{ var("none") }} is null as nothing, 'a' in {{ var("codes") }} as listed,
                date '2026-02-01' > {{ var("day") }} as later, '{{ var("text") }}' as quoted''')
        model("m/empty", sql='select 1 not in {{ var("no") }} as n')
    """)
    said = stored.fails("run")
    assert mentions(said, "pipeline.py:16: 'm/a'", "inside quotes", "has no SQL literal")
    assert stored.tuples("m/a") == [(text, 6, True, True, True, True, True, '{{ var("text") }}')]


def test_a_check_that_reads_one_runs_again(project):
    set_vars(project, most=5, limit=5)
    project.declare("""
        model("m/a", sql="select 3 as n", checks=[check("expression", sql='n <= {{ var("most") }}')])
        model("m/b", sql="select 3 as n")
        destination("out/b", from_="m/b", connection="warehouse", write="replace", path="b.csv",
                    checks=[check(lambda ctx: all(row["n"] <= ctx.var("limit") for row in ctx.rows))])
    """)
    project.run()
    set_vars(project, most=2, limit=2)
    assert project.run(code=1) == {"m/a": "quarantined", "m/b": "skipped", "out/b": "quarantined"}


def test_partitions_by_key_follow_even_if_there_were_none(project):
    set_vars(project, least=9)
    project.declare("""
        BY = {"by": "key", "column": "n"}
        model("m/split", partitioning=BY, sql='select * from range(3) t(n) where n >= {{ var("least") }}')
        model("m/each", partitioning=BY, sql='select n, {{ var("least") }} as v from {{ input("m/split") }}')
    """)
    project.run()
    for least, rows in [(2, [(2, 2)]), (1, [(1, 1), (2, 1)])]:
        set_vars(project, least=least)
        project.run()
        assert (project.tuples("m/each"), project.stale()) == (rows, {})


def test_a_rollback_takes_no_version_for_current_that_had_another_value(project):
    set_vars(project, least=1)
    project.declare(GRAPH.replace('ctx.var("na" + "me")', "1").replace(', mode="append", cursor="id"', ""))
    project.load([{"id": 1}, {"id": 5}])
    set_vars(project, least=2)
    project.load([{"id": 5}, {"id": 6}])
    project.json("rollback", "s/a")
    project.run("m/big")
    assert project.tuples("m/big") == [(5,)]


def test_one_that_was_read_before_a_checkpoint_counts(project):
    set_vars(project, n=1)
    project.declare("""
        @model("m/a")
        def a(ctx):
            if ctx.checkpoint_state is None:
                ctx.emit({"n": ctx.var("n")})
                ctx.checkpoint("done")
                raise TransientError("Again.")
    """)
    project.run()
    set_vars(project, n=2)
    assert project.stale().keys() == {"m/a"}


def test_what_read_another_value_or_the_environment_is_not_adopted(graph):
    graph.edit('ctx.var("na" + "me")', "ctx.environment")
    graph.edit('"m/other", sql=\'select id', '"m/other", sql=\'select id, 1 as one')
    preview(graph)
    graph.json("env", "var", "least", "3", "--env", "fix")
    assert preview(graph)[1].keys() == {"m/py", "m/other", "m/big", "m/count", "m/delta"}
    assert graph.tuples("m/py", "--env", "fix") == [("fix",)]
    adopted, left = promote(graph)
    assert (adopted, left["m/py"], left["m/count"]) == (
        ["m/other"],
        "it read ctx.environment",
        "its input m/big is left too",
    )
    assert "variable least" in left["m/big"]
    graph.run()
    assert (graph.tuples("m/py"), graph.tuples("m/count")) == ([("dev",)], [(2,)])


def test_on_a_server(project, serve):
    set_vars(project, n=1, word="a")
    project.declare("""model("m/a", sql='select {{ var("n") }} as n, {{ var("word") }} as word')""")
    bind_vars(project, word="b")
    serve().host(project)
    project.json("env", "var", "n", "2")
    project.run()
    assert project.tuples("m/a") == [(2, "b")]
    assert "Did you mean 'word'" in project.fails("env", "var", "wurd", "c")
    set_vars(project, n=[1], word="a")
    assert "must be a list" in project.fails("deploy")


def test_a_model_that_always_runs(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: [{"id": 1}], mode="append", cursor="id", primary_key="id")
        model("m/now", always=True, run=lambda ctx: fed())
        model("m/after", sql='select * from {{ input("m/now") }}')
        model("m/view", always=True, mode="view", sql='select id from {{ input("s/a") }}')
        model("m/clock", always=True, mode="view", sql="select random() as r")
        model("m/delta", always=True, mode="incremental", cursor="s/a", primary_key="id", run=lambda ctx: fed())
    """)
    stored.load([{"id": 1}])
    steady = {"s/a": "unchanged", "m/view": "unchanged", "m/clock": "materialized"}
    assert stored.run() == steady | {"m/now": "unchanged", "m/delta": "unchanged", "m/after": "skipped"}
    assert stored.load([{"id": 2}]) == steady | dict.fromkeys(["m/now", "m/delta", "m/after"], "materialized")
    assert stored.json("plan", "m/now")[0]["action"] == "run"
    assert preview(stored)[0] == {}
    stored.edit("always=True, ", "")
    assert set(stored.run("m/*").values()) == {"skipped"}


def test_a_closed_period_of_one_is_left_alone(project):
    project.declare("""
        DAILY = {"by": "time", "grain": "day"}
        source("s/a", partitioning=DAILY, run=lambda ctx: [{"n": 1}])
        model("m/a", partitioning=DAILY, always=True, sql='select * from {{ input("s/a") }}')
    """)
    project.run("--partition", "2026-01-01")
    project.run()
    assert sorted(project.run("m/a").values()) == ["skipped", "unchanged"]


def test_several_changed_variables_are_not_called_changed_code(project):
    set_vars(project, low=1, high=2)
    project.declare("""model("m/a", sql='select {{ var("low") }} as a, {{ var("high") }} as b')""")
    project.run()
    set_vars(project, low=3, high=4)
    for command in ("plan", "run"):
        said = project.puppi(command).out
        assert "the variables high, low changed" in said and "code changed" not in said
