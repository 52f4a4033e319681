"""Each fast path gives what the plain one does."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from puppi import PuppiError, source
from puppi.testing import run_asset

PARIS = ZoneInfo("Europe/Paris")
ODD = [None, True, 1, 2**63, 0.5, "a", b"a", Decimal("1.5"), (1, 2), {"a": {3}}, np.int64(4), object()]
ODD += [dt.date(2026, 1, 2), dt.datetime(2026, 1, 2), dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS)]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), st.sampled_from(ODD), min_size=1), min_size=1, max_size=3))
def test_a_page_converts_as_its_rows_do(rows):
    def outcome(form):
        try:
            return repr(run_asset(source("s/a", run=lambda ctx: ctx.emit(form(rows * 500)))).rows)
        except PuppiError as error:
            return str(error).splitlines()[0]

    assert outcome(list) == outcome(iter)


def test_instants_are_exact_in_any_zone_and_at_the_edges():
    def stored(*values):
        return [row["t"] for row in run_asset(source("s/a", run=lambda ctx: [{"t": t} for t in values])).rows]

    twice = [dt.datetime(2026, 10, 25, 2, 30, 0, 1, PARIS, fold=fold) for fold in (0, 1)]
    edges = [moment.replace(tzinfo=dt.UTC) for moment in (dt.datetime.min, dt.datetime.max)]
    assert stored(*twice, None, *edges) == [*(moment.astimezone(dt.UTC) for moment in twice), None, *edges]
    with pytest.raises(PuppiError, match="outside the years"):
        stored(dt.datetime.min.replace(tzinfo=PARIS))


def test_rows_written_early_are_all_there_whatever_comes_last(stored, request):
    stored.declare("""
        def ending(last):
            def run(ctx):
                for page in range(8):
                    ctx.emit([{"n": page * 1000 + n, "pad": "x" * 1000} for n in range(1000)])
                ctx.emit(last())
            return run

        source("s/same", run=ending(lambda: {"n": 8000}))
        source("s/wider", run=ending(lambda: {"n": 8000.0, "late": True}))
        source("s/slow", run=ending(lambda: time.sleep(3.5) or {"n": 8000}))
        source("s/broken", run=ending(lambda: 1 / 0))
    """)
    assert stored.run("--jobs", "4", code=1)["s/broken"] == "failed"
    for name in ("same", "wider", "slow"):
        (found,) = stored.json("query", f"select count(*) as n, sum(n) as total, count(pad) as pads from s.{name}")
        assert (found["n"], int(found["total"]), found["pads"]) == (8001, 8000 * 8001 // 2, 8000)
    assert stored.json("query", "select n from s.wider where late") == [{"n": 8000.0}]
    assert stored.json("gc", "--dry-run")["datasets"] == 0
