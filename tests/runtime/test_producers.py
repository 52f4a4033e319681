"""Producers, through `run_asset`."""

import attrs
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from puppi import PuppiError, model, raw, source
from puppi.testing import run_asset

ROWS = [{"id": 1, "note": "a"}, {"id": 2, "note": None}]


@attrs.define
class AttrsRow:
    id: int
    note: str | None


def yielding(ctx):
    yield ROWS[0]
    yield ROWS[1:]


async def awaiting(ctx):
    ctx.emit(ROWS[0])
    return ROWS[1:]


async def yielding_later(ctx):
    for row in ROWS:
        yield row


def reusing_one_dict(ctx):
    shared = {}
    for row in ROWS:
        shared.update(row)
        ctx.emit([shared])


@pytest.mark.parametrize(
    "run",
    [
        yielding,
        awaiting,
        yielding_later,
        reusing_one_dict,
        lambda ctx: pa.Table.from_pylist(ROWS),
        lambda ctx: pl.DataFrame(ROWS),
        lambda ctx: pd.DataFrame(ROWS),
        lambda ctx: ctx.query("select 1 as id, $1 as note union all select 2, null order by 1", ["a"]),
    ],
)
def test_every_way_to_give_rows(run):
    assert run_asset(source("s/a", run=run)).rows == ROWS


def test_inputs_connections_and_result_forms():
    @model("m/a")
    def forms(ctx):
        result = ctx.query(f"select * from {ctx.input('s/a')} order by id")
        assert result.rows == list(result) == result.arrow().to_pylist() == result.polars().to_dicts() == ROWS
        assert result.df()["id"].tolist() == [1, 2]
        ctx.log("read")
        return [{"said": ctx.connection("api").upper()}]

    result = run_asset(forms, inputs={"s/a": ROWS}, connections={"api": "fake"})
    assert (result.rows, result.logs) == ([{"said": "FAKE"}], ["read"])
    with pytest.raises(PuppiError, match="Add its rows to `inputs`"):
        run_asset(forms)


def test_a_decorated_function_is_a_function_and_a_key():
    @source("s/a", schema=AttrsRow)
    def upstream(ctx):
        return "plain"

    downstream = model("m/b", sql=lambda ctx: f"select count(note) as n from {ctx.input(upstream)}")
    assert (upstream(None), run_asset(downstream, inputs={upstream: []}).rows) == ("plain", [{"n": 0}])


def test_a_raw_source_keeps_records_whole():
    records = [{"a": 1}, {"a": "x", "A": [1]}]
    assert run_asset(raw("r/a", run=lambda ctx: records)).rows == [{"payload": record} for record in records]
