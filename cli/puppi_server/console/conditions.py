"""The one word for how an asset or a partition stands, and why."""

from __future__ import annotations

from collections.abc import Sequence

from puppi_cli.output import count
from puppi_cli.progress import in_words
from puppi_server.console.visits import Json, Visit

# From the most pressing.
CONDITIONS = ("failed", "quarantined", "running", "stale", "current")


def condition_of(subject: Json, troubles: Sequence[Json]) -> Json:
    """`subject` has `stale`, `reasons` and `latest`."""
    for status in ("running", "failed", "quarantined"):
        if found := [attempt for attempt in troubles if attempt["status"] == status]:
            return {"condition": status, "why": _why(found)}
    if subject["stale"]:
        return {"condition": "stale", "why": "; ".join(in_words(subject["reasons"]))}
    if not subject["latest"]:
        return {"condition": "stale", "why": "never materialized"}
    return {"condition": "current", "why": count(subject["latest"]["row_count"], "row")}


def _why(attempts: Sequence[Json]) -> str:
    last = attempts[-1]
    if len(attempts) > 1:
        return count(len(attempts), "partition")
    where = "" if last["partition"] is None else f"{last['partition']}: "
    if last["status"] == "running":
        return f"{where}in run {last['run']}"
    if failed := [check["name"] for check in last["checks"] if not check["passed"] and check["severity"] == "block"]:
        return f"{where}{', '.join(failed)} failed"
    return where + str(last["error"] or "").partition("\n")[0]


def assets_of(visit: Visit, key: str | None = None) -> list[Json]:
    """The service's reports, each with its `condition`, `why` and `troubles`."""
    troubles = visit.activity.open_problems(key)
    return [
        asset | {"troubles": troubles.get(asset["key"], [])} | condition_of(asset, troubles.get(asset["key"], []))
        for asset in visit.engine.assets(key)
    ]
