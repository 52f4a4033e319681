"""Records a run's attempts and logs in the state, and announces its events to observers."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from puppi.data.json_text import shown
from puppi.data.records import dump
from puppi.engine.execution.reports import attempt_report, full_report
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Reason
from puppi.project.manifest import Manifest
from puppi.protocol.events import Event, RunContext
from puppi.protocol.results import CheckOutcome
from puppi.spi.secrets import Secrets
from puppi.state.records import label_of
from puppi.state.statuses import AttemptStatus
from puppi.state.store import Transaction

# The kind of the stored event that has a result.
RESULT = "result"
_LINES_AT_ONCE = 500


@attrs.frozen(kw_only=True)
class AttemptResult:
    """How an attempt ended. `partition` is a slot, and `number` is None if it never needed to start."""

    asset: str
    partition: str
    status: AttemptStatus
    number: int | None = None
    reasons: tuple[Reason, ...] = ()
    note: str | None = None
    row_count: int | None = None
    rows_written: int | None = None
    rows_deleted: int | None = None
    materialization: int | None = None
    checks: tuple[CheckOutcome, ...] = ()
    error: str | None = None
    started_at: float = attrs.field(factory=time.time)


class Recorder:
    """The record of one run, with secrets masked.

    A run that is watched through the state also `stores_events`. Plugins hear of it unless it is a trial.
    """

    def __init__(
        self,
        workspace: Workspace,
        manifest: Manifest,
        run: int,
        observe: Callable[[Event], None],
        *,
        stores_events: bool = False,
        is_trial: bool = False,
    ) -> None:
        self._workspace, self._manifest, self.run, self._observe = workspace, manifest, run, observe
        self._stores_events, self._is_trial = stores_events, is_trial
        self._context = RunContext(
            notify=() if workspace.is_preview else manifest.notify,
            connect=self._connect,
            warn=lambda text: self.log(None, "", text, "warn"),
        )
        self._lines: list[dict[str, Any]] = []
        self._events: list[dict[str, Any]] = []
        self._lock, self._flushing = threading.RLock(), threading.Lock()

    def announce(self, kind: str, asset: str | None = None, label: str | None = None, /, **data: Any) -> None:
        workspace = self._workspace
        event = Event(
            kind=kind,
            run=str(self.run),
            environment=workspace.environment.name,
            asset=asset,
            partition=label,
            data=data,
        )
        with self._lock:
            if self._stores_events and kind != "run_finished":
                self._events.append(dump(event))
            self._observe(event)
            if not self._is_trial:
                workspace.plugins.announce(event, self._context, lambda text: workspace.redactor.text(text))

    def keep_result(self, asset: str, result: dict[str, Any]) -> None:
        """Store what a rollback, a release or a trial answers. It goes with the events, which are soon removed."""
        if self._stores_events:
            name = self._workspace.environment.name
            # As text, since Postgres cannot look into JSON that holds a NUL, as a row may.
            data = {"json": json.dumps(shown(result))}
            event = Event(kind=RESULT, run=str(self.run), environment=name, asset=asset, data=data)
            with self._lock:
                self._events.append(dump(event))

    def log(
        self, asset: str | None, partition: str, message: str, level: str, attempt: int | None = None, trace: Any = None
    ) -> None:
        message, trace = self._workspace.redactor.data([message, trace])
        line = {"run": self.run, "attempt": attempt, "asset": asset, "partition": partition, "time": time.time()}
        with self._lock:
            self._lines.append({**line, "level": level, "message": message, "trace": trace})
            full = len(self._lines) >= _LINES_AT_ONCE
        self.announce("log", asset, label_of(partition), level=level, message=message, trace=trace)
        if full and not self._flushing.locked():
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            with self._lock:
                lines, events, self._lines, self._events = self._lines, self._events, [], []
            if lines or events:
                with self._workspace.store.writing() as state:
                    state.journal.add_logs(lines)
                    state.journal.add_events(self.run, events)

    def conclude(self) -> dict[str, Any]:
        """Announce that the run has ended, and return its report."""
        with self._workspace.store.reading() as state:
            report = full_report(state, state.journal.run(self.run) or {})
        self.announce("run_finished", **report)
        self.flush()
        return report

    @contextlib.contextmanager
    def _connect(self, name: str) -> Iterator[Any]:
        connection = self._workspace.fresh_connection(self._manifest, name)
        if (connector := self._workspace.plugins.connector(connection.type)) is None:
            raise PuppiError(f"The engine has no client for {name!r}. Install puppi-adapter-{connection.type}.")
        client = connector.client(dict(connection.config), Secrets(connection.secrets))
        try:
            yield client
        finally:
            getattr(client, "close", lambda: None)()

    def store_results(self, state: Transaction, results: Sequence[AttemptResult]) -> list[dict[str, Any]]:
        """Store results in the caller's transaction. Once that commits, announce the reports that this returns."""
        rows, redact = [], self._workspace.redactor.data
        for result in results:
            row = {**dump(result), "finished_at": time.time()}
            del row["number"]
            rows.append(row | {name: redact(row[name]) for name in ("error", "checks", "note")})
            if result.number is not None:
                state.journal.finish_attempt(result.number, **rows[-1])
        pairs = list(zip(results, rows, strict=True))
        added = iter(state.journal.add_attempts(self.run, [row for result, row in pairs if result.number is None]))
        return [attempt_report({**row, "id": result.number or next(added)}) for result, row in pairs]

    def announce_results(self, reports: Sequence[dict[str, Any]], *, final: bool = True) -> None:
        for report in reports:
            self.announce("attempt_finished", report["asset"], report["partition"], **report, final=final)

    def finish(self, results: Sequence[AttemptResult], *, final: bool = True) -> None:
        """Store results in a transaction of their own, and announce them. One that is not `final` is tried again."""
        with self._workspace.store.writing() as state:
            reports = self.store_results(state, results)
        self.announce_results(reports, final=final)
