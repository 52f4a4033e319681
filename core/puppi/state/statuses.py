"""The statuses of runs and attempts. Their values are stored."""

from __future__ import annotations

from puppi.data.enums import TextEnum


class RunStatus(TextEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class AttemptStatus(TextEnum):
    """How far an attempt has come. `docs/runs.md` defines each way that one ends."""

    RUNNING = "running"
    MATERIALIZED = "materialized"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    QUARANTINED = "quarantined"
    FAILED = "failed"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


ACTIVE = (RunStatus.QUEUED, RunStatus.RUNNING)
# An attempt that ends so blocks its downstream, and its run does not succeed.
UNSUCCESSFUL = (AttemptStatus.FAILED, AttemptStatus.QUARANTINED, AttemptStatus.BLOCKED, AttemptStatus.CANCELLED)
