"""What an asset needs, as a pure function of the manifest and the latests."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Mapping

import attrs

from puppi.contracts.manifest import AssetSpec, Manifest
from puppi.contracts.partitions import MAX_PARTITIONS, partition_of, period_label, periods, too_many
from puppi.engine.requests import Request
from puppi.state.records import AssetState, Consumed, Latest, Ref, label_of, scheme_of

REASONS = ("never_materialized", "input_newer", "input_unconsumed", "definition_changed", "rollback_unfinished")
States = Mapping[str, AssetState]


@attrs.frozen(kw_only=True)
class Unit:
    """The work of one attempt: the asset, or one partition of it."""

    label: str | None
    due: bool
    reasons: tuple[str, ...] = ()
    # What it would read now, and the upstreams that have nothing to read.
    inputs: Consumed
    lacking: tuple[str, ...] = ()
    # The upstreams that differ from what it consumed.
    moved: tuple[str, ...] = ()
    note: str | None = None


def was_undone(ref: Ref, upstream: AssetState) -> bool:
    return any(low <= ref.sequence <= high for low, high in upstream.facts.undone)


@attrs.frozen
class Judge:
    manifest: Manifest
    asset: AssetSpec
    states: States

    @property
    def aligned(self) -> list[str]:
        """The upstreams that it reads one partition at a time."""
        return [key for key in self.asset.deps if self.asset.partitioned and self.manifest.by_key[key].partitioned]

    @property
    def splits(self) -> bool:
        """Whether one attempt makes all its partitions."""
        return self.asset.partitioned and self.asset.partitioning.by == "key" and not self.aligned

    @property
    def follows_clock(self) -> bool:
        return self.asset.partitioned and self.asset.partitioning.by == "time" and not self.aligned

    @property
    def latests(self) -> Mapping[str | None, Latest]:
        state = self.states[self.asset.key]
        return state.latests if state.scheme == scheme_of(self.asset) else {}

    def units(self, request: Request, now: dt.datetime) -> list[Unit]:
        if not self.asset.partitioned or self.splits:
            return [self.unit(None, request)]
        if request.names_partitions:
            labels = request.labels_if_suited(self.asset, now)
        elif self.aligned:
            if any(self.states[key].scheme != scheme_of(self.asset) for key in self.aligned):
                return [self.unit(None, request)]
            labels = self.upstream_labels()
        else:
            labels = self._open_periods(request, now)
        if (count := len({*labels, *self.latests})) > MAX_PARTITIONS:
            raise too_many(f"It would have {count:,} partitions")
        return [self.unit(label, request) for label in labels]

    def upstream_labels(self) -> list[str]:
        """A period waits for every upstream. A key that one upstream lacks is empty there."""
        sets = [{label for label in self.states[key].latests if label is not None} for key in self.aligned]
        return sorted(set.intersection(*sets) if self.asset.partitioning.by == "time" else set.union(*sets))

    def orphans(self) -> list[str]:
        """Its partitions that the upstreams no longer have."""
        if not self.aligned or any(self.states[key].scheme != scheme_of(self.asset) for key in self.aligned):
            return []
        return sorted({label for label in self.latests if label is not None} - set(self.upstream_labels()))

    def unit(self, label: str | None, request: Request) -> Unit:
        asset, aligned = self.asset, self.aligned
        refs = {key: self._ref(key, label, key in aligned) for key in asset.deps}
        inputs = {key: ref for key, ref in refs.items() if ref}
        latest = self.latests.get(label)
        settled = self.settled(label)
        ignored = [key for key in asset.deps if key not in aligned] if settled and not request.names_partitions else []
        reasons: set[str] = set()
        moved: set[str] = set()
        for code_version, consumed in self._records(label):
            reasons |= {"definition_changed"} if code_version != asset.code_version else set()
            for key, ref in inputs.items():
                found = _input_reasons(ref, consumed.get(key), self.states[key])
                found &= {"rollback_unfinished"} if key in ignored else set(REASONS)
                reasons |= found
                moved |= {key} if found else set()
        if not self._complete(label):
            reasons = reasons or {"never_materialized"}
        # A source has no verdict. Only a range's closed periods are passed over, so that a backfill resumes.
        resumed = request.span and settled and latest and "definition_changed" not in reasons
        return Unit(
            label=label,
            due=request.forced or (not resumed if asset.is_source else bool(reasons)),
            reasons=() if asset.is_source else tuple(reason for reason in REASONS if reason in reasons),
            inputs=inputs,
            lacking=tuple(key for key in refs if key not in inputs),
            moved=tuple(sorted(moved)),
        )

    def settled(self, label: str | None) -> bool:
        """Whether it is a period that has run since it closed."""
        if label is None or self.asset.partitioning.by != "time" or not (latest := self.latests.get(label)):
            return False
        end = partition_of(label, self.asset.partitioning).end
        return end is not None and latest.checked_at >= end.timestamp()

    def _ref(self, key: str, label: str | None, aligned: bool) -> Ref | None:
        state = self.states[key]
        if not aligned:
            return state.ref()
        if label is None or state.scheme != scheme_of(self.asset):
            return None
        held_elsewhere = self.asset.partitioning.by == "key" and any(
            label in self.states[k].latests for k in self.aligned
        )
        return state.ref(label) or (Ref("empty", 0) if held_elsewhere else None)

    def _records(self, label: str | None) -> Iterable[tuple[str, Consumed]]:
        """The code and the inputs that the unit's latests were made from."""
        found = self.latests.values() if self.splits else [self.latests[label]] if label in self.latests else []
        yield from ((latest.materialization.content.code_version, latest.consumed) for latest in found)
        if self.splits and self._complete(label) and (whole := self.states[self.asset.key].facts.whole):
            yield whole.code_version, whole.consumed

    def _complete(self, label: str | None) -> bool:
        whole = self.states[self.asset.key].facts.whole
        return bool(whole and whole.scheme == scheme_of(self.asset)) if self.splits else label in self.latests

    def first_period(self) -> str | None:
        stored = self.states[self.asset.key].facts.first_period
        return label_of(stored) if stored and stored.startswith(f"{scheme_of(self.asset)}=") else None

    def _open_periods(self, request: Request, now: dt.datetime) -> list[str]:
        current = period_label(now, self.asset.partitioning.grain)
        covered = periods(min(self.first_period() or current, current), current, self.asset.partitioning)
        labels = {label for label in covered if request.full_refresh or not self.settled(label)}
        for label in self.latests:
            assert label is not None
            if (
                request.full_refresh
                or not self.settled(label)
                or "rollback_unfinished" in self.unit(label, request).reasons
            ):
                labels.add(label)
        return sorted(labels)


def _input_reasons(now: Ref, consumed: Ref | None, upstream: AssetState) -> set[str]:
    if consumed is None:
        return {"input_unconsumed"}
    if consumed.id == now.id:
        return set()
    newer = now.sequence > consumed.sequence
    return ({"input_newer"} if newer else set()) | (
        {"rollback_unfinished"} if not newer or was_undone(consumed, upstream) else set()
    )


def full_rebuild_cause(asset: AssetSpec, latest: Latest | None, unit: Unit, request: Request) -> str | None:
    """Why an incremental model cannot just add a delta, or None when it can."""
    if latest is None:
        return "it has no rows yet"
    if request.full_refresh:
        return "--full-refresh was given"
    if "definition_changed" in unit.reasons:
        return "its code changed"
    if "rollback_unfinished" in unit.reasons:
        return "an input was rolled back"
    now, before = unit.inputs.get(asset.cursor or ""), latest.consumed.get(asset.cursor or "")
    if now and before and (now.id == before.id or (now.history and now.history.extends(before.history))):
        return None
    return f"{asset.cursor} does not extend what it consumed"
