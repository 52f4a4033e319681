"""What the state holds of an asset, as plain records."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import attrs

from puppi.contracts.attempts import CheckOutcome, Input, Version, Watermark
from puppi.contracts.columns import PLACEHOLDER
from puppi.contracts.manifest import AssetSpec
from puppi.contracts.partitions import union
from puppi.contracts.tables import Commits, History, Table


def scheme_of(asset: AssetSpec) -> str:
    """Names the way an asset is partitioned. Latests from another scheme do not count."""
    partitioning = asset.partitioning
    return (partitioning.grain or f"key:{(partitioning.column or '').encode().hex()}") if asset.partitioned else ""


def slot(scheme: str, label: str | None) -> str:
    """A partition as it is stored. It is empty for an asset with one latest."""
    return "" if label is None else f"{scheme}={label}"


def label_of(stored: str) -> str | None:
    return stored.partition("=")[2] if stored else None


@attrs.frozen
class Ref:
    """What an attempt read of one upstream. For all of an asset's partitions, `id` is a hash of theirs."""

    id: str
    sequence: int
    history: History | None = None
    watermark: Watermark | None = None


Consumed = dict[str, Ref]


def same_inputs(left: Consumed, right: Consumed) -> bool:
    return {key: ref.id for key, ref in left.items()} == {key: ref.id for key, ref in right.items()}


@attrs.frozen(kw_only=True)
class Content:
    """The part of a materialization that never changes."""

    version: Version
    code_version: str
    role: str
    mode: str | None = None
    cursor: str | None = None
    primary_key: tuple[str, ...] = ()
    # True when it only adds to its parent.
    delta: bool = False
    checks: tuple[CheckOutcome, ...] = ()
    fault: str | None = None


@attrs.frozen(kw_only=True)
class Materialization:
    id: int
    asset: str
    partition: str
    parent: int | None
    sequence: int | None
    run: int
    content: Content
    # Each set of inputs that it is known to follow from, oldest first.
    input_sets: tuple[Consumed, ...]
    rolled_back: bool
    created_at: float
    verified_at: float

    @property
    def label(self) -> str | None:
        return label_of(self.partition)

    @property
    def version(self) -> Version:
        return self.content.version

    @property
    def table(self) -> Table:
        assert self.content.version.table
        return self.content.version.table

    @property
    def published(self) -> bool:
        return self.sequence is not None


@attrs.frozen
class Latest:
    """`checked_at` is when the last attempt that made or confirmed it began."""

    materialization: Materialization
    consumed: Consumed
    checked_at: float


@attrs.frozen(kw_only=True)
class Whole:
    """Says that every partition that an asset should have was built from these inputs, even if there are none."""

    scheme: str
    code_version: str
    storage: str | None
    consumed: Consumed


@attrs.frozen(kw_only=True)
class Facts:
    # The places in commit order of versions that were rolled back.
    undone: Commits = ()
    whole: Whole | None = None
    # The slot of the period in which it first ran without a choice of partitions.
    first_period: str | None = None
    # True from when latest moves until the stable name has followed.
    name_pending: bool = False
    # Every connection that has held its datasets.
    storages: tuple[str, ...] = ()


@attrs.frozen(slots=False)
class AssetState:
    """All of an asset's latests, by partition label. They are of one scheme."""

    key: str
    latests: dict[str | None, Latest] = attrs.field(factory=dict)
    facts: Facts = Facts()

    @property
    def scheme(self) -> str | None:
        """None when nothing is published."""
        for latest in self.latests.values():
            return latest.materialization.partition.partition("=")[0]
        return self.facts.whole.scheme if self.facts.whole else None

    @functools.cached_property
    def newest(self) -> Materialization | None:
        found = [latest.materialization for latest in self.latests.values()]
        return max(found, key=lambda materialization: materialization.sequence or 0, default=None)

    def ref(self, label: str | None = None) -> Ref | None:
        """One partition, or with no label the whole asset."""
        if latest := self.latests.get(label):
            found = latest.materialization
            return Ref(str(found.id), found.sequence or 0, found.table.history, found.version.watermark)
        return self._whole_ref if label is None and self.scheme is not None else None

    def input(self, label: str | None = None) -> Input:
        """A partition that it lacks is empty."""
        if latest := self.latests.get(label):
            content = latest.materialization.content
            return Input(role=content.role, version=content.version, primary_key=content.primary_key)
        whole = self._whole_input
        if label is None:
            return whole
        assert whole.version.table
        empty = Version(table=Table(whole.version.table.columns), storage=whole.version.storage, row_count=0)
        return attrs.evolve(whole, version=empty)

    @functools.cached_property
    def _whole_ref(self) -> Ref:
        ids = sorted(latest.materialization.id for latest in self.latests.values())
        return Ref(_brief_hash(ids), (self.newest.sequence or 0) if self.newest else 0)

    @functools.cached_property
    def _whole_input(self) -> Input:
        if self.newest is None:
            storage = self.facts.whole.storage if self.facts.whole else None
            return Input(role="model", version=Version(table=Table((PLACEHOLDER,)), storage=storage, row_count=0))
        content = self.newest.content
        found = [self.latests[label].materialization for label in sorted(self.latests, key=str)]
        # While it moves to another storage, only the partitions that have arrived can be read together.
        found = [each for each in found if each.version.storage == content.version.storage]
        table = union([each.table for each in found])
        rows = sum(each.version.row_count for each in found)
        version = Version(table=table, storage=content.version.storage, row_count=rows)
        return Input(role=content.role, version=version, primary_key=content.primary_key)


def _brief_hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]
