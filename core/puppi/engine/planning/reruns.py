"""Works out the request that repeats an earlier run, or that takes up what failed in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from puppi.engine.planning.requests import Request, Trigger, excluded, select
from puppi.errors import PuppiError
from puppi.project.manifest import Manifest
from puppi.state.statuses import UNSUCCESSFUL

# How a run ended for each asset that had a turn, by key and partition label.
Outcomes = Mapping[tuple[str, str | None], str]


def rerun_of(
    manifest: Manifest, asked: Request, last: Request, keys: Sequence[str], outcomes: Outcomes, *, was_cut_short: bool
) -> Request:
    """Build the request for those of the `last` run's `keys` that did not succeed, or that it never came to."""
    if asked.full_refresh or asked.names_partitions or asked.since is not None:
        raise PuppiError("--failed takes the last run's options. Leave out --full-refresh, --since and partitions.")
    faults = {place for place, status in outcomes.items() if status in UNSUCCESSFUL}
    if was_cut_short:
        # A partition that had not begun has left no record.
        done = {key for key, label in outcomes if label is None}
        faults |= {(key, None) for key in keys if key not in done}
    heirs = {asset.renamed_from: asset.key for asset in manifest.assets}
    faults = {(heirs.get(key, key), label) for key, label in faults}
    wanted = {key for key, _ in faults}.intersection(select(manifest, asked.select)) - excluded(manifest, asked)
    request = attrs.evolve(
        last,
        trigger=Trigger.MANUAL,
        failed=True,
        failed_in=asked.failed_in,
        only=tuple(sorted(wanted)),
        force=last.force or asked.force,
        jobs=asked.jobs or last.jobs,
    )
    partitionings = {key: asset.partitioning for key in wanted if (asset := manifest.by_key[key]).partitioned}
    labels = {label for key, label in faults if key in partitionings}
    if last.names_partitions and None not in labels and len(set(partitionings.values())) == 1:
        # Or a forced backfill would do every period again for the sake of one.
        return attrs.evolve(request, span=None, partitions=tuple(sorted(each for each in labels if each is not None)))
    return request


def repeat_of(manifest: Manifest, last: Request, keys: Sequence[str]) -> Request:
    """Build a plain request that has the options of an earlier run, and that selects its `keys`."""
    request = attrs.evolve(
        last, trigger=Trigger.MANUAL, failed=False, failed_in=None, only=None, spares_unchanged=False
    )
    if last.trigger is Trigger.SCHEDULE:
        request = attrs.evolve(request, select=tuple(f"{key}+" for key in last.select))
    elif last.only is None:
        return request
    # By leaving the others out, since a full refresh does more to an asset that `select` names.
    return attrs.evolve(request, exclude=tuple(key for key in select(manifest, request.select) if key not in keys))
