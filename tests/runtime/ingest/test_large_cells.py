"""Rows travel in batches of a bounded size in bytes, however large their cells."""

import subprocess
import sys

import polars as pl
import pyarrow as pa
import pytest

from puppi.data.batches import BATCH_BYTES, slices

CELL = "x" * (BATCH_BYTES // 3)
# The largest process of a command, in kilobytes.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.mark.parametrize("form", ["plain", "view", "list", "struct"])
def test_a_batch_is_cut_by_bytes(form):
    values = ["a"] * 56 + [CELL] * 8
    array = {
        "plain": lambda: pa.array(values),
        "view": lambda: pa.chunked_array(pl.Series(values)).chunk(0),
        "list": lambda: pa.array([[value] for value in values]),
        "struct": lambda: pa.array([{"a": value} for value in values]),
    }[form]()
    assert [len(piece) for piece in slices(pa.record_batch({"v": array}), 1000)] == [32, 16, 8, 2, 2, 2, 2]


@pytest.mark.long
def test_memory_does_not_follow_the_number_of_large_cells(stored, connect):
    connect("db", "postgres")
    connect("out", "files")
    stored.declare("""
        def rows(ctx):
            for n in range(1040):
                yield {"n": n, "v": "x" if n < 1000 else f"{n:05}" * 4_000_000}

        source("s/a", run=rows)
        model("m/sql", sql='select * from {{ input("s/a") }}')
        model("m/read", run=lambda ctx: ({"n": len(r["v"])} for r in ctx.query(f"select * from {ctx.input('m/sql')}")))
        destination("d/file", from_="m/sql", connection="out", write="replace", path="a.parquet")
        destination("d/table", from_="m/sql", connection="db", write="replace", table="t")
        source("s/back", run=lambda ctx: ctx.connection("db").query("select * from t"))
    """)
    for command in (["run", "s/a+"], ["run", "s/back"], ["show", "s/back", "--json", "--limit", "2000"]):
        puppi = [sys.executable, "-m", "puppi_cli", "-C", str(stored.root), *command]
        peak = int(subprocess.run([sys.executable, "-c", PEAK, *puppi], check=True, capture_output=True).stdout)
        # The cells are 800 MB in all.
        assert peak < 750_000, command
    assert stored.json("query", "select sum(n) as n from m.read") == [{"n": 1000 + 40 * 20_000_000}]
