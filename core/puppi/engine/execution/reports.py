"""The JSON of runs and attempts, which events carry too. Keys may be added, and never removed or renamed."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import Any

from puppi.engine.planning.requests import Trigger
from puppi.state.records import label_of
from puppi.state.statements import Record
from puppi.state.statuses import AttemptStatus, RunStatus
from puppi.state.store import Transaction


def iso_time(seconds: float | None) -> str | None:
    return None if seconds is None else dt.datetime.fromtimestamp(seconds, dt.UTC).isoformat(timespec="microseconds")


def id_text(number: int | None) -> str | None:
    return None if number is None else str(number)


def deployment_id(digest: str) -> str:
    return digest[:12]


def attempt_report(row: Record) -> dict[str, Any]:
    return {
        "id": id_text(row["id"]),
        "asset": row["asset"],
        "partition": label_of(row["partition"]),
        **{name: row[name] for name in ("status", "reasons", "note", "row_count", "rows_written", "error")},
        "rows_deleted": row["rows_deleted"],
        "materialization": id_text(row["materialization"]),
        "checks": row["checks"] or [],
        "started_at": iso_time(row["started_at"]),
        "finished_at": iso_time(row["finished_at"]),
    }


def full_report(state: Transaction, run: Record) -> dict[str, Any]:
    """Report a run with all that the state has of it."""
    return run_report(run, state.journal.attempts(run["id"]), state.moves.of_run(run["id"]))


def run_report(run: Record, attempts: Sequence[Record], moves: Sequence[Record] = ()) -> dict[str, Any]:
    waiting = (run["waiting"] or {}) if run["status"] == RunStatus.RUNNING else {}
    last: dict[tuple[str, str], dict[str, Any]] = {}
    for row in attempts:
        # A try that was to split by key has no partition, and a later one's partitions take its place.
        earlier = last.pop((row["asset"], row["partition"]), None) or last.pop((row["asset"], ""), None)
        last[row["asset"], row["partition"]] = _after(earlier, attempt_report(row))
    return {
        "id": id_text(run["id"]),
        "status": run["status"],
        "kind": run["request"]["kind"],
        "select": run["request"]["select"],
        "trigger": run["request"].get("trigger", Trigger.MANUAL.value),
        "deployment": deployment_id(run["digest"]),
        "error": run["error"],
        "started_at": iso_time(run["started_at"]),
        "finished_at": iso_time(run["finished_at"]),
        "attempts": list(last.values()),
        "asked_by": run["asked_by"],
        "cancelled_by": run["cancelled_by"],
        "waiting_for": [{"asset": key, "run": id_text(holder)} for key, holder in waiting.items()],
        "moves": list(map(_move_report, moves)),
    }


def _move_report(row: Record) -> dict[str, Any]:
    ends = {"from": id_text(row["old"]), "to": id_text(row["new"])}
    return {"asset": row["asset"], "partition": label_of(row["partition"]), **ends}


def _after(earlier: dict[str, Any] | None, report: dict[str, Any]) -> dict[str, Any]:
    """Count the tries of an attempt. A history model that makes several in a row is reported as their sum."""
    if earlier is None:
        return report | {"tries": 1}
    if earlier["status"] not in (AttemptStatus.MATERIALIZED, AttemptStatus.UNCHANGED):
        return report | {"tries": earlier["tries"] + 1}
    sums = {name: (earlier[name] or 0) + (report[name] or 0) for name in ("rows_written", "rows_deleted")}
    status = earlier["status"] if report["status"] == AttemptStatus.UNCHANGED else report["status"]
    return report | sums | {"status": status, "tries": earlier["tries"], "started_at": earlier["started_at"]}
