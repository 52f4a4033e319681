"""How partitions are labelled."""

import datetime as dt

import pytest

from puppi import PuppiError
from puppi.project.partitions import key_label, partition_of, period_label, periods
from support.records import BY_KEY, DAILY, NOW


@pytest.mark.parametrize(
    ("value", "label", "key"),
    [
        (None, "<null>", None),
        ("<null>", "\\<null>", "<null>"),
        ("\\<null>", "\\\\<null>", "\\<null>"),
        ("", "", ""),
        (7, "7", "7"),
        (True, "true", "true"),
        (dt.date(2026, 1, 2), "2026-01-02", "2026-01-02"),
    ],
)
def test_a_key_and_its_label(value, label, key):
    assert (key_label(value), partition_of(label, BY_KEY).key) == (label, key)


def test_periods_are_in_utc_and_cross_a_leap_day():
    assert period_label(dt.datetime.fromisoformat("2026-01-01T00:30+02:00"), "hour") == "2025-12-31T22"
    assert periods("2024-02-28", "2024-03-01", DAILY) == ["2024-02-28", "2024-02-29", "2024-03-01"]
    assert partition_of("2026-01-09", DAILY).end == NOW.replace(hour=0)


@pytest.mark.parametrize("label", ["2026-1-2", "2026-02-30", "2026-01-02T03", "9999-12-31", ""])
def test_what_is_no_period(label):
    with pytest.raises(PuppiError, match="Write it like 2026-01-31"):
        partition_of(label, DAILY)
