"""History models that replace groups of their rows, and what restarts one."""

import random

import pytest

from support.projects import in_order

MODEL = """
    source("s/batch", run=lambda ctx: [{"step": fed("step")}])

    @model("h/rows", mode="history", deps=["s/batch"])
    def rows(ctx):
        if by := fed("by"):
            ctx.replace_by(by)
        return fed()
"""


def test_emitted_rows_replace_their_groups(stored):
    """Against a list. The first steps only add, so that the table has to gain its hidden key later."""
    stored.declare(MODEL)
    chance, expected = random.Random(15), []
    for step, by in enumerate([[], [], ["a"], ["a", "b"], [], ["b"], ["a"], ["a"]]):
        batch = [{"a": 1, "b": "x", "n": step}] * (step != 6)
        batch += [{"a": chance.choice([1, 2, None]), "b": chance.choice(["x", None]), "n": 0} for _ in batch * 3]
        groups = [[row[name] for name in by] for row in batch]
        expected = [row for row in expected if not by or [row[name] for name in by] not in groups] + batch
        stored.feed(batch, by=by, step=step)
        stored.run()
        assert stored.rows("h/rows") == in_order(expected), step
    stored.feed(step=99)
    assert stored.run()["h/rows"] == "unchanged"

    stored.json("erase", "h/rows", "--where", "a is null", "--yes")
    assert stored.rows("h/rows") == in_order(row for row in expected if row["a"] is not None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('mode="history", primary_key="a"', "no `primary_key`"),
        ('mode="table"', 'mode="history"'),
        ('mode="history"', "'c'"),
    ],
)
def test_groups_that_cannot_be_replaced_are_refused(project, fields, message):
    project.declare(MODEL.replace('mode="history"', fields))
    project.feed([{"a": 1}], by=["c"], step=0)
    assert message in project.attempts(code=1)["h/rows"]["error"]


def test_restart_says_which_full_refresh_empties_it(project):
    kinds = ("named", "selected", "never")
    project.declare(*(f'model("h/{kind}", mode="history", restart="{kind}", sql="select 1 as n")' for kind in kinds))
    project.run()
    project.run("h/*", "--full-refresh")
    assert [len(project.rows(f"h/{kind}")) for kind in kinds] == [2, 1, 2]
    project.run(*(f"h/{kind}" for kind in kinds), "--full-refresh")
    assert [len(project.rows(f"h/{kind}")) for kind in kinds] == [1, 1, 3]
