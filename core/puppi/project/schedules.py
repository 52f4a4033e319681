"""Validates schedules, and works out when they fire. croniter alone accepts some that never do."""

from __future__ import annotations

import datetime as dt
import functools
import re
from collections.abc import Mapping

from puppi.errors import PuppiError, suggest

_EVERY = {"m": 59, "h": 23, "d": 31}
_ALIGNED = {"m": "*/{} * * * *", "h": "0 */{} * * *", "d": "0 0 */{} * *"}
# More than any change of the clocks.
_SHIFT = dt.timedelta(hours=3)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 7, _DAYS),
)
_TERM = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/(\d{1,3}))?", re.ASCII)


def read_schedule(schedule: object) -> dict[str, str]:
    shapes = ({"every"}, {"cron"}, {"every", "timezone"}, {"cron", "timezone"})
    if not isinstance(schedule, Mapping) or set(schedule) not in shapes:
        raise PuppiError('Write `schedule` as {"every": "15m"}, or {"cron": "0 6 * * fri", "timezone": "UTC"}.')
    found = dict(schedule)
    if isinstance(every := found.get("every"), dt.timedelta):
        units = (("d", dt.timedelta(days=1)), ("h", dt.timedelta(hours=1)), ("m", dt.timedelta(minutes=1)))
        found["every"] = next((f"{every // size}{unit}" for unit, size in units if not every % size), str(every))
    if not all(isinstance(value, str) for value in found.values()):
        raise PuppiError(f"The values of `schedule` must be text, and it is {schedule!r}.")
    if "cron" in found:
        _check_cron(found["cron"])
    elif (
        not (match := re.fullmatch(r"([0-9]{1,2})([mhd])", found["every"])) or not 0 < int(match[1]) <= _EVERY[match[2]]
    ):
        raise PuppiError(f"`schedule` has every={found['every']!r}. Use 1m to 59m, 1h to 23h, 1d to 31d, or a cron.")
    return found


def _check_cron(expression: str) -> None:
    fields = expression.lower().split()
    if len(fields) != len(_FIELDS):
        raise PuppiError(f"The `schedule` cron {expression!r} needs five fields: minute, hour, day, month and weekday.")
    for text, (name, low, high, names) in zip(fields, _FIELDS, strict=True):
        if not all(_values(term, low, high, names) for term in text.split(",")):
            raise PuppiError(
                f"The `schedule` cron {expression!r} has the bad {name} {text!r}. "
                f"Use *, values from {low} to {high}, rising ranges, lists or steps."
            )
    # With a weekday too, cron fires on either, so only the day and month alone can rule every date out.
    if fields[4] == "*" and not _has_a_date(_spelled_out(expression)):
        raise PuppiError(f"The `schedule` cron {expression!r} never fires. Choose a date that exists.")


@functools.lru_cache(1024)
def _has_a_date(expression: str) -> bool:
    from croniter import CroniterError, croniter

    try:
        croniter(expression, dt.datetime(2000, 1, 1, tzinfo=dt.UTC), max_years_between_matches=9).get_next()
    except CroniterError:
        return False
    return True


def _values(term: str, low: int, high: int, names: tuple[str, ...]) -> range:
    """Return the values of one term of a field, or none if it is not valid."""
    if not (match := _TERM.fullmatch(term)) or (match[3] and not 0 < int(match[3]) <= high + 1):
        return range(0)
    ends = [end for end in match.groups()[:2] if end]
    numbers = [int(end) if end.isdigit() else names.index(end) + low if end in names else -1 for end in ends]
    if ends[1:] == ["sun"] and numbers[0] > 0:
        numbers[1] = 7
    if not all(low <= number <= high for number in numbers):
        return range(0)
    first = numbers[0] if numbers else low
    # A step with no end goes to the end of the field, which for a week is Saturday.
    open_end = max(first, high - (names is _DAYS)) if match[3] or not numbers else first
    return range(first, (numbers[1] if len(numbers) > 1 else open_end) + 1, int(match[3] or 1))


def _spelled_out(expression: str) -> str:
    """Turn ranges and steps into lists. croniter takes a range of one value, such as `9-9`, for all of them."""
    fields = []
    for text, (_, low, high, names) in zip(expression.lower().split(), _FIELDS, strict=True):
        terms = text.split(",")
        values = {value for term in terms for value in _values(term, low, high, names)}
        listed = ",".join(map(str, sorted({value % 7 for value in values} if names is _DAYS else values)))
        # Left as they are, since a star in the day or the weekday decides how the two combine.
        fields.append(",".join([*(term for term in terms if term.startswith("*")), listed]) if text != "*" else text)
    return " ".join(fields)


def zone_of(schedule: Mapping[str, str]) -> dt.tzinfo:
    import zoneinfo

    name = schedule.get("timezone", "UTC")
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise PuppiError(f"There is no time zone {name!r}.{suggest(name, zoneinfo.available_timezones())}") from None


def next_fire(schedule: Mapping[str, str], after: dt.datetime) -> dt.datetime:
    """Return the first moment of a schedule that is later than `after`, in UTC."""
    every = schedule.get("every", "")
    expression = _ALIGNED[every[-1]].format(int(every[:-1])) if every else schedule["cron"]
    return _next_fire(expression, zone_of(schedule), after.astimezone(dt.UTC).replace(second=0, microsecond=0))


@functools.lru_cache(1024)
def _next_fire(expression: str, zone: dt.tzinfo, after: dt.datetime) -> dt.datetime:
    """croniter steps through wall times only. Which moments those are is settled here.

    A schedule for every hour follows the real hours. Any other fires once for each wall time, even one that a change
    of the clocks repeats or skips.
    """
    from croniter import croniter

    changing = (after - _SHIFT).astimezone(zone).utcoffset() != (after + _SHIFT).astimezone(zone).utcoffset()
    now = after.astimezone(zone).replace(tzinfo=None, fold=0)
    minute, hour, day, month, weekday = _spelled_out(expression).split()
    if weekday != "*" and not _has_a_date(f"0 0 {day} {month} *"):
        day = "*"
    times = croniter(f"{minute} {hour} {day} {month} {weekday}", now - _SHIFT * changing, max_years_between_matches=9)
    hourly = times.expanded[1] == ["*"] or len(times.expanded[1]) == 24
    found: list[dt.datetime] = []
    while True:
        wall: dt.datetime = times.get_next(dt.datetime)
        moments = [wall.replace(tzinfo=zone, fold=fold).astimezone(dt.UTC) for fold in (0, 1)]
        if hourly:
            moments = [moment for moment in moments if moment.astimezone(zone).replace(tzinfo=None) == wall]
        found += [moment for moment in (moments if hourly else moments[:1]) if moment > after]
        if found and (not changing or wall > now + _SHIFT):
            return min(found)
