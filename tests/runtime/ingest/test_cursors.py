import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from puppi import source
from puppi.build import fields
from puppi.data.records import Scalar
from puppi.data.versions import Watermark
from puppi.project.enums import Mode, Role
from puppi.project.manifest import AssetSpec
from puppi.runtime.ingest.cursors import resume_from
from puppi.runtime.ingest.text_order import split
from puppi.testing import run_asset
from support.pipelines import appending, events, resumed_from


def test_a_tie_at_the_watermark_lands_once(stored):
    stored.declare(appending())
    stored.load(events((1, 5)))
    assert resumed_from(stored) == "None"
    assert stored.load(events((1, 5), (2, 5))) == {"s/e": "materialized"}
    assert resumed_from(stored) == "5"
    assert stored.run() == {"s/e": "unchanged"}
    assert stored.run("--force") == {"s/e": "materialized"}
    assert stored.tuples("s/e") == [(1, 5), (2, 5)]
    stored.load(events((2, 5), (2, 5), (3, 6), (3, 6)))
    assert stored.tuples("s/e") == [(1, 5), (2, 5), (2, 5), (3, 6), (3, 6)]
    assert stored.assets()["s/e"]["latest"]["row_count"] == 5


def test_with_a_key_the_greatest_cursor_wins_and_then_the_last(stored):
    stored.declare(appending('primary_key="id"'))
    stored.load(events((1, 5, "a"), (2, 7, "new"), (2, 6, "old"), (3, 1, "x"), (3, 1, "y")))
    stored.load(events((1, 5, "b"), (2, 6, "older")))
    assert stored.tuples("s/e") == [(1, 5, "b"), (2, 7, "new"), (3, 1, "y")]
    assert stored.load(events((1, 5, "a"))) == {"s/e": "materialized"}
    assert stored.run() == {"s/e": "unchanged"}
    assert (stored.tuples("s/e")[0], resumed_from(stored)) == ((1, 5, "a"), "7")
    stored.feed(events((None, 9, "z")))
    assert "is null" in stored.fails("run")


def test_many_rows_on_one_cursor_value_keep_the_state_small(stored):
    stored.declare("""
        import pyarrow as pa
        source("s/e", mode="append", cursor="t", run=lambda ctx: pa.table({"id": range(fed()), "t": [5] * fed()}))
    """)
    stored.load(100_000)
    stored.feed(100_001)
    assert stored.attempts()["s/e"]["rows_written"] == 1
    assert sum(file.stat().st_size for file in stored.root.glob(".puppi/state.db*")) < 500_000


def test_text_cursors_compare_as_instants(stored):
    stored.declare(appending('primary_key="id", lookback="1h"'))
    stored.load(events((1, "2026-01-01T09:00:00Z", "later"), (1, "2026-01-01T10:00:00+02:00", "earlier")))
    stored.load(events((1, "2026-01-01T10:30:00+02:00", "still earlier")))
    assert stored.tuples("s/e") == [(1, "2026-01-01T09:00:00Z", "later")]
    assert resumed_from(stored) == "'2026-01-01T08:00:00Z'"


def test_cursor_start_and_lookback_are_typed_and_catch_late_rows(stored):
    stored.declare(appending('cursor_start="2026-01-01", lookback="2d", schema=cols(id="integer", t="date")'))
    stored.load(events((1, "2026-01-09"), (2, dt.date(2026, 1, 10))))
    assert resumed_from(stored) == "datetime.date(2026, 1, 1)"
    stored.load(events((1, "2026-01-09"), (3, "2026-01-08")))
    assert stored.load([]) == {"s/e": "unchanged"}
    assert resumed_from(stored) == "datetime.date(2026, 1, 8)"
    assert [row["id"] for row in stored.rows("s/e")] == [1, 2, 3]


def test_a_null_cursor_is_an_error(project):
    project.declare(appending())
    project.feed(events((1, 1), (2, None)))
    assert "'t' is null in row 2" in project.fails("run")


def test_rows_whose_cursor_is_empty_text_land_once(stored):
    stored.declare(appending())
    stored.load(events((1, "")))
    assert (stored.run(), stored.tuples("s/e")) == ({"s/e": "unchanged"}, [(1, "")])


ASCENDING = {
    "zoned": [f"2026-01-01T{time}" for time in ("00:00:00.123456Z", "02:00:00.12345600001+02:00", "00:00:00.1234561Z")],
    "naive": [f"2026-01-01 00:00:00{tail}" for tail in ("", ".000000001", ".00000001")],
    "fraction": ["9.1234567891", "9.1234567892", "10.1"],
    "negative": ["-1.00000000012", "-1.00000000011", "-1"],
    "long": ["9" * 40, "1" + "0" * 55, "1" + "0" * 54 + "1"],
    "big": [2**63 - 1, 2**63, 2**63 + 1],
}


def test_cursors_that_differ_only_in_their_last_digit_do_not_tie(stored):
    stored.declare(f"""
        for name in {list(ASCENDING)}:
            def read(ctx, name=name):
                ctx.log(f"from {{ctx.cursor_from}}")
                return fed()[name]
            source(f"s/{{name}}", mode="append", cursor="t", primary_key="id", run=read)
    """)

    def load(*rows):
        stored.load({name: events(*((id, ts[n], n) for id, n in rows)) for name, ts in ASCENDING.items()})

    load((1, 1), (1, 0), (2, 0))
    load((1, 0), (2, 1), (3, 2), (3, 1))
    load((2, 0), (3, 1))
    winners = " union all ".join(f"select id, v from s.{name}" for name in ASCENDING)
    found = stored.json("query", f"select distinct id, v from ({winners}) t order by id")
    assert found == [{"id": 1, "v": 1}, {"id": 2, "v": 1}, {"id": 3, "v": 2}]
    assert {line["message"] for line in stored.json("logs")} >= {f"from {ts[2]}" for ts in ASCENDING.values()}


@given(st.lists(st.from_regex(r"-?[019]{1,32}(\.[019]{1,12})?", fullmatch=True), min_size=2, max_size=2))
def test_number_text_of_any_length_orders_as_numbers(texts):
    left, right = zip(*(each.to_pylist() for each in split(pa.array(texts), "decimal")), strict=True)
    first, second = map(Decimal, texts)
    assert (left < right, left == right) == (first < second, first == second)


@pytest.mark.parametrize(
    ("watermark", "order", "lookback", "expected"),
    [
        ("2026-01-01T00:00:01.123456789Z", "timestamptz", "1s", "2026-01-01T00:00:00.123456789Z"),
        ("9" * 40, "decimal", 1, "9" * 39 + "8"),
        ("000100", "decimal", 5, "000095"),
        ("1.000000001", "decimal", 1, "0.000000001"),
        (Decimal("9" * 38), "decimal", 1, Decimal("9" * 37 + "8")),
        (dt.date.min, "date", "1d", None),
    ],
)
def test_lookback_keeps_every_digit(watermark, order, lookback, expected):
    asset = AssetSpec(key="s/e", role=Role.SOURCE, mode=Mode.APPEND, lookback=fields.lookback(lookback))
    assert resume_from(asset, Watermark(Scalar.of(watermark), order)) == expected


def test_a_cursor_start_past_64_bits_is_typed():
    declared = {"schema": {"columns": [{"name": "t", "type": "decimal"}]}, "cursor_start": 2**70}
    asset = source("s/e", mode="append", cursor="t", run=lambda ctx: [{"t": ctx.cursor_from}], **declared)
    assert run_asset(asset).rows == [{"t": Decimal(2**70)}]


def test_numbers_that_compare_as_text_are_named(project):
    project.declare(appending())
    project.load(events((1, "-"), (2, "9")))
    project.load(events((3, "10")))
    assert "'10' comes before the watermark '9'" in project.puppi("logs").out


def test_a_row_at_the_watermark_whose_columns_differ(stored):
    cases = {
        # The first load, the second, and the rows that result.
        "kinds": ([{"clicked": "x"}], [{"bought": "y"}], 2),
        "beside": ([{"n": 1}], [{"n": 1, "new": 2}, {"n": 1}], 2),
        "added": ([{"n": 1}], [{"n": 1, "new": 2}], 1),
        "dropped": ([{"n": 1, "old": 2}], [{"n": 1}], 1),
        "mixed": ([{"n": 1, "old": 2}, {"n": 1}], [{"n": 1, "new": 2}, {"n": 1, "new": 3}], 3),
        "keyed": ([{"n": 1}], [{"n": 1, "new": 2}], 1),
    }
    stored.declare(f"""
        for name in {list(cases)}:
            key = {{"primary_key": "n"}} if name == "keyed" else {{}}
            source(f"s/{{name}}", mode="append", cursor="t", run=lambda ctx, name=name: fed()[name], **key)
    """)
    for turn in (0, 1):
        stored.load({name: [{"t": 1, **row} for row in case[turn]] for name, case in cases.items()})
    warned = {(line["asset"], line["message"][:6]) for line in stored.json("logs") if line["level"] == "warn"}
    taken, kept = ("added", "dropped", "mixed"), ("kinds", "mixed")
    assert warned == {(f"s/{name}", "Taken ") for name in taken} | {(f"s/{name}", "Stored") for name in kept}
    again = {key: (attempt["status"], attempt["row_count"]) for key, attempt in stored.attempts().items()}
    assert again == {f"s/{name}": ("unchanged", case[2]) for name, case in cases.items()}
    assert stored.rows("s/keyed") == [{"t": 1, "n": 1, "new": 2}]


def test_a_large_integer_cursor_is_never_rounded_beside_a_float(stored):
    stored.declare(appending())
    stored.load(events((1, 2**53), (2, 2**53 + 1)))
    assert (stored.run(), resumed_from(stored)) == ({"s/e": "unchanged"}, str(2**53 + 1))
    for rows, words in (
        (events((3, 0.5)), "cannot hold 9007199254740993"),
        (events((3, 0.5), (4, 2**53 + 1)), "cursor"),
    ):
        stored.feed(rows)
        assert words in stored.fails("run")
