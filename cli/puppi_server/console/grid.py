"""The grid of an asset's partitions: days go by month, hours by day, and keys in one row."""

from __future__ import annotations

import contextlib
from collections import Counter

from puppi import PuppiError
from puppi.engine.reports.problems import periods_report
from puppi.project.manifest import Partitioning
from puppi.project.partitions import partition_of, periods
from puppi_server.console.conditions import CONDITIONS, PartitionConditions
from puppi_server.console.context import Json, PageContext
from puppi_server.console.labels import shortened, spell_partition

_CELLS, _KEY_LENGTH = 1200, 40


def missing_periods(asset: Json, partitioning: Partitioning) -> int:
    """Count the periods with no latest, between the first and the last that have one."""
    labels = sorted(each["partition"] for each in asset["partitions"]["list"] if each["latest"])
    # Its latests may be from when it was partitioned in another way.
    with contextlib.suppress(PuppiError):
        if labels and partitioning.by == "time" and partition_of(labels[0], partitioning):
            return len(periods(labels[0], labels[-1], partitioning)) - len(labels)
    return 0


def grid_of(context: PageContext, asset: Json) -> Json:
    """Lay out one page of partitions, the newest periods first, and count them all by condition."""
    manifest, conditions = context.engine.deployment.manifest, PartitionConditions(asset)
    partitioning, labels = manifest.by_key[asset["key"]].partitioning, conditions.labels
    if partitioning.by == "time":
        first, last = periods_report(context.workspace, manifest, asset["key"])
        # Past the limit on partitions, the gaps are left out.
        with contextlib.suppress(PuppiError):
            labels = periods(min([first, *labels[:1]]), max([last, *labels[-1:]]), partitioning)
        labels.reverse()
    cells = list(map(conditions.of, labels))
    counts, start = Counter(each["condition"] for each in cells), context.number("start") or 0
    cells = [each for each in cells if context.get("only") in (None, each["condition"])]
    shown = sorted(cells[start : start + _CELLS], key=lambda each: each["partition"])
    texts = shortened((spell_partition(each["partition"]) for each in shown), _KEY_LENGTH)
    rows: dict[str, list[Json]] = {}
    places: dict[str, int] = {}
    for each in shown:
        label = each["partition"]
        if partitioning.grain is None:
            rows.setdefault("", []).append(each | {"text": texts[spell_partition(label)], "gap": 0})
            continue
        title, place = label[:-3], int(label[-2:]) - (partitioning.grain == "day")
        rows.setdefault(title, []).append(each | {"text": label[-2:], "gap": place - places.get(title, 0)})
        places[title] = place + 1
    return {
        "rows": dict(sorted(rows.items(), reverse=True)),
        "counts": {word: counts[word] for word in CONDITIONS if counts[word]},
        "more": start + _CELLS if start + _CELLS < len(cells) else None,
    }
