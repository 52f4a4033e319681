"""Which units are stale, and why."""

import attrs
import pytest

from puppi import PuppiError
from puppi.engine.planning.requests import Request
from puppi.engine.planning.staleness import first_tainted
from puppi.state.records import AssetMetadata, partition_set_of
from support.records import BY_KEY, DAILY, NOW, inputs, model, planner, source, version

A, B = source(), model()
A1, A2 = version(A, 1), version(A, 3)
DAY_A, DAY_B = source(partitioning=DAILY), model(partitioning=DAILY)
KEY_A, KEY_B = source(partitioning=BY_KEY), model(partitioning=BY_KEY)


def due(found, **request):
    return [unit.label for unit in found.units(Request(**request), NOW) if unit.due]


@pytest.mark.parametrize(
    ("latests", "undone", "expected"),
    [
        ([A1], (), ["never_materialized"]),
        ([A1, version(B, 2, A1)], (), []),
        ([A2, version(B, 2, A1)], (), ["input_newer"]),
        ([A1, version(B, 2)], (), ["input_unconsumed"]),
        ([A1, version(B, 2, A1, code_version="old")], (), ["definition_changed"]),
        ([A1, version(B, 4, A2)], ((2, 3),), ["rollback_unfinished"]),
        ([version(A, 5), version(B, 4, A2)], ((2, 3),), ["input_newer", "rollback_unfinished"]),
        ([A2, version(B, 2, A1, code_version="old")], (), ["input_newer", "definition_changed"]),
    ],
)
def test_the_reasons_of_a_model(latests, undone, expected):
    (unit,), reasons = planner([A, B], *latests, a=AssetMetadata(undone=undone)).verdict(NOW)
    assert (list(unit.reasons), reasons, unit.due) == (expected, expected, bool(expected))


def test_a_source_is_always_due_and_never_stale():
    (unit,), reasons = planner([A], version(A, 1, code_version="old")).verdict(NOW)
    assert (unit.due, reasons) == (True, [])


@pytest.mark.parametrize("flag", ["force", "full_refresh"])
def test_a_forced_run_builds_what_is_current(flag):
    assert due(planner([A, B], A1, version(B, 2, A1)), **{flag: True}) == [None]


def test_an_upstream_with_no_data_is_lacking():
    assert planner([A, B]).unit(None, Request()).lacking == ("s/a",)


def test_latests_of_another_scheme_do_not_count():
    found = planner([A, KEY_B], A1, version(B, 2, A1))
    assert (found.latests, found.verdict(NOW)[1]) == ({}, ["never_materialized"])


def test_a_plain_run_covers_the_periods_that_have_not_run_since_they_closed():
    closed = version(DAY_A, 1, label="2026-01-07")
    read_too_early = version(DAY_A, 2, label="2026-01-08", created_at=NOW.replace(day=8).timestamp())
    found = planner([DAY_A], closed, read_too_early, a=AssetMetadata(first_period="day=2026-01-07"))
    assert due(found) == ["2026-01-08", "2026-01-09", "2026-01-10"]
    assert due(found, span=("2026-01-06", "2026-01-08")) == ["2026-01-06", "2026-01-08"]
    assert due(found, partitions=("2026-01-07",)) == ["2026-01-07"]
    assert due(planner([DAY_A], a=AssetMetadata(first_period="hour=2026-01-07T00"))) == ["2026-01-10"]


def test_a_closed_period_follows_an_unpartitioned_input_only_when_it_is_named():
    found = planner([A, DAY_B], A2, version(DAY_B, 2, A1, label="2026-01-07"))
    assert not found.unit("2026-01-07", Request()).due
    assert due(found, partitions=("2026-01-07",)) == ["2026-01-07"]


def test_only_the_aligned_partition_that_changed_is_stale():
    x, y, newer_y = (version(KEY_A, number, label=label) for number, label in enumerate("xyy", 1))
    assert due(
        planner([KEY_A, KEY_B], x, newer_y, version(KEY_B, 4, x, label="x"), version(KEY_B, 5, y, label="y"))
    ) == ["y"]


@pytest.mark.parametrize(
    ("partitioning", "expected"), [(DAILY, ["2026-01-02"]), (BY_KEY, ["2026-01-01", "2026-01-02"])]
)
def test_a_period_needs_every_upstream_and_a_key_any(partitioning, expected):
    one, other = source(partitioning=partitioning), source("s/z", partitioning=partitioning)
    latests = (
        version(one, 1, label="2026-01-01"),
        version(one, 2, label="2026-01-02"),
        version(other, 3, label="2026-01-02"),
    )
    assert due(planner([one, other, model(deps=["s/a", "s/z"], partitioning=partitioning)], *latests)) == expected


def test_a_partition_that_its_upstream_lost_is_an_orphan():
    x, y = version(KEY_A, 1, label="x"), version(KEY_A, 2, label="y")
    found = planner([KEY_A, KEY_B], x, version(KEY_B, 3, x, label="x"), version(KEY_B, 4, y, label="y"))
    assert (found.orphans(), found.verdict(NOW)[1]) == (["y"], ["rollback_unfinished"])


def test_a_split_is_current_only_with_a_complete_set_of_partitions():
    latests, complete = (
        (A1, version(KEY_B, 2, A1, label="x")),
        AssetMetadata(partition_set=partition_set_of(KEY_B, inputs(A1))),
    )
    assert due(planner([A, KEY_B], *latests)) == [None]
    assert due(planner([A, KEY_B], *latests, b=complete)) == due(planner([A, KEY_B], A1, b=complete)) == []


def test_too_many_partitions_are_refused():
    with pytest.raises(PuppiError, match="limit is 100,000"):
        due(planner([DAY_A], a=AssetMetadata(first_period="day=1700-01-01")))


def test_taint_starts_at_the_first_version_that_follows_only_from_undone_rows():
    states = planner([A, B], A1, a=AssetMetadata(undone=((3, 3),))).states
    also_clean = attrs.evolve(version(B, 4, A2), input_sets=(inputs(A1), inputs(A2)))
    history = [version(B, 6, A2), version(B, 5, A2), also_clean, version(B, 2, A1)]
    assert first_tainted(history, states, history[0]) == 5
