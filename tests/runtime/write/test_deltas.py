import json

import pytest

from support.pipelines import appending, events, resumed_from
from support.projects import mentions


def test_columns_drift_across_deltas(stored):
    stored.declare(appending())
    stored.load([{"t": 1, "n": 1, "gone": "x", "late": None}])
    stored.load([{"t": 1, "n": 1, "late": None}, {"t": 2, "n": 1.5, "late": 7, "new": True}])
    expected = [
        {"t": 1, "n": 1.0, "gone": "x", "late": None, "new": None},
        {"t": 2, "n": 1.5, "gone": None, "late": 7, "new": True},
    ]
    assert sorted(stored.rows("s/e"), key=lambda row: row["t"]) == expected
    for value, named in (("text", "'n' is stored as float"), (2**53 + 1, "cannot hold 9007199254740993")):
        stored.feed([{"t": 3, "n": value}])
        assert named in stored.fails("run")
    assert len(stored.rows("s/e")) == 2


@pytest.mark.parametrize(
    "edit",
    [
        ('cursor="t"', 'cursor="id"'),
        ('cursor="t",', 'cursor="t", primary_key="id"'),
        ('mode="append", cursor="t",', ""),
        None,
    ],
)
def test_a_source_that_cannot_go_on_names_full_refresh(project, edit):
    project.declare(appending())
    project.load(events((1, 1)))
    project.edit(*edit) if edit else next(project.root.glob("warehouse/dev/s_e_*/*")).unlink()
    project.feed(events((2, 2)))
    assert "puppi run s/e --full-refresh" in project.fails("run")
    project.run("s/e", "--full-refresh")
    assert (project.tuples("s/e"), resumed_from(project)) == ([(2, 2)], "None")


def test_a_code_change_keeps_the_history_and_the_state(project):
    project.declare("""
        @source("s/e", mode="append", cursor="t")
        def events(ctx):
            ctx.state["runs"] = ctx.state.get("runs", 0) + 1
            return [{"t": ctx.state["runs"], "v": "a"}]
    """)
    project.run()
    project.edit('"a"', '"b"')
    project.run()
    assert project.tuples("s/e") == [(1, "a"), (2, "b")]
    project.json("rollback", "s/e")
    project.edit('"b"', '"c"')
    project.run()
    assert project.tuples("s/e") == [(1, "a"), (2, "c")]


INCREMENTAL = """
    source("s/rate", run=lambda ctx: [{"r": fed("rate")}])

    @model("m/i", mode="incremental", cursor="s/e", primary_key="id")
    def incremental(ctx):
        ctx.log(f"after {ctx.cursor_from}")
        return ctx.query(f"select id, v * r as v from {ctx.delta('s/e')} d, {ctx.input('s/rate')} r")
"""


def test_an_incremental_model_reads_only_deltas(stored):
    stored.declare(appending('primary_key="id"'), INCREMENTAL)
    stored.feed(rate=1)
    stored.load(events((1, 1, 1), (2, 2, 2)))
    stored.feed(rate=10)
    assert stored.run()["m/i"] == "unchanged"
    stored.load(events((2, 3, 3)), "s/e")
    stored.feed(events((3, 4, 4), (2, 5, 5)))
    assert stored.attempts()["m/i"]["rows_written"] == 2
    assert "after 2" in json.dumps(stored.json("logs"))
    assert stored.tuples("m/i") == [(1, 1), (2, 50), (3, 40)]
    stored.run("--force")
    assert stored.tuples("m/i") == [(1, 1), (2, 50), (3, 40)]

    stored.edit("as v from", "as v, t from")
    assert "a full rebuild, since its code changed" in stored.puppi("plan").out
    stored.run()
    assert stored.tuples("m/i") == [(1, 10, 1), (2, 50, 5), (3, 40, 4)]

    stored.load(events((9, 1, 9)), "s/e", "--full-refresh")
    assert "does not extend" in stored.attempts()["m/i"]["note"]
    assert stored.tuples("m/i") == [(9, 90, 1)]


def test_a_column_that_was_all_null_gains_a_type_downstream(stored):
    stored.declare(
        appending(), """model("m/i", mode="incremental", cursor="s/e", sql='select * from {{ delta("s/e") }}')"""
    )
    stored.load(events((1, 1, None)))
    stored.load(events((2, 2, 7)))
    assert stored.tuples("m/i") == [(1, 1, None), (2, 2, 7)]


def test_a_keyed_table_is_rewritten_once_most_rows_are_replaced(stored):
    stored.declare(appending('primary_key="id", retention={"versions": 1}'), INCREMENTAL)
    stored.feed(rate=1)
    for turn in range(4):
        stored.load([{"id": n, "t": turn, "v": turn} for n in range(1100 + turn)])
    sql = "select count(*) as n, min(v) as v from {}"
    assert [stored.json("query", sql.format(name)) for name in ("s.e", "m.i")] == [[{"n": 1103, "v": 3}]] * 2


def test_a_quarantined_delta_leaves_the_watermark(stored):
    stored.declare(appending('checks=[check("unique", columns=["id"])]'))
    stored.load(events((1, 1)))
    stored.feed(events((1, 2)))
    bad = stored.attempts(code=1)["s/e"]["materialization"]
    assert stored.tuples("s/e", "--at", bad) == [(1, 1), (1, 2)]
    stored.load(events((2, 3)))
    assert (resumed_from(stored), stored.tuples("s/e")) == ("1", [(1, 1), (2, 3)])
    assert mentions(stored.fails("release", "s/e", bad), "is a delta", "no longer latest")


def test_a_raw_source_survives_drift(stored):
    stored.declare('raw("r/a", mode="append", cursor="t", primary_key="id", run=lambda ctx: fed())')
    records = [{"id": 1, "t": 1, "x": {"a": [1]}}, {"id": 2, "t": 2, "x": "text", "X": None}]
    stored.load(records[:1])
    stored.load(records)
    assert [row["payload"] for row in stored.rows("r/a")] == records
    assert stored.run() == {"r/a": "unchanged"}
