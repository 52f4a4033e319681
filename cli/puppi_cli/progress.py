"""The display of a run's progress on standard error, and of its summary once it ends."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from puppi.state.statuses import AttemptStatus
from puppi_cli.output import STYLES, count, indented, named, say, table, tally
from puppi_cli.terminal import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from puppi.plugin import Event

_WHY = {
    "never_materialized": "never materialized",
    "input_newer": "an input is newer",
    "input_unconsumed": "an input was never read",
    "definition_changed": "its code changed",
    "rollback_unfinished": "an input was rolled back",
}
_MAX_LISTED, _MAX_MOVES = 8, 20


def in_words(reasons: Iterable[str], note: str | None = None) -> list[str]:
    """Put reasons into words, with their `note`. One about a variable says all that `definition_changed` would."""
    is_variable = re.search(r"\b(a variable|the variables? [^;]+) changed", note or "")
    said = [_WHY.get(reason, reason) for reason in reasons if not (is_variable and reason == "definition_changed")]
    return [*said, *filter(None, [note])]


class ProgressDisplay(contextlib.ExitStack):
    """An event observer that shows a run's progress: as live bars on a terminal, and as plain lines in a pipe."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, event: Event) -> None:
        # A closed pipe must not stop the run.
        with contextlib.suppress(OSError):
            self._show(event)

    def _show(self, event: Event) -> None:
        name, data = named(event.asset, event.partition), event.data
        if event.kind == "run_started" and sys.stderr.isatty():
            self._bars = self.enter_context(_bars())
        elif event.kind == "run_finished":
            self.close()
        elif event.kind == "log" and not data["trace"] and data["level"] in ("info", "warn"):
            self._line(f"{name}: {data['message']}" if name else data["message"], data["level"])
        elif event.kind == "attempt_started" and not self._bars:
            self._line(f"{name}: started", "")
        elif (
            event.kind == "attempt_finished"
            and data["final"]
            and (event.partition is None or data["status"] not in (AttemptStatus.SKIPPED, AttemptStatus.UNCHANGED))
        ):
            rows = "" if data["row_count"] is None else f", {count(data['row_count'], 'row')}"
            rows += "".join(f", {each}" for each in _deleted(data))
            self._line(f"{name}: {data['status']}{rows}", data["status"])
        if self._bars and event.asset:
            self._move_bar(self._bars, event.asset, event)

    def _move_bar(self, bars: Progress, asset: str, event: Event) -> None:
        if event.kind == "asset_planned" and (total := event.data["attempts"]):
            # An asset with many partitions is planned a window at a time.
            if (earlier := self._tasks.get(asset)) is not None:
                bars.remove_task(earlier)
            self._tasks[asset] = bars.add_task(asset, total=total if total > 1 else None, rows="")
        elif (task := self._tasks.get(asset)) is not None:
            found = next(each for each in bars.tasks if each.id == task)
            if event.kind == "progress" and not found.total:
                bars.update(task, rows=count(event.data["rows"], "row"))
            elif event.kind == "attempt_finished" and event.data["final"]:
                bars.update(task, advance=1, rows=f"{found.completed + 1:,.0f} of {found.total or 1:,.0f}")
                if found.completed >= (found.total or 1):
                    bars.remove_task(self._tasks.pop(asset))

    def _line(self, text: str, status: str) -> None:
        if self._bars:
            self._bars.console.print(
                printable(text), style=STYLES.get(status), markup=False, highlight=False, emoji=False
            )
        else:
            print(printable(text), file=sys.stderr, flush=True)


def _bars() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[rows]}"),
        TimeElapsedColumn(),
    )
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


def summarize(run: dict[str, Any], environment: str | None = None) -> None:
    """Print why each asset of a run was built or not, and then each failure in full. Its advice names `environment`."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for attempt in run["attempts"]:
        groups.setdefault((attempt["asset"], attempt["status"]), []).append(attempt)
    lines = []
    for (asset, status), attempts in groups.items():
        if len(attempts) > _MAX_LISTED:
            rows = sum(attempt["row_count"] or 0 for attempt in attempts)
            lines.append([named(asset, count(len(attempts), "partition")), status, rows, _why(attempts[0])])
        else:
            lines += [[named(asset, each["partition"]), status, each["row_count"], _why(each)] for each in attempts]
    if lines:
        table(["asset", "status", "rows", "why"], lines)
    # A server of release 0.1.0 gives neither.
    for move in (moves := run.get("moves", ()))[:_MAX_MOVES]:
        say(f"{named(move['asset'], move['partition'])} moved from {move['from'] or 'none'} to {move['to'] or 'none'}.")
    if moves[_MAX_MOVES:]:
        say(f"And {count(len(moves) - _MAX_MOVES, 'other move')}.")
    for wait in run.get("waiting_for", ()):
        say(f"{wait['asset']} is waiting for {'run ' + wait['run'] if wait['run'] else 'another command'}.")
    for attempts in groups.values():
        for attempt in attempts[:_MAX_LISTED]:
            _explain(attempt, f" --env {environment}" if environment else "")
    took = ""
    if run["finished_at"]:
        start, end = (dt.datetime.fromisoformat(run[name]) for name in ("started_at", "finished_at"))
        took = f" in {(end - start).total_seconds():.1f}s"
    say(f"\nRun {run['id']} {run['status']}{took}: {tally(run) or 'no attempts'}. {run['error'] or ''}".rstrip())


def _why(attempt: dict[str, Any]) -> str:
    status = attempt["status"]
    if status in (AttemptStatus.BLOCKED, AttemptStatus.CANCELLED):
        return attempt["error"] or ""
    words = [*in_words(attempt["reasons"], attempt["note"]), *_deleted(attempt)]
    if status == AttemptStatus.UNCHANGED:
        words.append("the same rows as its latest")
    return "; ".join(words) or ("up to date" if status == AttemptStatus.SKIPPED else "")


def _deleted(attempt: dict[str, Any]) -> list[str]:
    # A server of an earlier release does not say.
    return [f"{number:,} deleted"] if (number := attempt.get("rows_deleted")) else []


def _explain(attempt: dict[str, Any], flags: str) -> None:
    name = named(attempt["asset"], attempt["partition"])
    if attempt["status"] in (AttemptStatus.FAILED, AttemptStatus.QUARANTINED):
        say(f"\n{name} {attempt['status']}:\n{indented(attempt['error'] or '')}")
    if attempt["status"] == AttemptStatus.QUARANTINED:
        key, number = attempt["asset"], attempt["materialization"]
        say(
            indented(
                f"See the rows with `puppi show {key} --at {number}{flags}`, or publish them with `puppi release {key} "
                f"{number}{flags}`."
            )
        )
    for check in attempt["checks"]:
        if not check["passed"] and check["severity"] == "warn":
            say(f"\n{name} has a warning from the check {check['name']}:\n{indented(check['detail'] or 'It failed.')}")
