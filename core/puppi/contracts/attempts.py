"""What an engine sends to a worker, and what comes back. All of it is plain data."""

from __future__ import annotations

from typing import Any

import attrs

from puppi.contracts.connections import Connection, Environment
from puppi.contracts.manifest import AssetSpec
from puppi.contracts.records import Scalar
from puppi.contracts.tables import History, Part, Table

# Bumped when an engine and a worker of different releases could misread each other.
PROTOCOL = 1


@attrs.frozen
class Watermark:
    """The greatest cursor value. `order` is how text compares: as timestamptz, timestamp, date, decimal or string."""

    scalar: Scalar
    order: str


@attrs.frozen(kw_only=True)
class Version:
    """The content of a materialization."""

    table: Table | None
    storage: str | None
    row_count: int
    # None when it was not worth computing, as for a delta, or a copy that has not been compared with another.
    content_hash: str | None = None
    watermark: Watermark | None = None
    state: dict[str, Any] = attrs.field(factory=dict)
    # How many stored rows of a keyed table a later commit has replaced.
    superseded: int = 0


@attrs.frozen(kw_only=True)
class Input:
    """An upstream, pinned."""

    role: str
    version: Version
    primary_key: tuple[str, ...] = ()


@attrs.frozen
class Checkpoint:
    """`state` is the producer's, `own_state` is its `ctx.state`, and `pages` is where each `process_pages` was."""

    state: Any
    parts: tuple[Part, ...] = ()
    own_state: dict[str, Any] = attrs.field(factory=dict)
    pages: list[Any] = attrs.field(factory=list)
    # The calls of `ctx.discard`: each a column, and its values as scalars.
    discarded: list[Any] = attrs.field(factory=list)


@attrs.frozen(kw_only=True)
class Assignment:
    """One attempt. `purpose` is `build`, `preview` (store nothing), `verify` (only the checks that always run),
    `probe` (test the asset's connection) or `load` (only load the pipeline).
    """

    protocol: int = PROTOCOL
    purpose: str = "build"
    number: int
    # Starts the name of each of the asset's datasets.
    data_prefix: str
    # Globally unique, and starts the name of each dataset that only this attempt could create.
    data_name: str
    asset: AssetSpec
    environment: Environment
    project: str = ""
    bundle: str = ""
    entry: str = ""
    connections: dict[str, Connection] = attrs.field(factory=dict)
    inputs: dict[str, Input] = attrs.field(factory=dict)
    partition: str | None = None
    # The latest, when its data is still there.
    previous: Version | None = None
    # The latests of an asset that this attempt splits by key.
    previous_partitions: dict[str, Version] = attrs.field(factory=dict)
    # Whether an equal table makes the attempt `unchanged`.
    may_be_unchanged: bool = False
    # Whether the rows are a delta on `previous`.
    extends: bool = False
    forced: bool = False
    full_refresh: bool = False
    # Whether a reader needs every delta as it was written, so replaced rows must stay.
    keep_superseded: bool = False
    # For an incremental model: what it last consumed of its cursor upstream.
    consumed: History | None = None
    consumed_watermark: Watermark | None = None
    nothing_new: bool = False
    # The first of the commit numbers set aside for this attempt.
    commit: int = 0
    checkpoint: Checkpoint | None = None
    split: bool = False
    skip_checks: bool = False
    preview_rows: int = 0


@attrs.frozen
class CheckOutcome:
    name: str
    kind: str
    severity: str
    passed: bool
    detail: str = ""
    # Some of the rows that broke the rule, as JSON for people.
    rows: tuple[dict[str, Any], ...] = ()

    @property
    def blocks(self) -> bool:
        return not self.passed and self.severity == "block"


@attrs.frozen(kw_only=True)
class Output:
    """What an attempt made of one partition, or of the whole asset."""

    version: Version
    partition: str | None = None
    unchanged: bool = False
    checks: tuple[CheckOutcome, ...] = ()
    # The rows that this attempt wrote or delivered.
    written: int = 0
    # Why a quarantined version can never be released, if it cannot.
    fault: str | None = None

    @property
    def blocked(self) -> bool:
        return any(check.blocks for check in self.checks)


@attrs.frozen(kw_only=True)
class Outcome:
    outputs: tuple[Output, ...] = ()
    # How many commit numbers it used. None when that is unknown.
    commits: int | None = None
    error: str | None = None
    transient: bool = False
    # The emitted rows were at fault, so resuming from a checkpoint of them would only fail again.
    bad_rows: bool = False
    preview: list[dict[str, Any]] = attrs.field(factory=list)
