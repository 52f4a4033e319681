"""What an engine sends to a worker. All of it is plain data."""

from __future__ import annotations

from typing import Any

import attrs

from puppi.data.enums import TextEnum
from puppi.data.records import Variant
from puppi.data.tables import Part
from puppi.data.versions import Version
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes.base import WritePlan
from puppi.project.variables import Variables
from puppi.spi.connector import Connection, Environment
from puppi.spi.producer import Sibling

# Raised when an engine and a worker of different releases could misread each other.
PROTOCOL = 9


class Purpose(TextEnum):
    """What an attempt is for."""

    BUILD = "build"
    # Produce and check, and store nothing.
    PREVIEW = "preview"
    # Run only the checks whose verdict can have changed while the latest has not.
    VERIFY = "verify"


@attrs.frozen(kw_only=True)
class Input:
    """An upstream, pinned to one version."""

    role: Role
    version: Version
    primary_key: tuple[str, ...] = ()


@attrs.frozen
class Checkpoint:
    """The rows and the progress that an attempt has made durable, for a later one to resume from. It is stored."""

    # What the producer gave to `ctx.checkpoint`.
    state: Any
    # The rows that it emitted, and in parts that have `DELETED` the keys that it deleted.
    parts: tuple[Part, ...] = ()
    # Its `ctx.state`.
    own_state: dict[str, Any] = attrs.field(factory=dict)
    # How far each call of `ctx.process_pages` had come.
    pages: list[Any] = attrs.field(factory=list)
    # The calls of `ctx.discard`: each a column, and its values as scalars.
    discarded: list[Any] = attrs.field(factory=list)
    truncated: bool = False
    # The names of the variables that it had read, and whether it had read `ctx.environment`.
    vars: tuple[str, ...] = ()
    read_environment: bool = False


@attrs.frozen(kw_only=True)
class Allocation:
    """The names and numbers that are set aside for one attempt, so that its writes collide with no other's."""

    # The attempt's id, or 0 if it is not recorded.
    attempt: int = 0
    # Starts the name of each of the asset's datasets.
    data_prefix: str
    # Is globally unique, and starts the name of each dataset that only this attempt could create.
    data_name: str
    # The first of its commit numbers.
    commit: int = 0


@attrs.frozen(kw_only=True)
class Task(Variant):
    """What a worker is asked to do."""


@attrs.frozen(kw_only=True)
class AttemptTask(Task):
    """Run one attempt at an asset, or at one partition of it."""

    asset: AssetSpec
    purpose: Purpose = Purpose.BUILD
    allocation: Allocation
    plan: WritePlan
    inputs: dict[str, Input] = attrs.field(factory=dict)
    # For the checks of a partition: every partition of the aligned upstreams that they read, and of the asset.
    whole_inputs: dict[str, Input] = attrs.field(factory=dict)
    # For the checks of an attempt that splits its rows: by key and label, the partitions of those partitioned alike.
    partition_inputs: dict[str, dict[str, Input]] = attrs.field(factory=dict)
    # The checks that must judge all rows, be they unchanged. They are by label, which is empty for no partition.
    rechecks: dict[str, tuple[str, ...]] = attrs.field(factory=dict)
    partition: str | None = None
    checkpoint: Checkpoint | None = None
    preview_rows: int = 0
    # For a model: the most attempts that share the machine's memory while this one runs.
    crowd: int | None = None
    variables: Variables = attrs.field(factory=Variables)


@attrs.frozen(kw_only=True)
class ProbeTask(Task):
    """Test a connection: as a storage for assets of `role`, or with None through its client."""

    connection: str
    role: Role | None = None


@attrs.frozen(kw_only=True)
class SiblingsTask(Task):
    """Call a producer's `after_run`, `diagnose`, `inspect` or `retire`, for its assets on one connection."""

    producer: str
    method: str
    connection: str
    assets: tuple[Sibling, ...]
    leaving: tuple[Sibling, ...] = ()
    dry_run: bool = False


@attrs.frozen(kw_only=True)
class LoadTask(Task):
    """Load the pipeline, and check that all that it imports is installed."""


@attrs.frozen(kw_only=True)
class Assignment:
    """A task, with the code and the connections that a worker needs for it. It is the payload of a `Job`."""

    protocol: int = PROTOCOL
    task: Task
    environment: Environment
    connections: dict[str, Connection] = attrs.field(factory=dict)
    # The folder to run in, the bundle's file, and the pipeline's file within the bundle.
    project: str
    bundle: str
    entry: str
