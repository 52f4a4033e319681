"""Durations: a `timedelta`, or text such as `10m` or `1h30m`."""

from __future__ import annotations

import datetime as dt
import re

from puppi.errors import PuppiError

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = r"(\d{1,9}(?:\.\d+)?)\s*(ms|[smhdw])\s*"


def seconds(value: object, field: str) -> float:
    """Read a duration as seconds: a `timedelta` that is not negative, or text such as `90s` or `1h30m`.

    Anything else raises a `PuppiError`, in which `field` names the value.
    """
    if isinstance(value, dt.timedelta) and value >= dt.timedelta(0):
        return value.total_seconds()
    if isinstance(value, str) and re.fullmatch(f"(?:{_TERM})+", value.strip()):
        return float(sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, value)))
    raise PuppiError(f"`{field}` is {value!r}, which is not a duration. Use a timedelta, or text like '90s' or '2h'.")
