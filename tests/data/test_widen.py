"""Which type holds the values of several."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from puppi import PuppiError
from puppi.data.columns import TYPES, Column, columns_of
from puppi.data.values import array_of
from puppi.data.widen import (
    common_type,
    holds_exactly,
    merge_columns,
    same_or_text,
    widen,
    widen_columns,
    widen_or_text,
)
from puppi.runtime.ingest.spool import Spool

WIDER = {frozenset({"integer", "float"}): "float", frozenset({"integer", "decimal"}): "decimal"}
EDGES = [
    None,
    True,
    "a",
    1,
    2**53,
    2**53 + 1,
    -(2**53) - 1,
    2**63,
    10**37,
    0.5,
    Decimal("1.5"),
    Decimal("0.001"),
    dt.date.min,
]


def column(kind, scale=0, name="a"):
    return Column(name, kind, scale)


@pytest.mark.parametrize("old", TYPES)
def test_every_pair_of_types(old):
    for new in TYPES:
        expected = new if old in (new, "null") else old if new == "null" else WIDER.get(frozenset({old, new}))
        assert widen(column(old), column(new)) == (expected and column(expected))
        assert widen_or_text(column(old), column(new)) == column(expected or "string")


def test_a_decimal_takes_the_larger_scale():
    assert (
        widen(column("decimal", 2), column("decimal", 5))
        == widen(column("integer"), column("decimal", 5))
        == column("decimal", 5)
    )
    assert common_type(["integer", "float", "decimal"]) is None


@pytest.mark.parametrize(
    ("to", "largest"), [(column("float"), 2**53), (column("decimal"), 10**38 - 1), (column("decimal", 30), 10**8 - 1)]
)
def test_the_largest_number_that_survives(to, largest):
    assert (holds_exactly(to, largest), holds_exactly(to, largest + 1)) == (True, False)


def test_columns_keep_their_order_and_new_ones_follow():
    old, new = [column("integer"), column("string", name="b")], [column("date", name="c"), column("float")]
    assert widen_columns(old, new, "") == (column("float"), old[1], new[0])
    assert merge_columns([old, new], same_or_text) == (column("string"), old[1], new[0])


@pytest.mark.parametrize(
    ("new", "words"), [(column("string"), "'a' is stored as integer"), (column("integer", name="A"), "only in case")]
)
def test_what_cannot_widen_fails_by_name(new, words):
    with pytest.raises(PuppiError, match=f"{words}.*Do this"):
        widen_columns([column("integer")], [new], "Do this.")


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(EDGES), min_size=1, max_size=4))
def test_a_column_gets_the_same_type_in_one_batch_as_in_many(values):
    spool = Spool(None)
    for value in values:
        spool.add(pa.record_batch({"a": array_of("a", [value])}))
    assert spool.columns == columns_of(pa.record_batch({"a": array_of("a", values)}).schema)
