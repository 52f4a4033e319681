"""What the state holds of an asset, as plain records. The names of their fields are stored."""

from __future__ import annotations

import functools
import hashlib

import attrs

from puppi.data.columns import PLACEHOLDER
from puppi.data.tables import Commits, Table, union
from puppi.data.versions import Consumed, Ref, Version
from puppi.project.enums import Mode, Role
from puppi.project.manifest import AssetSpec
from puppi.protocol.assignments import Input
from puppi.protocol.results import CheckOutcome


def scheme_of(asset: AssetSpec) -> str:
    """Name the way that an asset is partitioned. Latests that were stored under another scheme do not count."""
    partitioning = asset.partitioning
    return (partitioning.grain or f"key:{(partitioning.column or '').encode().hex()}") if asset.partitioned else ""


def slot(scheme: str, label: str | None) -> str:
    """Join a scheme and a label in the text that identifies a partition in the state. With no label it is empty."""
    return "" if label is None else f"{scheme}={label}"


def label_of(stored: str) -> str | None:
    return stored.partition("=")[2] if stored else None


def scheme_in(stored: str) -> str:
    return stored.partition("=")[0]


@attrs.frozen(kw_only=True)
class Content:
    """The part of a materialization that never changes."""

    version: Version
    code_version: str
    role: Role
    mode: Mode | None = None
    cursor: str | None = None
    primary_key: tuple[str, ...] = ()
    # True when it only adds to its parent.
    delta: bool = False
    checks: tuple[CheckOutcome, ...] = ()
    fault: str | None = None


@attrs.frozen(kw_only=True)
class Materialization:
    """A recorded version of an asset, or of one partition."""

    id: int
    asset: str
    # Its `slot`.
    partition: str
    # The latest that it replaced.
    parent: int | None
    # Its place in the environment's commit order, or None while it is quarantined.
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
    def scheme(self) -> str:
        return scheme_in(self.partition)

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
    """The materialization that readers see. `checked_at` is when the last attempt that made or confirmed it began."""

    materialization: Materialization
    consumed: Consumed
    checked_at: float


@attrs.frozen(kw_only=True)
class PartitionSet:
    """The record that all of an asset's partitions were built from these inputs, even if that gave none."""

    scheme: str
    code_version: str
    storage: str | None
    consumed: Consumed


def partition_set_of(asset: AssetSpec, consumed: Consumed) -> PartitionSet:
    return PartitionSet(
        scheme=scheme_of(asset), code_version=asset.code_version, storage=asset.storage, consumed=consumed
    )


@attrs.frozen(kw_only=True)
class FormerLatests:
    """The latests that the last change of scheme displaced. It is forgotten once retention removes one of them."""

    scheme: str
    ids: tuple[int, ...]
    partition_set: PartitionSet | None = None


@attrs.frozen(kw_only=True)
class AssetMetadata:
    """What the state knows of an asset beside its materializations and latests."""

    # The places in commit order of versions that were rolled back.
    undone: Commits = ()
    partition_set: PartitionSet | None = None
    # The slot of the period in which it first ran without a choice of partitions.
    first_period: str | None = None
    # True from when latest moves until the stable name has followed.
    name_pending: bool = False
    # Every connection that has held its datasets.
    storages: tuple[str, ...] = ()
    former: FormerLatests | None = None


@attrs.frozen(slots=False)
class AssetState:
    """All of an asset's latests, by partition label. They share one scheme."""

    key: str
    latests: dict[str | None, Latest] = attrs.field(factory=dict)
    metadata: AssetMetadata = AssetMetadata()

    @functools.cached_property
    def scheme(self) -> str | None:
        """The scheme of its latests, or None when nothing is published."""
        for latest in self.latests.values():
            return latest.materialization.scheme
        return self.metadata.partition_set.scheme if self.metadata.partition_set else None

    @functools.cached_property
    def newest(self) -> Materialization | None:
        found = [latest.materialization for latest in self.latests.values()]
        return max(found, key=lambda materialization: materialization.sequence or 0, default=None)

    def ref(self, label: str | None = None) -> Ref | None:
        """Refer to one partition's latest, or with no label to the whole asset."""
        if latest := self.latests.get(label):
            found = latest.materialization
            return Ref(str(found.id), found.sequence or 0, found.table.history, found.version.watermark)
        return self._whole_ref if label is None and self.scheme is not None else None

    def input(self, label: str | None = None) -> Input:
        """Pin one partition's latest, or with no label the whole asset. A partition that it lacks is empty."""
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
        return Ref(
            hashlib.sha256(ascii(ids).encode()).hexdigest()[:20], (self.newest.sequence or 0) if self.newest else 0
        )

    @functools.cached_property
    def _whole_input(self) -> Input:
        if self.newest is None:
            storage = self.metadata.partition_set.storage if self.metadata.partition_set else None
            return Input(role=Role.MODEL, version=Version(table=Table((PLACEHOLDER,)), storage=storage, row_count=0))
        content = self.newest.content
        found = [self.latests[label].materialization for label in sorted(self.latests, key=str)]
        # While it moves to another storage, only the partitions that have arrived can be read together.
        found = [each for each in found if each.version.storage == content.version.storage]
        table = union([each.table for each in found])
        rows = sum(each.version.row_count for each in found)
        version = Version(table=table, storage=content.version.storage, row_count=rows)
        return Input(role=content.role, version=version, primary_key=content.primary_key)
