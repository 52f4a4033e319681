"""The names of partitions and assets, as pages, links and forms spell them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Sequence

from puppi import PuppiError
from puppi.project.manifest import Partitioning
from puppi.project.partitions import partition_of
from puppi_server.console.cells import quoted, shared_start

_MAX_NAMED = 12


def spell_partition(label: str) -> str:
    """Quote a label that a form would lose or change, or that would look like another, such as the empty one."""
    is_plain = label and label == label.strip() and label.isprintable() and label[0] != '"'
    return label if is_plain else quoted(label)


def read_partition(text: str) -> str:
    if text.startswith('"'):
        with contextlib.suppress(ValueError):
            text = json.loads(text)
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise PuppiError("The partition's name holds a character that none can have. Remove it.")
    return text


def named(asset: str | None, label: str | None) -> str:
    return (asset or "") + ("" if label is None else f" [{spell_partition(label)}]")


def listed(labels: Sequence[str], partitioning: Partitioning | None = None) -> str:
    """Name some partitions in a line. Periods that follow one another become a range."""
    groups: list[list[str]] = []
    for label in labels:
        if groups and partitioning and _follows(groups[-1][-1], label, partitioning):
            groups[-1].append(label)
        else:
            groups.append([label])
    names = [f"{each[0]} to {each[-1]}" if each[1:] else spell_partition(each[0]) for each in groups[:_MAX_NAMED]]
    rest = sum(map(len, groups[_MAX_NAMED:]))
    return ", ".join(names) + f" and {rest:,} more" * bool(rest)


def _follows(before: str, label: str, partitioning: Partitioning) -> bool:
    return (
        partitioning.by == "time" and partition_of(before, partitioning).end == partition_of(label, partitioning).start
    )


def shortened(names: Iterable[str], length: int) -> dict[str, str]:
    """Shorten each name to about `length` characters, in such a way that no two come out alike."""
    half = length // 2
    short = {name: name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}" for name in names}
    for group in _alike(short):
        # From a little before the first character that tells them apart.
        start = shared_start(group) - 4
        for name in group:
            rest = name[start:]
            short[name] = f"{name[:6]}…{rest[: length - 8]}{'…' * (len(rest) > length - 8)}"
    return short | {name: name for group in _alike(short) for name in group}


def _alike(short: dict[str, str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name, text in short.items():
        groups.setdefault(text, []).append(name)
    return [group for group in groups.values() if group[1:]]
