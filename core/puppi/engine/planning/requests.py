"""What a run is asked to do, and which assets and partitions that selects."""

from __future__ import annotations

import contextlib
import datetime as dt
import fnmatch
from collections.abc import Sequence

import attrs

from puppi.data.enums import TextEnum
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Mode, Restart
from puppi.project.manifest import AssetSpec, Manifest, Partitioning
from puppi.project.partitions import partition_of, period_label, periods

MAX_JOBS = 256
_MAX_SINCE = 1000
_TAG = "tag:"


class RunKind(TextEnum):
    """The command that a run is for."""

    RUN = "run"
    ROLLBACK = "rollback"
    RELEASE = "release"
    ERASE = "erase"
    PROMOTE = "promote"
    DROP = "drop"
    GC = "gc"
    TRY = "try"


# A command that names no run means the newest that is none of these.
ASIDES = (RunKind.DROP, RunKind.GC, RunKind.TRY)


class Trigger(TextEnum):
    """What started a run."""

    MANUAL = "manual"
    SCHEDULE = "schedule"


@attrs.frozen(kw_only=True)
class Request:
    """What a run is asked to do. It is stored with the run, under the names of its fields."""

    kind: RunKind = RunKind.RUN
    trigger: Trigger = Trigger.MANUAL
    select: tuple[str, ...] = ()
    force: bool = False
    full_refresh: bool = False
    jobs: int | None = None
    partitions: tuple[str, ...] = ()
    # An inclusive range of periods.
    span: tuple[str, str] | None = None
    # Patterns like those of `select`, whose assets are left out.
    exclude: tuple[str, ...] = ()
    # Whether to take up what did not succeed in the last run.
    failed: bool = False
    # The id of the run that `failed` takes up, if it is not the last.
    failed_in: str | None = None
    # The only assets to run, once `failed` has been worked out. `select` is then that of the run which is taken up.
    only: tuple[str, ...] | None = None
    # The cursor value from which append sources are read again, as it was typed.
    since: str | None = None
    # Whether what runs every time, as a source does, runs only if it has changed or `select` matches it directly.
    spares_unchanged: bool = False

    @property
    def forced(self) -> bool:
        return self.force or self.full_refresh

    @property
    def names_partitions(self) -> bool:
        return bool(self.partitions or self.span)

    def refreshes(self, asset: AssetSpec) -> bool:
        """Say whether an asset starts from nothing. A history model does so only as its `restart` allows."""
        named = asset.key in map(_body, self.select)
        allowed = asset.restart is Restart.SELECTED or (named and asset.restart is Restart.NAMED)
        return self.full_refresh and (allowed or not asset.is_history_model)

    def rereads(self, asset: AssetSpec) -> bool:
        """Say whether `since` applies to an asset."""
        return self.since is not None and asset.mode is Mode.APPEND and bool(asset.cursor)

    def spares(self, asset: AssetSpec) -> bool:
        """Say whether an asset that would run every time is to run only if it is stale."""
        if not self.spares_unchanged:
            return False
        return not any(_matches(asset, _body(pattern)) for pattern in self.select)

    def labels(self, asset: AssetSpec, now: dt.datetime) -> list[str]:
        """List the partitions that the request names, as an asset's own labels. Raise if they do not suit it."""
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

    def selected_keys(self, manifest: Manifest, now: dt.datetime) -> list[str]:
        """Validate the request, and list the assets that it selects, in dependency order."""
        if self.full_refresh and not self.select:
            raise PuppiError("--full-refresh starts assets from nothing, so it needs a selection. Name the assets.")
        if self.jobs is not None and not 0 < self.jobs <= MAX_JOBS:
            raise PuppiError(f"`jobs` must be from 1 to {MAX_JOBS}.")
        if self.span and self.partitions:
            raise PuppiError("Give either --from and --to, or --partition, and not both.")
        if self.only is not None:
            return [key for key in manifest.by_key if key in self.only]
        left_out = excluded(manifest, self)
        keys = [key for key in select(manifest, self.select) if key not in left_out]
        if self.since is not None:
            self._check_since([manifest.by_key[key] for key in keys])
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

    def _check_since(self, assets: Sequence[AssetSpec]) -> None:
        if not self.select or self.full_refresh:
            raise PuppiError(
                "--since reads a source again and keeps its rows. Name the source, with no --full-refresh."
            )
        if not self.since or not self.since.isprintable() or len(self.since) > _MAX_SINCE:
            raise PuppiError(f"--since takes a value of the cursor, of up to {_MAX_SINCE:,} characters.")
        if not any(map(self.rereads, assets)):
            raise PuppiError(
                '--since is for a source with mode="append" and a `cursor`, and none is selected. For periods, use '
                "--from and --to."
            )

    def labels_if_suited(self, asset: AssetSpec, now: dt.datetime) -> list[str]:
        with contextlib.suppress(PuppiError):
            return self.labels(asset, now)
        return []


def select(manifest: Manifest, patterns: Sequence[str]) -> list[str]:
    """List the assets that match any of the patterns, in dependency order. With no pattern, that is all."""
    chosen: set[str] = set()
    for pattern in patterns:
        body = _body(pattern)
        found = [body] if body in manifest.by_key else [a.key for a in manifest.assets if _matches(a, body)]
        if not found:
            names = {name for asset in manifest.assets for name in _names(asset, body)}
            raise PuppiError(f"No asset matches {pattern!r}.{suggest(body, sorted(names))}")
        chosen.update(found)
        if pattern.startswith("+"):
            chosen.update(manifest.reach(found, downstream=False))
        if pattern.endswith("+"):
            chosen.update(manifest.reach(found, downstream=True))
    return [key for key in manifest.by_key if key in chosen or not patterns]


def excluded(manifest: Manifest, request: Request) -> set[str]:
    """Return the assets that a request leaves out, or raise if one of its patterns matches none."""
    return set(select(manifest, request.exclude)) if request.exclude else set()


def _body(pattern: str) -> str:
    return pattern.removeprefix("+").removesuffix("+")


def _names(asset: AssetSpec, body: str) -> list[str]:
    """List the names of an asset that a pattern is compared with: its tags, or its key."""
    return [_TAG + tag for tag in asset.tags] if body.startswith(_TAG) else [asset.key]


def _matches(asset: AssetSpec, body: str) -> bool:
    return any(fnmatch.fnmatchcase(name, body) for name in _names(asset, body))
