import pytest

from support.projects import mentions

VALUES = """
    import enum, uuid
    import numpy as np, pandas as pd, pyarrow as pa

    Colour = enum.StrEnum("Colour", "red blue")
    # For each column: what most rows hold, what one row holds, and how that one is named to `discard`.
    CASES = {
        "gap": ("a", None, [None]),
        "lone_gap": (1, None, None),
        "na": (1, None, [pd.NA]),
        "id": (uuid.UUID(int=1), uuid.UUID(int=2), uuid.UUID(int=2)),
        "flag": (True, False, [np.False_]),
        "blob": (b"a", b"\\xff\\0", b"\\xff\\0"),
        "clock": (dt.time(1), dt.time(2), {dt.time(2)}),
        "whole": (1, 2, np.array([2, 3])),
        "lone": (1, 2, 2),
        "arrow": (1, 2, pa.array([2])),
        "ratio": (0.5, float("nan"), [np.float64("nan"), 7]),
        "colour": (Colour.red, Colour.blue, Colour.blue),
        "record": ({"a": 1}, {"b": [1], "a": 2}, [{"a": 2, "b": [1]}]),
        "price": (Decimal("1.25"), Decimal("2.50"), [Decimal("2.5"), 3]),
        "moment": (dt.datetime(2026, 1, 1), dt.datetime(2026, 1, 2), [pd.Timestamp("2026-01-02"), "2026-01-03 00:00"]),
    }
    if TYPES == "native":
        CASES["span"] = (dt.timedelta(1), dt.timedelta(2, 0, 5), dt.timedelta(2, 0, 5))
        CASES["days"] = ([dt.date(2026, 1, 1)], [dt.date(2026, 1, 2)], [[dt.date(2026, 1, 2)], []])

    @source("s/e", mode="append", cursor="t", types=TYPES)
    def events(ctx):
        if fed() == "load":
            rows = [*CASES, "stays"]
            return [{"t": 1, "row": row, "unset": None, **{c: v[c == row] for c, v in CASES.items()}} for row in rows]
        if not ctx.checkpoint_state:
            ctx.discard("row", [])
            ctx.discard("unset", [1])
            for column, case in CASES.items():
                ctx.discard(column, case[2])
            ctx.checkpoint("discarded")
            raise RuntimeError("cut short")
"""
DISCARDING = """
    @source("s/e", mode="append", cursor="t")
    def events(ctx):
        ctx.discard(*fed("call"))
        return fed()
"""


@pytest.mark.parametrize("types", ["portable", "native"])
def test_every_kind_of_value_is_discarded_through_a_checkpoint(stored, types):
    stored.declare(f"TYPES = {types!r}", VALUES)
    stored.load("load")
    stored.feed("discard")
    assert "cut short" in stored.attempts(code=1)["s/e"]["error"]
    stored.run()
    assert [row["row"] for row in stored.rows("s/e")] == ["stays"]


def test_what_cannot_be_discarded_is_refused_by_name(project):
    project.declare(DISCARDING)
    project.feed([{"t": 1}], call=("t", []))
    project.run()
    assert project.run() == {"s/e": "unchanged"}
    for call, words in (
        (("t", [1j]), "complex"),
        (("t", True), "not integer"),
        ((["t"], [1]), "name"),
        (("u", []), "'u'"),
    ):
        project.feed(call=call)
        assert mentions(project.attempts(code=1)["s/e"]["error"], "ctx.discard", words)
    assert project.tuples("s/e") == [(1,)]


def test_a_row_read_again_with_a_new_column_does_not_double_after_a_discard(stored):
    stored.declare(DISCARDING)
    stored.feed(call=("n", []))
    stored.load([{"t": 1, "n": 1}, {"t": 1, "n": 2}])
    stored.load([{"t": 1, "n": n, "new": "x"} for n in (1, 2, 3)])
    stored.feed(call=("n", [2]))
    stored.load([{"t": 1, "n": n, "new": "x"} for n in (1, 3)])
    assert stored.tuples("s/e") == [(1, 1, None), (1, 3, "x")]
