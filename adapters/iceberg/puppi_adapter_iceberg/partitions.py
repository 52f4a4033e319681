"""Reads and spells the entries of `partition_by`: a column, or a transform of one such as `day(created)`."""

from __future__ import annotations

import re

from puppi import PuppiError

_BY_TIME = re.compile(r"(year|month|day|hour)\((.+)\)")
_BY_SIZE = re.compile(r"(bucket|truncate)\(([1-9]\d{0,8}), (.+)\)")


def parse_entry(entry: str) -> tuple[str, str]:
    """Return an entry's column, and its transform as Iceberg spells it."""
    if found := _BY_TIME.fullmatch(entry):
        return found[2], found[1]
    if found := _BY_SIZE.fullmatch(entry):
        return found[3], f"{found[1]}[{found[2]}]"
    if re.fullmatch(r"\w+\(.*\)", entry):
        raise PuppiError(
            f"`partition_by` has {entry!r}. Write a column, or exactly one of year(column), month(column), "
            "day(column), hour(column), bucket(16, column) and truncate(4, column)."
        )
    return entry, "identity"


def spell_entry(column: str, transform: str) -> str:
    name, _, size = transform.removesuffix("]").partition("[")
    return column if name == "identity" else f"{name}({size}, {column})" if size else f"{name}({column})"
