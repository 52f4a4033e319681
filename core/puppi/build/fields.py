"""Validators of a declaration's simple fields. Each raises `PuppiError` with the remedy."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from puppi.data.columns import check_names
from puppi.data.records import Scalar
from puppi.errors import PuppiError, suggest
from puppi.project.durations import seconds
from puppi.project.manifest import Partitioning, Retention, stable_name

VISIBILITIES = ("group", "project", "public")
MAX_RETRIES = 100
# Postgres cuts names at 63 bytes, and a schema's name starts with the environment's.
_MAX_NAME_BYTES, _MAX_PREFIX_BYTES = 63, 40
_RESERVED_PREFIXES = ("information_schema", "pg_catalog", "_puppi")


def read_key(key: object) -> str:
    if not isinstance(key, str) or not all(re.fullmatch(r"\w[\w.-]*", part) for part in key.split("/")):
        raise PuppiError(
            "The key must be like 'prefix/name': letters, digits, '_', '-' and '.', with '/' between parts."
        )
    schema, name = stable_name(key)
    if len(name.encode()) > _MAX_NAME_BYTES or len(schema.encode()) > _MAX_PREFIX_BYTES:
        raise PuppiError(
            f"The key is too long. Keep its prefix within {_MAX_PREFIX_BYTES} bytes, and the rest within "
            f"{_MAX_NAME_BYTES}."
        )
    if schema in _RESERVED_PREFIXES:
        raise PuppiError(f"The prefix {schema!r} is reserved. Choose another.")
    return str.__str__(key)


def one_of(value: object, field: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise PuppiError(f"`{field}` cannot be {value!r}.{suggest(value, choices)}")
    return value


def text(value: object, field: str) -> str:
    if not isinstance(value, str) or not value.strip() or re.search("[\0\ud800-\udfff]", value):
        raise PuppiError(f"`{field}` is {value!r}. It must be text that is not empty.")
    return value


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise PuppiError(f"`{field}` is {value!r}. It must be True or False.")
    return value


def items(value: object, field: str) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if not isinstance(value, list | tuple):
        raise PuppiError(f"`{field}` must be a list. Put it in square brackets.")
    return list(value)


def primary_key(value: object) -> tuple[str, ...]:
    return columns(value, "primary_key")


def columns(value: object, field: str) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else items(value, field)
    if not names:
        raise PuppiError(f"`{field}` is empty. Name a column, or leave it out.")
    check_names(names)
    return tuple(names)


def tags(value: object) -> tuple[str, ...]:
    return tuple(sorted({text(tag, "tags") for tag in ([value] if isinstance(value, str) else items(value, "tags"))}))


def column_descriptions(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise PuppiError('Write `column_descriptions` as {"column": "What it holds"}.')
    field = "column_descriptions"
    return {text(name, field): text(words, field) for name, words in value.items() if words not in (None, "")}


def retries(value: object) -> int:
    if type(value) is not int or not 0 <= value <= MAX_RETRIES:
        raise PuppiError(f"`retries` is {value!r}. Use a whole number from 0 to {MAX_RETRIES}.")
    return value


def timeout(value: object) -> float:
    if not (length := seconds(value, "timeout")):
        raise PuppiError("`timeout` is zero. Give a longer duration, or leave it out.")
    return length


def retention(value: object) -> Retention:
    if isinstance(value, Mapping) and set(value) <= {"versions", "days"}:
        versions, days = value.get("versions", Retention().versions), value.get("days")
        if type(versions) is int and versions > 0 and (days is None or (_is_number(days) and days > 0)):
            return Retention(versions, None if days is None else float(days))
    raise PuppiError(f'`retention` is {value!r}. Write {{"versions": 10, "days": 30}}, with positive numbers.')


def partitioning(value: object) -> Partitioning:
    if isinstance(value, Mapping):
        by = one_of(value.get("by"), "partitioning by", ("none", "time", "key"))
        if by == "none" and len(value) == 1:
            return Partitioning()
        if by == "time" and set(value) == {"by", "grain"}:
            return Partitioning(by, grain=one_of(value["grain"], "partitioning grain", ("day", "hour")))
        if by == "key" and set(value) == {"by", "column"}:
            return Partitioning(by, column=text(value["column"], "partitioning column"))
    raise PuppiError('Write `partitioning` as {"by": "time", "grain": "day"}, or {"by": "key", "column": NAME}.')


def cursor_start(value: object) -> Scalar:
    if not (type(value) is str or isinstance(value, dt.date) or _is_number(value)):
        raise PuppiError(f"`cursor_start` is {value!r}. Use a value like the cursor column's: a number, date or text.")
    return Scalar.of(value)


def lookback(value: Any) -> Scalar:
    if not _is_number(value):
        return Scalar("duration", repr(seconds(value, "lookback")))
    if value < 0:
        raise PuppiError(f"`lookback` is {value!r}. It cannot be negative.")
    return Scalar.of(value)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal) and (type(value) is int or math.isfinite(value))
