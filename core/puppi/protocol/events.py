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
    """Something that happened in a run, as the hook `puppi_event` is told of it.

    Later releases may add kinds, and keys to `data`.
    """

    # `run_started`, `asset_planned`, `attempt_started`, `log`, `progress`, `attempt_finished` or `run_finished`.
    kind: str
    # The run's id.
    run: str
    # The name of the run's environment.
    environment: str
    # The asset's key, or None for an event of the whole run.
    asset: str | None = None
    # The partition's label, if the event concerns just one.
    partition: str | None = None
    # The details, as JSON. For `attempt_finished` and `run_finished`, they are the attempt's report and the run's.
    data: dict[str, Any] = attrs.field(factory=dict)
    # When it happened, in UTC.
    time: dt.datetime = attrs.field(factory=lambda: dt.datetime.now(dt.UTC))


@attrs.frozen(kw_only=True)
class RunContext:
    """What the hook `puppi_event` can use of a run: its `notify` settings, its connections and its log."""

    # The config's `notify`: each has a `connection`, and the outcomes that it is `on`.
    notify: Sequence[Notification]
    # Takes a connection's name, and opens the installed adapter's client for it. The client is closed on exit.
    connect: Callable[[str], AbstractContextManager[Any]]
    # Adds a warning to the run's log.
    warn: Callable[[str], None]
