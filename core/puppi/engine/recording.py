"""A run's record: its attempts and logs in the state, and the events that observers see."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from puppi.contracts.attempts import CheckOutcome
from puppi.contracts.events import Event
from puppi.contracts.records import dump
from puppi.engine.reports import attempt_report
from puppi.engine.workspace import Workspace
from puppi.state.records import label_of
from puppi.state.store import Transaction

BROKEN = ("failed", "quarantined", "blocked", "cancelled")
_LINES_AT_ONCE = 500


@attrs.frozen(kw_only=True)
class Ending:
    """How an attempt ended. `number` is None for one that never needed to start."""

    asset: str
    partition: str
    status: str
    number: int | None = None
    reasons: tuple[str, ...] = ()
    note: str | None = None
    row_count: int | None = None
    rows_written: int | None = None
    materialization: int | None = None
    checks: tuple[CheckOutcome, ...] = ()
    error: str | None = None
    started_at: float = attrs.field(factory=time.time)


class Recorder:
    """Everything that it stores or announces has had secrets masked."""

    def __init__(self, workspace: Workspace, run: int, observe: Callable[[Event], None]) -> None:
        self._workspace, self.run, self._observe = workspace, run, observe
        self._lines: list[dict[str, Any]] = []
        self._lock = threading.RLock()

    def announce(self, kind: str, asset: str | None = None, label: str | None = None, /, **data: Any) -> None:
        environment = self._workspace.environment.name
        event = Event(kind=kind, run=str(self.run), environment=environment, asset=asset, partition=label, data=data)
        with self._lock:
            self._observe(event)
            self._workspace.plugins.announce(event)

    def log(
        self, asset: str | None, partition: str, message: str, level: str, attempt: int | None = None, trace: Any = None
    ) -> None:
        message, trace = self._workspace.redactor.data([message, trace])
        line = {"run": self.run, "attempt": attempt, "asset": asset, "partition": partition, "time": time.time()}
        with self._lock:
            self._lines.append({**line, "level": level, "message": message, "trace": trace})
            full = len(self._lines) >= _LINES_AT_ONCE
        self.announce("log", asset, label_of(partition), level=level, message=message, trace=trace)
        if full:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            lines, self._lines = self._lines, []
        if lines:
            with self._workspace.store.writing() as state:
                state.journal.add_logs(lines)

    def write(self, state: Transaction, endings: Sequence[Ending]) -> list[dict[str, Any]]:
        """Store endings in the caller's transaction. Pass the result to `tell` once that has committed."""
        reports = []
        for ending in endings:
            values = {**dump(ending), "finished_at": time.time()}
            values |= {name: self._workspace.redactor.data(values[name]) for name in ("error", "checks", "note")}
            if (number := values.pop("number")) is None:
                number = state.journal.add_attempt(self.run, **values)
            else:
                state.journal.finish_attempt(number, **values)
            reports.append(attempt_report({**values, "id": number}))
        return reports

    def tell(self, reports: Sequence[dict[str, Any]], *, final: bool = True) -> None:
        for report in reports:
            self.announce("attempt_finished", report["asset"], report["partition"], **report, final=final)

    def finish(self, endings: Sequence[Ending], *, final: bool = True) -> None:
        with self._workspace.store.writing() as state:
            reports = self.write(state, endings)
        self.tell(reports, final=final)
