"""How partitions are named. A label is a period, a key's text, or `<null>`."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

import attrs

from puppi.contracts.columns import PLACEHOLDER, Column, widen
from puppi.contracts.context import Partition
from puppi.contracts.errors import PuppiError
from puppi.contracts.jsontext import jsonable, to_json
from puppi.contracts.manifest import Partitioning
from puppi.contracts.tables import Part, Table, add_commits

MAX_PARTITIONS = 10_000
MAX_KEY_LENGTH = 500
NULL_LABEL = "<null>"
_LOOKS_NULL = re.compile(r"\\*<null>")
_GRAINS = {"day": ("%Y-%m-%d", dt.timedelta(days=1)), "hour": ("%Y-%m-%dT%H", dt.timedelta(hours=1))}


def key_label(value: Any) -> str:
    """Text that reads like the null label gains a backslash, so that the two stay apart."""
    if value is None:
        return NULL_LABEL
    text = plain if isinstance(plain := jsonable(value), str) else to_json(plain)
    if len(text) > MAX_KEY_LENGTH:
        raise PuppiError(f"The partition key {text[:40]!r}... is over {MAX_KEY_LENGTH} characters, which is the limit.")
    return f"\\{text}" if _LOOKS_NULL.fullmatch(text) else text


def period_label(moment: dt.datetime, grain: str | None) -> str:
    return moment.astimezone(dt.UTC).isoformat()[: 10 if grain == "day" else 13]


def partition_of(label: str, partitioning: Partitioning) -> Partition:
    if partitioning.by == "key":
        return Partition(None if label == NULL_LABEL else label[1:] if _LOOKS_NULL.fullmatch(label) else label)
    pattern, length = _GRAINS[partitioning.grain or "day"]
    try:
        start = dt.datetime.strptime(label, pattern).replace(tzinfo=dt.UTC)
        if period_label(start, partitioning.grain) == label:
            return Partition(label, start, start + length)
    except (ValueError, OverflowError):
        pass
    example = dt.datetime(2026, 1, 31, 9).strftime(pattern)
    raise PuppiError(f"{label!r} is not a period of an asset partitioned {partitioning}. Write it like {example}.")


def periods(first: str, last: str, partitioning: Partitioning) -> list[str]:
    """The labels from `first` to `last`, inclusive."""
    start, end = (partition_of(label, partitioning).start for label in (first, last))
    assert start and end
    length = _GRAINS[partitioning.grain or "day"][1]
    if (count := (end - start) // length + 1) > MAX_PARTITIONS:
        raise too_many(f"{first} to {last} is {count:,} periods")
    return [period_label(start + step * length, partitioning.grain) for step in range(count)]


def too_many(fact: str) -> PuppiError:
    return PuppiError(
        f"{fact}, and the limit is {MAX_PARTITIONS:,} partitions for an asset. Partition it more coarsely."
    )


def union(tables: Sequence[Table]) -> Table:
    """The rows of several partitions, as one table. While a backfill changes a column's type, it reads as text."""
    merged: dict[str, Column] = {}
    for layout in dict.fromkeys(table.columns for table in tables):
        for column in layout if layout != (PLACEHOLDER,) else ():
            merged[column.name] = widen(merged.get(column.name, column), column) or Column(column.name, "string")
    columns = tuple(merged.values())
    groups: dict[str, list[Part]] = {}
    for part in (part for table in tables for part in table.parts):
        groups.setdefault(part.dataset, []).append(part)
    parts = [
        attrs.evolve(group[0], commits=add_commits((), tuple(span for part in group for span in part.commits or ())))
        for group in groups.values()
    ]
    return Table(columns or (PLACEHOLDER,), tuple(parts))
