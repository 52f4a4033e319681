"""Producers and schemas, through `run_asset`."""

import dataclasses
import datetime as dt
from decimal import Decimal
from typing import NotRequired, TypedDict

import attrs
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from puppi import CheckResult, PuppiError, check, model, raw, source
from puppi.testing import run_asset

ROWS = [{"id": 1, "note": "a"}, {"id": 2, "note": None}]


@attrs.define
class AttrsRow:
    id: int
    note: str | None


@dataclasses.dataclass
class DataclassRow:
    id: int
    note: str | None


class DictRow(TypedDict):
    id: int
    note: NotRequired[str]


class PydanticRow(pydantic.BaseModel):
    id: int
    note: str | None


CLASSES = [AttrsRow, DataclassRow, DictRow, PydanticRow]
SCHEMAS = [
    *CLASSES,
    {"columns": [{"name": "id", "type": "integer"}, {"name": "note", "type": "string|null"}]},
    pa.schema([pa.field("id", pa.int32(), nullable=False), ("note", pa.string())]),
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_schema_form_is_the_same_contract(schema):
    good = [schema(**row) for row in ROWS] if schema in CLASSES else ROWS
    result = run_asset(source("s/a", schema=schema, run=lambda ctx: good))
    assert (result.rows, [(c.name, c.passed) for c in result.checks]) == (ROWS, [("schema_contract", True)])
    assert not run_asset(source("s/a", schema=schema, run=lambda ctx: [{"id": None, "note": "x"}])).passed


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


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("text", "not a row"),
        ([1], "not a row"),
        ([{"v": object()}], "Column 'v'"),
        ([{"v": "\ud800"}], "not valid Unicode"),
        ([{"_puppi_commit": 1}], "reserved"),
        ([{f"c{n}": 1 for n in range(1501)}], "limit"),
        (pa.table({"v": pa.array([1], pa.timestamp("ns"))}), "nanoseconds"),
    ],
)
def test_what_cannot_be_stored_is_named(rows, words):
    with pytest.raises(PuppiError, match=words):
        run_asset(source("s/a", run=lambda ctx: rows))


_KINDS = [
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(timezones=st.just(dt.UTC)),
    st.decimals(Decimal("-1e20"), Decimal("1e20"), places=6),
    st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans(),
    st.recursive(
        st.text() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
    ),
]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.one_of([st.lists(kind | st.none(), min_size=1, max_size=6) for kind in _KINDS]))
def test_any_column_comes_back_equal(values):
    result = run_asset(source("s/a", run=lambda ctx: [{"v": value} for value in values]))
    assert [row["v"] for row in result.rows] == values


def test_a_custom_check_sees_only_the_output():
    def sees(ctx):
        total = ctx.query(f"select sum(id) as n from {ctx.output}").rows[0]["n"]
        return CheckResult(False, f"{total} {list(ctx.rows) == ROWS} {hasattr(ctx, 'input')}")

    result = run_asset(source("s/a", run=lambda ctx: ROWS, checks=[check(sees, severity="warn")]))
    assert (result.passed, result.checks[0].name, result.checks[0].detail) == (True, "sees", "3 True False")
