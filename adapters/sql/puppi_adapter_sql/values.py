"""The values that a driver returns, as exact Arrow arrays."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from puppi import PuppiError
from puppi.plugin import Column, TypePolicy, array_under

DAY = dt.timedelta(days=1)
_DAYS = re.compile(r"(-?\d{1,3}) days?(?: ([-+]?)(\d{1,4}):(\d\d):(\d\d(?:\.\d{1,6})?))?")
_ZERO_DATE = re.compile(r"0000-00-00( 00:00:00(\.0+)?)?")


def array_of(name: str, values: Sequence[Any], policy: TypePolicy) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if dt.timedelta in kinds and not policy.native:
        policy.converted[name] = "interval"
        values = [spelled(value) if isinstance(value, dt.timedelta) else value for value in values]
    array = array_under(name, values, policy)
    if kinds == {Decimal} and isinstance(array.type, pa.JsonType):
        # Too long for a `decimal`, and still numbers.
        texts = pa.array([None if value is None else format(value, "f") for value in values], pa.string())
        return pa.ExtensionArray.from_storage(Column(name, "numeric").arrow_type(), texts)
    return array


def spelled(span: dt.timedelta) -> str:
    """Spell a duration as MySQL spells a TIME."""
    hours, rest = divmod(abs(span), dt.timedelta(hours=1))
    return f"{'-' * (span.days < 0)}{hours:02}{str(rest)[1:]}"


def unpadded(text: str) -> str:
    """Drop the zeros at the end of a fraction, and the point if no digit is left after it."""
    return text.rstrip("0").rstrip(".") if "." in text else text


def as_time(text: str) -> str:
    """Respell an interval that has days, such as `1 day 01:30:00`, as a TIME. Other text is returned as it is."""
    if not (found := _DAYS.fullmatch(text)):
        return text
    days, sign, *clock = found.groups("0")
    hours, minutes, seconds = map(float, clock)
    rest = dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return spelled(int(days) * DAY + (-rest if sign == "-" else rest))


def shortest_floats(values: Sequence[float | None]) -> list[float | None]:
    """Give each 4-byte float the fewest digits that identify it, so that a stored 0.1 is 0.1."""
    return list(pa.array(values, pa.float32()).cast(pa.string()).cast(pa.float64()).to_pylist())


def times_of_day(spans: Sequence[dt.timedelta | None]) -> list[dt.time | None] | None:
    """Convert durations to times of day, or return None if one is negative, or is a day or more."""
    if any(span is not None and span.days for span in spans):
        return None
    return [None if span is None else (dt.datetime.min + span).time() for span in spans]


def real_dates(name: str, values: Sequence[Any], policy: TypePolicy) -> Sequence[Any]:
    """Turn MySQL's zero dates into nulls, and refuse other dates that do not exist. The driver gives both as text."""
    if str not in set(map(type, values)):
        return values
    for value in values:
        if isinstance(value, str) and not _ZERO_DATE.fullmatch(value):
            raise PuppiError(
                f"Column {name!r} holds {value!r}, which is not a real date. Correct it, or read the column as text, "
                f"in a query with cast({name} as char)."
            )
    policy.warn(f"Column {name!r} holds the zero date 0000-00-00, which is read as null.")
    return [None if isinstance(value, str) else value for value in values]
