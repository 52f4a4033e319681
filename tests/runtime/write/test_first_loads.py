"""A large first load with a key, which skips staging, leaves the same table as a small one."""

import pytest

ROWS = 5000
PIPELINE = """
    def rows(ctx):
        first, more, gone = fed()
        ctx.emit({"id": n, "t": n, "pad": f"{n:01000}"} for n in range(first))
        ctx.emit(more)
        if gone:
            ctx.delete(gone)

    source("s/a", mode="append", cursor=CURSOR, primary_key="id", run=rows)
    model("m/i", mode="incremental", cursor="s/a", primary_key="id", sql='select id, t from {{ delta("s/a") }}')
"""


@pytest.fixture(params=['"t"', "None"])
def loading(stored, request):
    stored.declare(PIPELINE.replace("CURSOR", request.param))
    return stored


def summary(project, table="s.a"):
    return tuple(project.json("query", f"select count(*) as n, max(t) as m from {table}")[0].values())


def test_later_deltas_replace_its_rows(loading):
    loading.load((ROWS, [], []))
    loading.feed((ROWS, [{"id": 7, "t": ROWS + 1, "pad": "new"}], [8]))
    found = loading.attempts()["s/a"]
    assert (found["rows_written"], found["rows_deleted"]) == (1, 1)
    assert summary(loading) == summary(loading, "m.i") == (ROWS - 1, ROWS + 1)
    loading.json("rollback", "s/a")
    assert summary(loading) == summary(loading, "m.i") == (ROWS, ROWS - 1)


def test_a_repeated_key_is_picked_and_leaves_no_second_dataset(loading):
    loading.load((ROWS, [{"id": 7, "t": 7, "pad": "last"}], []))
    assert loading.json("query", "select pad from s.a where id = 7") == [{"pad": "last"}]
    assert summary(loading) == (ROWS, ROWS - 1)
    assert len(list(loading.root.glob("warehouse/dev/s_a_*"))) == (loading.kind == "files")


def test_a_delete_in_the_same_attempt(loading):
    loading.load((ROWS, [], [7]))
    assert summary(loading) == (ROWS - 1, ROWS - 1)


def test_a_null_key_is_refused(loading):
    loading.feed((ROWS, [{"id": None, "t": 1, "pad": ""}], []))
    assert "(id) is null" in loading.fails("run")
