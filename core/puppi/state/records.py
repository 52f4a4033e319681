"""What the state holds of an asset, as plain records. The names of their fields are stored."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable

import attrs

from puppi.data.columns import PLACEHOLDER, ROW, Column
from puppi.data.tables import Commits, Table, add_commits, union
from puppi.data.versions import Consumed, Ref, Version
from puppi.errors import PuppiError
from puppi.project.enums import Mode, Role, Types
from puppi.project.manifest import AssetSpec
from puppi.project.modes.delivery import Erased
from puppi.protocol.assignments import Checkpoint, Input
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
    types: Types | None = None
    # How many of its parent's rows it deleted.
    deleted: int = 0
    # The models that were declared to see each version of the asset, when this one was made.
    followers: tuple[str, ...] = ()
    # Whether an erasure has taken rows from it.
    cleaned: bool = False

    @property
    def key(self) -> tuple[str, ...]:
        """The primary key: as it was declared, or else as the attempt found it."""
        table = self.version.table
        return self.primary_key or (table.key if table and table.key != (ROW.name,) else ())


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

    @property
    def status(self) -> str:
        return "published" if self.published else "quarantined"


@attrs.frozen
class Latest:
    """The materialization that readers see. `checked_at` is when the last attempt that made or confirmed it began."""

    materialization: Materialization
    consumed: Consumed
    checked_at: float


@attrs.frozen
class SavedCheckpoint:
    """A checkpoint, with its slot, the token of the attempts that may resume it, and the connection of its rows."""

    partition: str
    token: str
    storage: str | None
    content: Checkpoint


@attrs.frozen(kw_only=True)
class PartitionSet:
    """The record that all of an asset's partitions were built from these inputs, even if that gave none."""

    scheme: str
    code_version: str
    storage: str | None
    consumed: Consumed
    # Those of its last partitions, once all have been removed, so that its readers go on working.
    columns: tuple[Column, ...] = ()
    # As a `Version` has them.
    vars: dict[str, str] = attrs.field(factory=dict)
    read_environment: bool = False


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


@attrs.frozen
class Mark:
    """How often a state has changed an asset, and a random token of the last change. Its storage holds a copy."""

    count: int = 0
    token: str = ""


@attrs.frozen(kw_only=True)
class Settled:
    """The finding that an asset's partitions needed no work, but for `pending`, up to a place in commit order."""

    # A hash of all that could unsettle a partition without giving it or its upstreams a new version.
    basis: str
    sequence: int
    # The period in which it was found.
    period: str | None = None
    pending: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class AssetMetadata:
    """What the state knows of an asset beside its materializations and latests."""

    # The places in commit order of versions that were rolled back.
    undone: Commits = ()
    # Those places take in the versions of other partitions, and what was read afterwards. So this has the count of
    # `rewinds` at which each partition was last rolled back. None stands for them all.
    undone_at: tuple[tuple[str | None, int], ...] = ()
    partition_set: PartitionSet | None = None
    # The slot of the period in which it first ran without a choice of partitions.
    first_period: str | None = None
    # True from when latest moves until the stable name has followed.
    name_pending: bool = False
    # Hashes of the topics of the warnings that are given only once.
    warned: tuple[str, ...] = ()
    # Every connection that has held its datasets.
    storages: tuple[str, ...] = ()
    former: FormerLatests | None = None
    # How often a latest has gone back, or been removed.
    rewinds: int = 0
    settled: Settled | None = None
    mark: Mark = Mark()
    # Goes into the names of its datasets. It changes when a storage has moved on without this state.
    generation: str = ""
    # The mark's count when a run last tidied it, if it has too many partitions to do that each time.
    tidied: int = 0
    # Whether its versions may carry a `former_code_version`.
    unstamped: bool = False
    # For a destination, from when an erasure changes its upstream until it has delivered that.
    erased: Erased | None = None
    # What the versions that erasures dropped had read, by their places in commit order. A rollback may undo them.
    dropped_reads: tuple[tuple[int, tuple[Consumed, ...]], ...] = ()
    # The `comment_hash` of each comment that Puppi has made of a description.
    comments: tuple[str, ...] = ()
    # What the names of its datasets are made from, if that is not its key, as after a rename.
    stem: str = ""
    # The keys that it has had before, oldest first.
    former_keys: tuple[str, ...] = ()
    # Whether it was dropped or renamed. The record stays, so that an asset which takes the key reuses no number.
    gone: bool = False
    # If it was renamed, and no asset has taken its key since: the key that has its history now.
    renamed_to: str = ""
    # Those of its `former_keys` whose stable names are yet to be removed.
    former_names: tuple[str, ...] = ()
    # The producer and the `connection` of its attempts, in pairs, for `Producer.retire`.
    producers: tuple[tuple[str, str], ...] = ()


@attrs.frozen(kw_only=True, slots=False)
class Fold:
    """The latests of several partitions that are alike, summed up. `sample` is the newest of them."""

    sample: Materialization
    count: int
    row_count: int
    first_label: str
    first_sequence: int
    # Each is a list of numbers with commas between, as the database gave it, and is often not needed.
    listed_ids: str
    listed_commits: str | None

    @functools.cached_property
    def content(self) -> Content:
        """What the partitions hold together."""
        numbers = map(int, self.listed_commits.split(",")) if self.listed_commits else ()
        commits, table = add_commits((), tuple((number, number) for number in numbers)), self.sample.table
        table = attrs.evolve(table, parts=tuple(attrs.evolve(part, commits=commits) for part in table.parts))
        version = Version(table=table, storage=self.sample.version.storage, row_count=self.row_count)
        return attrs.evolve(self.sample.content, version=version)


@attrs.frozen(slots=False)
class AssetState:
    """An asset's latests, by partition label. They share one scheme.

    If only some partitions were asked for, the others are in `folds`.
    """

    key: str
    latests: dict[str | None, Latest] = attrs.field(factory=dict)
    metadata: AssetMetadata = AssetMetadata()
    folds: tuple[Fold, ...] = ()

    @functools.cached_property
    def samples(self) -> list[Materialization]:
        """Each latest, and one of each fold."""
        return [*(latest.materialization for latest in self.latests.values()), *(fold.sample for fold in self.folds)]

    @property
    def folded(self) -> int:
        """The number of partitions that are in `folds`."""
        return sum(fold.count for fold in self.folds)

    @functools.cached_property
    def contents(self) -> dict[str | None, Content]:
        """All that it holds, by label, in commit order. A fold stands under its first label."""
        found = [
            (each.materialization.sequence or 0, label, each.materialization.content)
            for label, each in self.latests.items()
        ]
        found += [(fold.first_sequence, fold.first_label, fold.content) for fold in self.folds]
        return {label: content for _, label, content in sorted(found, key=lambda each: each[0])}

    @functools.cached_property
    def scheme(self) -> str | None:
        """The scheme of its latests, or None when nothing is published."""
        if self.samples:
            return self.samples[0].scheme
        return self.metadata.partition_set.scheme if self.metadata.partition_set else None

    @functools.cached_property
    def newest(self) -> Materialization | None:
        return max(self.samples, key=lambda materialization: materialization.sequence or 0, default=None)

    def ref(self, label: str | None = None) -> Ref | None:
        """Refer to one partition's latest, or with no label to the whole asset."""
        if latest := self.latests.get(label):
            found, version = latest.materialization, latest.materialization.version
            place = str(found.id), found.sequence or 0
            rewinds = 0 if label is None else self.metadata.rewinds
            return Ref(*place, found.table.history, version.watermark, version.deletes, version.restated, rewinds)
        return self._whole_ref if label is None and self.scheme is not None else None

    def input(self, label: str | None = None) -> Input:
        """Pin one partition's latest, or with no label the whole asset. A partition that it lacks is empty."""
        if latest := self.latests.get(label):
            content = latest.materialization.content
            return Input(role=content.role, version=content.version, primary_key=content.key)
        whole = self._whole_input
        if label is None:
            if len(names := storages_of(found.version for found in self.samples)) > 1:
                raise PuppiError(
                    f"{self.key} cannot be read whole, since its partitions are partly on {names[0]!r} and partly on "
                    f"{names[1]!r}. Finish the move with `puppi run {self.key}`."
                )
            return whole
        assert whole.version.table
        empty = Version(table=Table(whole.version.table.columns), storage=whole.version.storage, row_count=0)
        return attrs.evolve(whole, version=empty)

    @functools.cached_property
    def _whole_ref(self) -> Ref:
        ids = [latest.materialization.id for latest in self.latests.values()]
        ids += [int(number) for fold in self.folds for number in fold.listed_ids.split(",")]
        return Ref(
            hashlib.sha256(ascii(sorted(ids)).encode()).hexdigest()[:20],
            (self.newest.sequence or 0) if self.newest else 0,
            rewinds=self.metadata.rewinds,
        )

    @functools.cached_property
    def _whole_input(self) -> Input:
        if self.newest is None:
            built = self.metadata.partition_set
            empty = Table(built.columns if built and built.columns else (PLACEHOLDER,))
            return Input(
                role=Role.MODEL, version=Version(table=empty, storage=built.storage if built else None, row_count=0)
            )
        content, versions = (
            self.newest.content,
            [self.contents[label].version for label in sorted(self.contents, key=str)],
        )
        table = union([version.table for version in versions if version.table])
        version = Version(table=table, storage=content.version.storage, row_count=sum(v.row_count for v in versions))
        return Input(role=content.role, version=version, primary_key=content.primary_key)


def storages_of(versions: Iterable[Version]) -> list[str]:
    """List the connections that hold some versions."""
    return sorted({version.storage for version in versions if version.storage})
