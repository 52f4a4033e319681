"""What a run tells its observers."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs

from puppi.project.manifest import Notification


@attrs.frozen(kw_only=True)
class Event:
    """Something that happened in a run.

    `kind` is run_started, asset_planned, attempt_started, log, progress, attempt_finished or run_finished. `data` is
    JSON. Later releases may add kinds, and keys to `data`.
    """

    kind: str
    run: str
    environment: str
    asset: str | None = None
    partition: str | None = None
    data: dict[str, Any] = attrs.field(factory=dict)
    time: dt.datetime = attrs.field(factory=lambda: dt.datetime.now(dt.UTC))


@attrs.frozen(kw_only=True)
class RunContext:
    """What an observer can reach of the run's project."""

    # The config's `notify`: each has a `connection`, and the outcomes that it is `on`.
    notify: Sequence[Notification]
    # Opens the installed adapter's client for a connection, and closes it on exit.
    connect: Callable[[str], AbstractContextManager[Any]]
    # Adds a warning to the run's log.
    warn: Callable[[str], None]
