"""What a worker sends back when a job ends. All of it is plain data."""

from __future__ import annotations

from typing import Any

import attrs

from puppi.data.versions import Version


@attrs.frozen
class CheckOutcome:
    """The verdict of one of an asset's checks."""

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
    # The stored rows that it deleted, or the keys whose deletion it delivered.
    deleted: int = 0
    # Why a quarantined version can never be released, if it cannot.
    fault: str | None = None

    @property
    def blocked(self) -> bool:
        return any(check.blocks for check in self.checks)


@attrs.frozen(kw_only=True)
class Outcome:
    """The result of one job: its outputs, or else its error."""

    outputs: tuple[Output, ...] = ()
    # How many commit numbers it used. None when that is unknown.
    commits: int | None = None
    # As a `Version` has them, for an attempt that may have no output.
    vars: dict[str, str] = attrs.field(factory=dict)
    read_environment: bool = False
    error: str | None = None
    transient: bool = False
    # The emitted rows were at fault, so resuming from a checkpoint of them would only fail again.
    bad_rows: bool = False
    preview: list[dict[str, Any]] = attrs.field(factory=list)
    # For a `LoadTask`: the keys that the pipeline declared. For a `ProbeTask`: what answered.
    declared: tuple[str, ...] = ()
    detail: str = ""
    # What `Producer.inspect` gave.
    facts: dict[str, dict[str, str]] = attrs.field(factory=dict)
