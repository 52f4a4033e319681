"""A whole copy is unchanged exactly when it has the same rows, whichever test finds that out."""

import datetime as dt
import json
import sqlite3
from decimal import Decimal

import pytest

from puppi.plugin import Column
from puppi.runtime.write.sameness import by_write_hashes
from puppi_adapter_postgres.row_hash import RowHash
from support.column_types import use_types

PIPELINE = """
    def rows(ctx):
        for page in fed():
            ctx.emit(page)

    source("s/a", run=rows)
    model("m/b", sql='select * from {{ input("s/a") }}')
"""
A, B = {"n": 1, "t": "a"}, {"n": 2, "t": "b"}
DAY, HOURS = dt.timedelta(days=1), dt.timedelta(hours=23)


def statuses(project, *copies):
    return [project.load(pages)["s/a"] for pages in copies][1:]


def latest_hash(project, key="s/a"):
    with sqlite3.connect(project.root / ".puppi/state.db") as state:
        query = "select content from materializations where asset = ? order by id desc"
        return json.loads(state.execute(query, [key]).fetchone()[0])["version"]["content_hash"]


def test_order_batching_and_the_order_of_columns_do_not_count(stored):
    stored.declare(PIPELINE)
    turned = [dict(reversed(row.items())) for row in (A, B, B)]
    assert set(statuses(stored, [[A, B, B]], [[A], [B, B]], [[B, A], [B]], [turned], [[A, B, B]])) == {"unchanged"}
    assert statuses(stored, [[A, B, B]], [[A, A, B]], [[A, B, B]]) == ["materialized"] * 2
    assert stored.rows("m/b") == [A, B, B]


def test_the_same_order_or_a_change_takes_no_content_hash(stored):
    stored.declare(PIPELINE)
    assert statuses(stored, [[A, B]], [[A, B]]) == ["unchanged"]
    assert latest_hash(stored) is None
    assert statuses(stored, [[A, B]], [[A, B | {"t": "c"}]]) == ["materialized"]
    assert latest_hash(stored) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([0.0], [-0.0]),
        ([[0.0]], [[-0.0]]),
        ([None, "a"], ["", "a"]),
        (["a\nb", "c\nd"], ["a\nd", "c\nb"]),
        (['a"\n"b', 'c"\n"d'], ['a"\n"d', 'c"\n"b']),
        ([DAY, HOURS], [DAY, DAY]),
        ([1, 2**32 + 1], [2**32, 2]),
    ],
    ids=ascii,
)
def test_rows_that_a_weak_test_would_take_for_the_same(stored, old, new):
    stored.declare(PIPELINE)
    use_types(stored, "native")
    copies = [[[{"v": value} for value in values]] for values in (old, new)]
    assert statuses(stored, *copies) == ["materialized"]


def test_a_day_is_not_24_hours(stored):
    stored.declare("""
        source("s/a", run=lambda ctx: ctx.query(f"select 1 as n, interval '{fed()}' as span"), types="native")
    """)
    assert statuses(stored, "1 day", "1 day", "24 hours") == ["unchanged", "materialized"]


def test_postgres_respells_json_and_that_is_no_change(project, connect):
    connect("warehouse", "postgres")
    project.declare(PIPELINE)
    copies = [[[{"v": value, "d": Decimal("1.5")}]] for value in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 3})]
    assert statuses(project, *copies) == ["unchanged", "materialized"]


def test_a_model_whose_input_has_changed(stored):
    stored.declare(PIPELINE.replace("select *", "select n"))
    copies = ([A, B], [A, B | {"t": "c"}], [A, A])
    assert [stored.load([rows])["m/b"] for rows in copies] == ["materialized", "unchanged", "materialized"]
    assert latest_hash(stored, "m/b") is None


def test_a_number_s_scale_is_a_change(stored, connect):
    connect("db", "postgres")
    stored.declare('source("s/a", run=lambda ctx: ctx.connection("db").query(f"select {fed()}::numeric as n"))')
    assert statuses(stored, "1.0", "1.0", "1.00") == ["unchanged", "materialized"]


def test_a_partition_that_is_built_again(stored):
    stored.declare('source("s/a", run=lambda ctx: fed(), partitioning={"by": "time", "grain": "day"})')
    found = [stored.load(rows, "--partition", "2026-01-01") for rows in ([A, B], [A, B], [B, A], [A, A])]
    assert [each["s/a", "2026-01-01"] for each in found] == ["materialized", "unchanged", "unchanged", "materialized"]


def test_an_erased_version_is_compared_as_it_is_now(stored):
    stored.declare(PIPELINE)
    stored.load([[A, B]])
    stored.json("erase", "s/a", "--where", "n = 1", "--yes")
    assert stored.load([[B]])["s/a"] == "unchanged"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("a:1", "a:1", True),
        ("a-1", "a-1", True),
        ("a:1", "a:2", False),
        ("a:1", "b:2", None),
        ("a-1", "a-2", None),
        (None, "a:1", None),
        (None, None, None),
    ],
)
def test_what_two_write_hashes_prove(old, new, verdict):
    assert by_write_hashes(old, new) is verdict


def test_a_row_hash_is_blind_to_batches_that_have_line_breaks():
    def hashed(*batches):
        found = RowHash("csv", [Column("t", "string")])
        for rows in batches:
            found.add_csv(b"".join(row + b"\n" for row in rows), len(rows))
        return str(found)

    broken, plain = b'"a""\nb"', b'"c"'
    assert hashed([broken, plain, b""]) == hashed([b"", plain], [broken]) != hashed([broken, plain, plain])
