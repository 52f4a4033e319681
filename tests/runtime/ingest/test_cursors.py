import datetime as dt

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
