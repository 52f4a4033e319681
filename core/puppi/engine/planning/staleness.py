"""Works out which partitions of an asset are stale, and why."""

from __future__ import annotations

import datetime as dt
import functools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from puppi.data.versions import Consumed, Ref, Version, variable_hash
from puppi.engine.planning.requests import Request
from puppi.errors import PuppiError
from puppi.project.enums import Reason, Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.partitions import MAX_PARTITIONS, partition_of, period_label, periods, too_many
from puppi.project.variables import Variables
from puppi.state.records import AssetState, Latest, Materialization, label_of, scheme_of

States = Mapping[str, AssetState]
_OWN_CHANGES = {Reason.NEVER_MATERIALIZED, Reason.DEFINITION_CHANGED}


@attrs.frozen(kw_only=True)
class WorkUnit:
    """The work of one attempt: an asset, or one partition of it. It is `due` if its producer has to run."""

    label: str | None
    due: bool
    reasons: tuple[Reason, ...] = ()
    # What it would read now, and the upstreams that have nothing to read.
    inputs: Consumed
    lacking: tuple[str, ...] = ()
    # The upstreams that differ from what it consumed.
    moved: tuple[str, ...] = ()
    note: str | None = None
    # For a history model: whether all its rows follow from versions that were rolled back.
    starts_over: bool = False
    # The names of the moved checks that are left to a later unit of the same turn.
    waiting: tuple[str, ...] = ()
    # For the release of a destination: the `blamed` of the quarantined version.
    blamed: Mapping[str, str] = attrs.field(factory=dict)


def reasons_of(units: Sequence[WorkUnit]) -> list[Reason]:
    return [reason for reason in Reason if any(reason in unit.reasons for unit in units)]


def first_tainted(history: Sequence[Materialization], states: States, latest: Materialization) -> int | None:
    """Find the place in commit order from which an asset's versions followed only from rolled-back rows, if any."""

    def is_tainted(consumed: Consumed) -> bool:
        return any(key in states and was_undone(ref, states[key], latest.label) for key, ref in consumed.items())

    reads = [*((m.sequence, m.input_sets) for m in history), *states[latest.asset].metadata.dropped_reads]
    tainted = [sequence for sequence, input_sets in reads if sequence and all(map(is_tainted, input_sets))]
    # An earlier rollback has dealt with those that it undid, and the versions since then may stand.
    own = states[latest.asset]
    return min((n for n in tainted if n == latest.sequence or not was_undone(Ref("", n), own)), default=None)


def was_undone(ref: Ref, upstream: AssetState, label: str | None = None) -> bool:
    """Say whether what `ref` names, which is one partition or else the whole asset, has been rolled back."""
    metadata = upstream.metadata
    if not any(low <= ref.sequence <= high for low, high in metadata.undone):
        return False
    counts = (count for each, count in metadata.undone_at if label is None or each in (label, None))
    return not metadata.undone_at or max(counts, default=0) > ref.rewinds


@attrs.frozen(slots=False)
class Planner:
    """The work that one asset needs, as a pure function of the manifest and of its own and its upstreams' latests."""

    manifest: Manifest
    asset: AssetSpec
    states: States
    # The only partitions to judge, if the others are folded in its own state and its aligned upstreams'.
    window: Collection[str] | None = None
    variables: Mapping[str, str] = attrs.field(default=os.environ, repr=False, eq=False)
    # The environment's own values for the project's `vars`.
    overrides: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True, eq=False)

    @property
    def state(self) -> AssetState:
        return self.states[self.asset.key]

    @property
    def aligned(self) -> list[str]:
        """The upstreams that it reads one partition at a time."""
        return [key for key in self.asset.data_deps if self.asset.partitioned and self.manifest.by_key[key].partitioned]

    @property
    def paired(self) -> list[str]:
        """The upstreams, partitioned as it is, that only its checks read. They give it no partitions."""
        scheme = scheme_of(self.asset)
        return [key for key in self.asset.check_deps if scheme and scheme_of(self.manifest.by_key[key]) == scheme]

    @property
    def by_partition(self) -> list[str]:
        """The upstreams of which a unit reads only its own partition."""
        return [*self.aligned, *([] if self.splits else self.paired)]

    @property
    def upstreams_aligned(self) -> bool:
        """Whether it has aligned upstreams, and all have been published with its own partitioning."""
        return {self.states[key].scheme for key in self.aligned} == {scheme_of(self.asset)}

    @property
    def splits(self) -> bool:
        """Whether one attempt makes all its partitions."""
        return self.asset.partitioned and self.asset.partitioning.by == "key" and not self.aligned

    @property
    def follows_clock(self) -> bool:
        """Whether its partitions are the periods up to now, since no upstream gives it any."""
        return self.asset.partitioned and self.asset.partitioning.by == "time" and not self.aligned

    @property
    def latests(self) -> Mapping[str | None, Latest]:
        """Its latests, unless they are from when it was partitioned differently."""
        return self.state.latests if self.state.scheme == scheme_of(self.asset) else {}

    def stamped(self, code_version: str) -> str:
        """Return a stored code version as it will be once a run has stamped it."""
        matches = self.state.metadata.unstamped and code_version == self.asset.former_code_version
        return self.asset.code_version if matches else code_version

    @functools.cached_property
    def vars(self) -> Variables:
        return Variables(self.manifest.vars, dict(self.overrides))

    def changed_in(self, version: Version) -> list[str]:
        """List the variables, of the project or of the process, that a version read and that now have other values."""
        read = version.variables.items()
        changed = [name for name, then in read if variable_hash(name, self.variables.get(name)) != then]
        return [*self.vars.changed(version.vars), *changed]

    def changed_variables(self, label: str | None = None) -> list[str]:
        """List the variables that have changed for one partition, or with None for any of the asset's latests."""
        found = [self.latests[label]] if label in self.latests else [] if label is not None else self.latests.values()
        names = [name for latest in found for name in self.changed_in(latest.materialization.version)]
        if label is None and (built := self.state.metadata.partition_set):
            names += self.vars.changed(built.vars)
        return list(dict.fromkeys(names))

    @property
    def unrepeatable(self) -> str | None:
        """Why its latest cannot be taken to follow from its code and its inputs, if it cannot."""
        if self.asset.always:
            return "it is declared with always=True"
        return self.latests[None].materialization.version.unrepeatable if None in self.latests else None

    def in_window(self, labels: Iterable[str]) -> list[str]:
        return [label for label in labels if self.window is None or label in self.window]

    def units(self, request: Request, now: dt.datetime) -> list[WorkUnit]:
        """List the units that a request covers, due or not."""
        if not self.asset.partitioned or self.splits:
            return [self.unit(None, request)]
        if request.names_partitions:
            labels = self.in_window(request.labels_if_suited(self.asset, now))
        elif self.aligned:
            if not self.upstreams_aligned:
                return [self.unit(None, request)]
            labels = self.upstream_labels()
        else:
            labels = self._open_periods(request, now)
            if self.asset.is_source and request.spares(self.asset) and not request.forced:
                labels = self._without_new_periods(labels, request)
        folded = self.state.folded if self.state.scheme == scheme_of(self.asset) else 0
        if (count := len({*labels, *self.latests}) + folded) > MAX_PARTITIONS:
            raise too_many(f"It would have {count:,} partitions")
        return [self.unit(label, request) for label in labels]

    def verdict(self, now: dt.datetime) -> tuple[list[WorkUnit], list[Reason]]:
        """Return the units of a plain run, and the reasons for which the asset as a whole is stale."""
        try:
            units = self.units(Request(), now)
        except PuppiError:
            units = [self.unit(label, Request()) for label in self.latests]
        if self.is_left_behind(self.asset.data_deps):
            return units, [Reason.ROLLBACK_UNFINISHED]
        orphaned = self.orphans() and not self.asset.is_source
        return units, reasons_of(units) or ([Reason.ROLLBACK_UNFINISHED] if orphaned else [])

    def behind(self, stale: Collection[str | None]) -> list[str]:
        """List the closed periods, but for those that are `stale`, that only a run which names them would rebuild."""
        return sorted(label for label in self.latests if label and label not in stale and self.is_behind(label))

    def is_behind(self, label: str | None) -> bool:
        """Say whether a partition that is not stale is a closed period which a run would rebuild if it named it."""
        if not label or self.asset.is_source or (self.aligned and len(self.aligned) == len(self.asset.deps)):
            return False
        return self.ran_since_closing(label) and bool(self.unit(label, Request(partitions=(label,))).reasons)

    def is_left_behind(self, upstreams: Collection[str]) -> bool:
        """Say whether a model holds rows that these upstreams rolled back, under a scheme that it or they have left."""
        if self.asset.role is not Role.MODEL:
            return False
        if self.state.scheme == scheme_of(self.asset) and (self.upstreams_aligned or not self.aligned):
            return False
        return any(
            key in upstreams
            and key in self.states
            and key not in self.asset.check_deps
            and was_undone(ref, self.states[key])
            for latest in self.state.latests.values()
            for key, ref in latest.consumed.items()
        )

    def unmoved(self) -> list[str]:
        """List the partitions that are still on another storage than the asset's own."""
        stored = {label: latest.materialization.version.storage for label, latest in self.latests.items()}
        return sorted(label for label, storage in stored.items() if label is not None and storage != self.asset.storage)

    def upstream_labels(self) -> list[str]:
        """List the partitions of the aligned upstreams: the periods that all have, or the keys that any has."""
        sets = [{label for label in self.states[key].latests if label is not None} for key in self.aligned]
        return sorted(set.intersection(*sets) if self.asset.partitioning.by == "time" else set.union(*sets))

    def orphans(self) -> list[str]:
        """List the asset's partitions that its upstreams no longer have."""
        if not self.upstreams_aligned:
            return []
        return sorted({label for label in self.latests if label is not None} - set(self.upstream_labels()))

    def unit(self, label: str | None, request: Request) -> WorkUnit:
        """Work out the inputs and the staleness of one partition, or with None of the whole asset."""
        asset, aligned = self.asset, self.by_partition
        refs = {key: self._ref(key, label, key in aligned) for key in asset.deps}
        inputs = {key: ref for key, ref in refs.items() if ref}
        latest = self.latests.get(label)
        closed = self.ran_since_closing(label)
        ignored = [key for key in asset.deps if key not in aligned] if closed and not request.names_partitions else []
        reasons = {Reason.DEFINITION_CHANGED} if self.changed_variables(label) else set()
        moved: set[str] = set()
        for code_version, consumed in self._origins(label):
            reasons |= {Reason.DEFINITION_CHANGED} if self.stamped(code_version) != asset.code_version else set()
            for key, ref in inputs.items():
                found = _input_reasons(ref, consumed.get(key), self.states[key], label if key in aligned else None)
                if found and key in asset.check_deps:
                    # Its rows owe nothing to this one, so a rollback of it is only another change.
                    found = {Reason.INPUT_NEWER} if key in consumed else found
                found &= {Reason.ROLLBACK_UNFINISHED} if key in ignored else set(Reason)
                reasons |= found
                moved |= {key} if found else set()
        if not self._complete(label):
            reasons = reasons or {Reason.NEVER_MATERIALIZED}
        # A source has no verdict. Only a range's closed periods are passed over, so that a backfill resumes.
        resumed = request.span and closed and latest and Reason.DEFINITION_CHANGED not in reasons
        if request.spares(asset):
            # What only its checks read gives a source no new rows.
            due = bool(reasons if not asset.is_source else reasons & _OWN_CHANGES or moved - set(asset.check_deps))
        else:
            due = not resumed if asset.is_source else bool(reasons or (self.unrepeatable and not closed))
        return WorkUnit(
            label=label,
            due=request.forced or due,
            reasons=() if asset.is_source else tuple(reason for reason in Reason if reason in reasons),
            inputs=inputs,
            lacking=tuple(key for key in refs if key not in inputs),
            moved=tuple(sorted(moved)),
        )

    def ran_since_closing(self, label: str | None) -> bool:
        """Say whether a label is a period that has been built or confirmed since it ended."""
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
        held_elsewhere = self.asset.partitioning.by == "key" and (
            key in self.asset.check_deps or any(label in self.states[k].latests for k in self.aligned)
        )
        return state.ref(label) or (Ref("empty", 0) if held_elsewhere else None)

    def _origins(self, label: str | None) -> Iterable[tuple[str, Consumed]]:
        """Yield the code version and the inputs that each of a unit's latests was made from."""
        found = self.latests.values() if self.splits else [self.latests[label]] if label in self.latests else []
        yield from ((latest.materialization.content.code_version, latest.consumed) for latest in found)
        if self.splits and self._complete(label) and (built := self.state.metadata.partition_set):
            yield built.code_version, built.consumed

    def _complete(self, label: str | None) -> bool:
        built = self.state.metadata.partition_set
        return bool(built and built.scheme == scheme_of(self.asset)) if self.splits else label in self.latests

    def first_period(self) -> str | None:
        stored = self.state.metadata.first_period
        return label_of(stored) if stored and stored.startswith(f"{scheme_of(self.asset)}=") else None

    def _open_periods(self, request: Request, now: dt.datetime) -> list[str]:
        current = period_label(now, self.asset.partitioning.grain)
        first = min(self.first_period() or current, current)
        if self.window is None:
            covered = periods(first, current, self.asset.partitioning)
        else:
            covered = [label for label in self.window if first <= label <= current]
        labels = {label for label in covered if request.full_refresh or not self.ran_since_closing(label)}
        for label in self.latests:
            assert label is not None
            if (
                request.full_refresh
                or not self.ran_since_closing(label)
                or Reason.ROLLBACK_UNFINISHED in self.unit(label, request).reasons
            ):
                labels.add(label)
        return sorted(labels)

    def _without_new_periods(self, labels: Sequence[str], request: Request) -> list[str]:
        """Leave out the periods that have begun since a source was last read, unless it has changed since."""
        last = max(filter(None, self.latests), default=None)
        if last is None or self.unit(last, request).due:
            return list(labels)
        return [label for label in labels if label <= last]


def _input_reasons(now: Ref, consumed: Ref | None, upstream: AssetState, label: str | None) -> set[Reason]:
    if consumed is None:
        return {Reason.INPUT_UNCONSUMED}
    if consumed.id == now.id:
        return set()
    newer = now.sequence > consumed.sequence
    return ({Reason.INPUT_NEWER} if newer else set()) | (
        {Reason.ROLLBACK_UNFINISHED} if not newer or was_undone(consumed, upstream, label) else set()
    )
