"""What a version of an asset holds, and how one version refers to another."""

from __future__ import annotations

import hashlib
from typing import Any

import attrs

from puppi.data.records import Scalar
from puppi.data.tables import History, Part, Table


@attrs.frozen
class Watermark:
    """The greatest cursor value. `order` is how text compares: as timestamptz, timestamp, date, decimal or string."""

    scalar: Scalar
    order: str


@attrs.frozen(kw_only=True)
class Version:
    """The rows of a materialization, with the watermark and the `ctx.state` that belong to them."""

    table: Table | None
    storage: str | None
    row_count: int
    # None when it was not worth computing, as for a delta, or a copy that quicker tests told from the one before.
    content_hash: str | None = None
    # The `Storage.write_hash` of a whole copy.
    write_hash: str | None = None
    watermark: Watermark | None = None
    state: dict[str, Any] = attrs.field(factory=dict)
    # How many stored rows of a keyed table a later commit has replaced.
    superseded: int = 0
    # The datasets of `ctx.ledger`, oldest first. They are kept for as long as the version is.
    ledger: tuple[Part, ...] = ()
    # How many rows its stream of deltas has deleted so far.
    deletes: int = 0
    # How often that stream was restated: written again whole, so that its deltas do not tell all that changed.
    restated: int = 0
    # The greatest `ROW` that the stream has given out.
    numbered: int = 0
    # The `variable_hash` of each environment variable that its rows depend on, by name.
    variables: dict[str, str] = attrs.field(factory=dict)
    # The `variable_hash` of each of the project's `vars` that was read to make or check it, by name.
    vars: dict[str, str] = attrs.field(factory=dict)
    # Whether `ctx.environment` was read to make or check it.
    read_environment: bool = False
    # Why the same code and inputs may give other rows next time, if they may.
    unrepeatable: str | None = None
    # The SQL that made it, in the form of `AssetSpec.query`, if only the attempt knew that.
    query: str | None = None
    # By a check's name, a hash of the rows that broke it. If the version is published, those were released.
    blamed: dict[str, str] = attrs.field(factory=dict)

    def with_hashes_of(self, other: Version) -> Version:
        return attrs.evolve(self, content_hash=other.content_hash, write_hash=other.write_hash)


def variable_hash(name: str, value: str | None) -> str:
    """Hash the value of a variable, which is None if it is not set. The hash is stored."""
    return hashlib.sha256(ascii((name, value)).encode()).hexdigest()[:16]


@attrs.frozen
class Ref:
    """The version of one upstream that an attempt read. For all of an asset's partitions, `id` hashes their ids."""

    id: str
    sequence: int
    history: History | None = None
    watermark: Watermark | None = None
    deletes: int = 0
    restated: int = 0
    # For a partitioned upstream, its count of rewinds at the time.
    rewinds: int = 0


# By the upstream's key.
Consumed = dict[str, Ref]


def same_inputs(left: Consumed, right: Consumed) -> bool:
    """Say whether two attempts read the same version of every upstream."""
    return {key: ref.id for key, ref in left.items()} == {key: ref.id for key, ref in right.items()}
