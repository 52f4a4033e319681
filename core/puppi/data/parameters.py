"""Spells the parameters of a query as JSON, and reads them back with their types.

Text, numbers, booleans, null and lists stand for themselves. Any other value is `{"type", "value"}`.
"""

from __future__ import annotations

import datetime as dt
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from puppi.data.records import Scalar
from puppi.errors import PuppiError

_MICROSECOND = dt.timedelta(microseconds=1)
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "time": dt.time.fromisoformat,
    "uuid": uuid.UUID,
    "microseconds": lambda text: int(text) * _MICROSECOND,
    "object": lambda fields: {name: read_parameter(each) for name, each in fields.items()},
}


def spell_parameter(value: Any) -> Any:
    # A NumPy number or array, as a data frame gives them.
    if type(value).__module__ == "numpy" and value.dtype.kind in "biufUO":
        value = value.tolist()
    if value is None or isinstance(value, bool | str) or (isinstance(value, int) and abs(value) < 2**53):
        return value
    if isinstance(value, list | tuple):
        return list(map(spell_parameter, value))
    if isinstance(value, dict):
        return {"type": "object", "value": {str(name): spell_parameter(each) for name, each in value.items()}}
    if isinstance(value, dt.timedelta):
        return {"type": "microseconds", "value": str(value // _MICROSECOND)}
    if isinstance(value, dt.time | uuid.UUID):
        return {"type": "time" if isinstance(value, dt.time) else "uuid", "value": str(value)}
    if not isinstance(value, int | float | Decimal | bytes | dt.date):
        raise PuppiError(f"A {type(value).__name__} cannot be a parameter. Give text, a number, a date or a list.")
    return {"type": (scalar := Scalar.of(value)).type, "value": scalar.text}


def read_parameter(spelled: Any) -> Any:
    if isinstance(spelled, list):
        return list(map(read_parameter, spelled))
    if not isinstance(spelled, dict):
        return spelled
    try:
        kind, value = spelled["type"], spelled["value"]
        return _PARSERS[kind](value) if kind in _PARSERS else Scalar(kind, value).value
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise PuppiError(
            'A parameter that is an object must be like {"type": "date", "value": "2026-01-31"}.'
        ) from None
