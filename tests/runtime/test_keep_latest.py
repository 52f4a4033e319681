"""`ctx.keep_latest`: a producer that knows its source has not changed."""

import shutil

import pytest

PRODUCER = """
    def load(ctx):
        stamp, rows = fed()
        if ctx.state.get("stamp") == stamp and ctx.keep_latest():
            return
        ctx.state["stamp"] = stamp
        ctx.emit(rows)
"""
BY_KEY = 'partitioning={"by": "key", "column": "id"}'


@pytest.mark.parametrize("fields", ["", BY_KEY, 'mode="append", primary_key="id"'], ids=["whole", "split", "append"])
def test_it_stands_only_while_the_latest_can(project, fields):
    project.declare(PRODUCER, f'source("s/a", run=load, {fields})')

    def run(stamp, value, *arguments):
        project.load((stamp, [{"id": 1, "v": value}]), *arguments)
        return project.rows("s/a")[0]["v"]

    assert [run(1, "a"), run(1, "unread"), run(2, "b"), run(2, "c", "--force")] == ["a", "a", "b", "c"]
    assert [run(2, "d", "s/a", "--full-refresh"), run(2, "unread")] == ["d", "d"]
    project.edit("ctx.emit(rows)", "ctx.emit(list(rows))")
    assert run(2, "e") == "e"
    if "append" not in fields:
        shutil.rmtree(project.root / "warehouse")
        assert run(2, "f") == "f"


def test_a_partition_that_was_quarantined_is_read_again(project):
    project.declare(PRODUCER, f'source("s/a", run=load, {BY_KEY}, checks=[check("not_null", columns=["v"])])')
    project.load((1, [{"id": 1, "v": 1}, {"id": 2, "v": 1}]))
    for _ in range(2):
        assert project.load((2, [{"id": 1, "v": 2}, {"id": 2, "v": None}]), code=1)["s/a", "2"] == "quarantined"


def test_rows_after_it_are_an_error(project):
    project.declare('source("s/a", run=lambda ctx: (ctx.keep_latest(), [{"id": 1}])[1])')
    project.run()
    assert "though ctx.keep_latest() gave True" in project.fails("run")
