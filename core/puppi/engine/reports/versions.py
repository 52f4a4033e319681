"""The JSON of logs and materializations. Keys may be added, and never removed or renamed."""

from __future__ import annotations

from typing import Any

from puppi.data.records import dump
from puppi.engine.execution.reports import id_text, iso_time
from puppi.state.records import AssetState, Materialization, label_of
from puppi.state.statements import Record


def log_report(row: Record) -> dict[str, Any]:
    return {
        "id": id_text(row["id"]),
        "time": iso_time(row["time"]),
        "attempt": id_text(row["attempt"]),
        "partition": label_of(row["partition"]),
        **{name: row[name] for name in ("asset", "level", "message", "trace")},
    }


def materialization_report(found: Materialization, *, latest: bool) -> dict[str, Any]:
    watermark = found.version.watermark
    return {
        "id": id_text(found.id),
        "status": found.status,
        "latest": latest,
        "partition": found.label,
        "row_count": found.version.row_count,
        "deleted": found.content.deleted,
        "parent": id_text(found.parent),
        "run": id_text(found.run),
        "rolled_back": found.rolled_back,
        "code_version": found.content.code_version,
        "storage": found.version.storage,
        "watermark": watermark.scalar.text if watermark else None,
        "columns": [{"name": column.name, "type": column.type} for column in found.table.columns],
        "checks": [dump(check) for check in found.content.checks],
        "created_at": iso_time(found.created_at),
        "verified_at": iso_time(found.verified_at),
    }


def latest_report(state: AssetState) -> dict[str, Any] | None:
    """Report an asset's latest. For a partitioned one, that is the newest of them, with the rows of all."""
    if state.newest is None:
        return None
    found = [latest.materialization for latest in state.latests.values()]
    return {
        **materialization_report(state.newest, latest=True),
        "row_count": sum(each.version.row_count for each in found),
        "verified_at": iso_time(max(each.verified_at for each in found)),
    }
