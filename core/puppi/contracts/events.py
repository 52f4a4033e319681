"""What a run tells its observers."""

from __future__ import annotations

import datetime as dt
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Event:
    """`kind` is run_started, asset_planned, attempt_started, log, progress, attempt_finished or run_finished.

    `data` is JSON. Later releases may add kinds, and keys to `data`.
    """

    kind: str
    run: str
    environment: str
    asset: str | None = None
    partition: str | None = None
    data: dict[str, Any] = attrs.field(factory=dict)
    time: dt.datetime = attrs.field(factory=lambda: dt.datetime.now(dt.UTC))
