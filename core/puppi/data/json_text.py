"""Converts Python values to JSON text and back, with no silent loss."""

from __future__ import annotations

import base64
import dataclasses
import datetime as dt
import enum
import json
import math
import uuid
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import attrs

from puppi.data.intervals import interval_of, interval_text, is_interval

Json = dict[str, Any]
MAX_DEPTH = 100


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, a named tuple, or an attrs, dataclass or pydantic object."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value
    if attrs.has(kind):
        return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_fields") and hasattr(value, "model_dump"):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None


def plain_scalar(value: Any) -> Any:
    """Unwrap enums, NumPy and pandas scalars, and the types that are stored as text."""
    if isinstance(value, enum.Enum):
        return plain_scalar(value.value)
    if isinstance(value, uuid.UUID | PurePath):
        return str(value)
    if isinstance(value, dt.time):
        return value.isoformat()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    module, name = type(value).__module__.partition(".")[0], type(value).__name__
    if module == "pandas" and name in ("NaTType", "NAType"):
        return None
    if module == "numpy" and name not in ("datetime64", "timedelta64") and hasattr(value, "tolist"):
        return value.tolist()
    return value


def jsonable(value: Any, depth: int = 0) -> Any:
    """Convert a value to JSON's own types, or raise ValueError. Decimals, dates, NaN and infinities become text."""
    kind = type(value)
    if value is None or kind is str or kind is int or kind is bool:
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over {MAX_DEPTH} levels deep, which is the limit")
    if kind is not dict and kind is not list:
        value = plain_scalar(value)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else json.dumps(value)
        if isinstance(value, Decimal):
            return format(value, "f") if value.is_finite() and abs(value.adjusted()) < 1000 else str(value)
        if isinstance(value, dt.date):
            return value.isoformat()
        if is_interval(value):
            return interval_text(interval_of(value))
    if (fields := fields_of(value)) is not None:
        result = {_key(name): jsonable(item, depth + 1) for name, item in fields.items()}
        if len(result) != len(fields):
            raise ValueError("two of its keys are the same once written as text")
        return result
    if isinstance(value, list | tuple):
        return [jsonable(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((jsonable(item, depth + 1) for item in value), key=_ENCODER.encode)
    raise ValueError(f"JSON has no form for a value of type {kind.__name__}")


def shown(value: Any) -> Any:
    """Convert a row or a report to JSON for output: decimals and times become text, and binary base64."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {name if type(name) is str else _key(shown(name)): shown(item) for name, item in value.items()}
    return [shown(item) for item in value] if isinstance(value, list) else jsonable(value)


def _key(name: Any) -> str:
    plain = jsonable(name)
    return plain if isinstance(plain, str) else _ENCODER.encode(plain)


def _number(text: str) -> float | Decimal:
    number = float(text)
    if len(text) < 16 and "e" not in text.lower():
        return number
    return number if Decimal(repr(number)) == Decimal(text) else Decimal(text)


# Sorted keys make equal values equal text, which the content hash relies on.
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True, allow_nan=False)
_DECODER = json.JSONDecoder(parse_float=_number)


def to_json(value: Any) -> str:
    """Write a value as compact JSON with sorted keys, so that equal values give equal text.

    Decimals, dates, NaN and infinities become text. A value with no JSON form raises `ValueError`.
    """
    return _ENCODER.encode(jsonable(value))


def json_number(text: str) -> float | Decimal:
    """Parse a JSON number from outside, as `parse_float`. It is a float up to 17 digits, and else a `Decimal`."""
    if len(text) < 18 and "e" not in text.lower():
        return float(text)
    exact = Decimal(text)
    fits = len("".join(map(str, exact.as_tuple().digits)).strip("0")) <= 17 and abs(exact.adjusted()) < 308
    return float(text) if fits else exact


def from_json(text: str) -> Any:
    """Parse JSON text. A number that a float would round comes back as a `Decimal`."""
    return _DECODER.decode(text)
