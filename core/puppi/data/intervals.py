"""Intervals, which are months, days and microseconds: as Python values, and as text."""

from __future__ import annotations

import datetime as dt
import re
from typing import Any

_HOUR = 3_600_000_000
_TEXT = re.compile(
    r"(?:([+-]?\d+) years? ?)?(?:([+-]?\d+) mon(?:th)?s? ?)?(?:([+-]?\d+) days? ?)?"
    r"(?:([+-]?)(\d+):(\d\d):(\d\d)(?:\.(\d{1,6}))?)?"
)
# Months, days and nanoseconds, as Arrow has them.
Interval = tuple[int, int, int]


def is_interval(value: Any) -> bool:
    return isinstance(value, dt.timedelta) or type(value).__name__ == "MonthDayNano"


def interval_of(value: Any) -> Interval:
    """Convert a `timedelta`, or pyarrow's `MonthDayNano`. The days and the time of a `timedelta` get one sign."""
    if not isinstance(value, dt.timedelta):
        return value.months, value.days, value.nanoseconds
    sign, size = -1 if value.days < 0 else 1, abs(value)
    return (
        0,
        sign * size.days,
        sign * ((size.seconds * 10**6 + size.microseconds) * 1000 + getattr(size, "nanoseconds", 0)),
    )


def python_value(value: Any) -> Any:
    """Return a `MonthDayNano` as a `timedelta`, unless it has months, which have no fixed length."""
    if value is None or value.months or abs(value.days) > 999_000_000:
        return value
    return dt.timedelta(days=value.days, microseconds=value.nanoseconds // 1000)


def interval_text(interval: Interval) -> str:
    """Spell an interval so that DuckDB and Postgres both read it, such as `1 month 2 days 03:04:05.5`."""
    months, days, nanoseconds = interval
    years = int(months / 12)
    counts = {"year": years, "month": months - 12 * years, "day": days}
    words = [f"{count} {unit}{'s' * (abs(count) != 1)}" for unit, count in counts.items() if count]
    if nanoseconds or not words:
        seconds, fraction = divmod(abs(nanoseconds), 10**9)
        clock = f"{'-' * (nanoseconds < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        words.append(f"{clock}.{fraction:09}".rstrip("0") if fraction else clock)
    return " ".join(words)


def parse_interval(text: str) -> Interval:
    """Parse an interval as DuckDB and Postgres print it, or raise ValueError."""
    if not text or not (found := _TEXT.fullmatch(text)):
        raise ValueError(f"{text!r} is not an interval")
    years, months, days, hours, minutes, seconds = (int(found[group] or 0) for group in (1, 2, 3, 5, 6, 7))
    microseconds = hours * _HOUR + (minutes * 60 + seconds) * 10**6 + int((found[8] or "").ljust(6, "0"))
    return 12 * years + months, days, microseconds * (-1000 if found[4] == "-" else 1000)
