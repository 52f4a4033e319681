"""The JSON that the service gives. Keys may be added here, and never removed or renamed."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

from puppi.contracts.records import dump
from puppi.state.records import AssetState, Materialization, label_of

Record = Mapping[Any, Any]


def moment(seconds: float | None) -> str | None:
    return None if seconds is None else dt.datetime.fromtimestamp(seconds, dt.UTC).isoformat(timespec="microseconds")


def _id(number: int | None) -> str | None:
    return None if number is None else str(number)


def deployment_id(digest: str) -> str:
    return digest[:12]


def attempt_report(row: Record) -> dict[str, Any]:
    return {
        "id": _id(row["id"]),
        "asset": row["asset"],
        "partition": label_of(row["partition"]),
        **{name: row[name] for name in ("status", "reasons", "note", "row_count", "rows_written", "error")},
        "materialization": _id(row["materialization"]),
        "checks": row["checks"] or [],
        "started_at": moment(row["started_at"]),
        "finished_at": moment(row["finished_at"]),
    }


def run_report(run: Record, attempts: Sequence[Record]) -> dict[str, Any]:
    last: dict[tuple[str, str], dict[str, Any]] = {}
    for row in attempts:
        # A try that was to split by key has no partition, and a later one's partitions take its place.
        earlier = last.pop((row["asset"], row["partition"]), None) or last.pop((row["asset"], ""), None)
        last[row["asset"], row["partition"]] = {**attempt_report(row), "tries": earlier["tries"] + 1 if earlier else 1}
    return {
        "id": _id(run["id"]),
        "status": run["status"],
        "kind": run["request"]["kind"],
        "select": run["request"]["select"],
        "trigger": run["request"].get("trigger", "manual"),
        "deployment": deployment_id(run["digest"]),
        "error": run["error"],
        "started_at": moment(run["started_at"]),
        "finished_at": moment(run["finished_at"]),
        "attempts": list(last.values()),
    }


def log_report(row: Record) -> dict[str, Any]:
    return {
        "id": _id(row["id"]),
        "time": moment(row["time"]),
        "attempt": _id(row["attempt"]),
        "partition": label_of(row["partition"]),
        **{name: row[name] for name in ("asset", "level", "message", "trace")},
    }


def materialization_report(found: Materialization, *, latest: bool) -> dict[str, Any]:
    watermark = found.version.watermark
    return {
        "id": _id(found.id),
        "status": "published" if found.published else "quarantined",
        "latest": latest,
        "partition": found.label,
        "row_count": found.version.row_count,
        "parent": _id(found.parent),
        "run": _id(found.run),
        "rolled_back": found.rolled_back,
        "code_version": found.content.code_version,
        "storage": found.version.storage,
        "watermark": watermark.scalar.text if watermark else None,
        "columns": [{"name": column.name, "type": column.type} for column in found.table.columns],
        "checks": [dump(check) for check in found.content.checks],
        "created_at": moment(found.created_at),
        "verified_at": moment(found.verified_at),
    }


def latest_report(state: AssetState) -> dict[str, Any] | None:
    """For a partitioned asset: the newest of its latests, with the rows of them all."""
    if state.newest is None:
        return None
    found = [latest.materialization for latest in state.latests.values()]
    return {
        **materialization_report(state.newest, latest=True),
        "row_count": sum(each.version.row_count for each in found),
        "verified_at": moment(max(each.verified_at for each in found)),
    }
