"""What a run is asked to do, and which assets and partitions that selects."""

from __future__ import annotations

import contextlib
import datetime as dt
import fnmatch
from collections.abc import Sequence

import attrs

from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.manifest import AssetSpec, Manifest, Partitioning
from puppi.contracts.partitions import partition_of, period_label, periods

MAX_JOBS = 256


@attrs.frozen(kw_only=True)
class Request:
    """`kind` is run, rollback or release, and `trigger` is manual or schedule."""

    kind: str = "run"
    trigger: str = "manual"
    select: tuple[str, ...] = ()
    force: bool = False
    full_refresh: bool = False
    jobs: int | None = None
    partitions: tuple[str, ...] = ()
    # An inclusive range of periods.
    span: tuple[str, str] | None = None

    @property
    def forced(self) -> bool:
        return self.force or self.full_refresh

    @property
    def names_partitions(self) -> bool:
        return bool(self.partitions or self.span)

    def labels(self, asset: AssetSpec, now: dt.datetime) -> list[str]:
        """The partitions that it names, as the asset's own labels. Raises if they do not suit the asset."""
        partitioning = asset.partitioning
        if partitioning.by == "key":
            if self.span:
                raise PuppiError(f"--from and --to are for time partitions, and {asset.key!r} is {partitioning}.")
            return list(dict.fromkeys(self.partitions))
        labels: list[str] = []
        for first, last in [self.span] if self.span else [(label, label) for label in self.partitions]:
            if partitioning.grain == "hour" and len(first) == len(last) == len("2026-01-31"):
                for day in (first, last):
                    partition_of(day, Partitioning("time", "day"))
                first, last = f"{first}T00", max(min(f"{last}T23", period_label(now, "hour")), f"{last}T00")
            if not (found := periods(first, last, partitioning)):
                raise PuppiError(f"--from {first} is after --to {last}. Swap them.")
            if last > period_label(now, partitioning.grain):
                raise PuppiError(
                    f"The period {last} has not begun. The newest is {period_label(now, partitioning.grain)}."
                )
            labels += found
        return sorted(set(labels))

    def plan(self, manifest: Manifest, now: dt.datetime) -> list[str]:
        """The selected keys, in dependency order."""
        if self.full_refresh and not self.select:
            raise PuppiError("--full-refresh starts assets from nothing, so it needs a selection. Name the assets.")
        if self.jobs is not None and not 0 < self.jobs <= MAX_JOBS:
            raise PuppiError(f"`jobs` must be from 1 to {MAX_JOBS}.")
        keys = select(manifest, self.select)
        if self.names_partitions:
            faults = [PuppiError("No selected asset is partitioned, so there are no partitions to choose.")]
            for asset in (manifest.by_key[key] for key in keys if manifest.by_key[key].partitioned):
                try:
                    self.labels(asset, now)
                    return keys
                except PuppiError as fault:
                    faults.append(fault)
            raise faults[min(1, len(faults) - 1)]
        return keys

    def labels_if_suited(self, asset: AssetSpec, now: dt.datetime) -> list[str]:
        with contextlib.suppress(PuppiError):
            return self.labels(asset, now)
        return []


def select(manifest: Manifest, patterns: Sequence[str]) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        body = pattern.removeprefix("+").removesuffix("+")
        found = [key for key in manifest.by_key if fnmatch.fnmatchcase(key, body)]
        if not found:
            raise PuppiError(f"No asset matches {pattern!r}.{suggest(body, manifest.by_key)}")
        chosen.update(found)
        if pattern.startswith("+"):
            chosen.update(manifest.reach(found, downstream=False))
        if pattern.endswith("+"):
            chosen.update(manifest.reach(found, downstream=True))
    return [key for key in manifest.by_key if key in chosen or not patterns]
