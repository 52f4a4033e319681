"""Names partitions. A partition's label is a period, a key's text, or `<null>`."""

from __future__ import annotations

import datetime as dt
import re
from typing import Any

import attrs

from puppi.data.json_text import jsonable, to_json
from puppi.errors import PuppiError
from puppi.project.manifest import Partitioning

# Ten years have 87,672 hours.
MAX_PARTITIONS = 100_000
MAX_KEY_LENGTH = 500
NULL_LABEL = "<null>"
_LOOKS_NULL = re.compile(r"\\*<null>")
_GRAINS = {"day": ("%Y-%m-%d", dt.timedelta(days=1)), "hour": ("%Y-%m-%dT%H", dt.timedelta(hours=1))}


@attrs.frozen
class Partition:
    """The slice of an asset that an attempt builds, as `ctx.partition` gives it."""

    # A period's label, such as `2026-01-31` or `2026-01-31T09`. By key, it is the key as text, or None for null.
    key: Any
    # The first moment of a period, in UTC. It is None for a partition by key.
    start: dt.datetime | None = None
    # The moment at which the next period starts, in UTC. It is None for a partition by key.
    end: dt.datetime | None = None


def key_label(value: Any) -> str:
    """Return the label of a key. Text that reads like the null label gains a backslash, to keep the two apart."""
    if value is None:
        return NULL_LABEL
    text = plain if isinstance(plain := jsonable(value), str) else to_json(plain)
    if len(text) > MAX_KEY_LENGTH:
        raise PuppiError(f"The partition key {text[:40]!r}... is over {MAX_KEY_LENGTH} characters, which is the limit.")
    return f"\\{text}" if _LOOKS_NULL.fullmatch(text) else text


def period_label(moment: dt.datetime, grain: str | None) -> str:
    return moment.astimezone(dt.UTC).isoformat()[: 10 if grain == "day" else 13]


def partition_of(label: str, partitioning: Partitioning) -> Partition:
    """Return what a label stands for, or raise if it is not a period of this partitioning."""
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
    """List the labels of the periods from `first` to `last`, inclusive."""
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
