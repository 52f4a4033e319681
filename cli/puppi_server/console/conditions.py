"""The condition of an asset or a partition: one word for how it stands, and the reason."""

from __future__ import annotations

from collections.abc import Sequence

from puppi.state.statuses import AttemptStatus
from puppi_cli.output import count
from puppi_cli.progress import in_words
from puppi_server.console.context import Json, PageContext

# From the most pressing.
CONDITIONS = ("failed", "quarantined", "running", "stale", "current")


def condition_of(subject: Json, open_problems: Sequence[Json]) -> Json:
    """Return the `condition` and `why` of an asset or a partition, whose report has `stale`, `behind` and `latest`."""
    for status in (AttemptStatus.RUNNING, AttemptStatus.FAILED, AttemptStatus.QUARANTINED):
        if found := [attempt for attempt in open_problems if attempt["status"] == status]:
            return {"condition": status, "why": _why(found)}
    if subject["stale"]:
        return {"condition": "stale", "why": "; ".join(in_words(subject["reasons"]))}
    if behind := subject["behind"]:
        command = subject.get("catch_up")
        return {
            "condition": "stale",
            "why": f"{count(behind, 'period')} behind, until {command}" if command else "behind",
        }
    if not subject["latest"]:
        return {"condition": "stale", "why": "never materialized"}
    return {"condition": "current", "why": count(subject["latest"]["row_count"], "row")}


def _why(attempts: Sequence[Json]) -> str:
    last = attempts[-1]
    if len(attempts) > 1:
        return count(len(attempts), "partition")
    where = "" if last["partition"] is None else f"{last['partition']}: "
    if last["status"] == AttemptStatus.RUNNING:
        return f"{where}in run {last['run']}"
    if failed := [check["name"] for check in last["checks"] if not check["passed"] and check["severity"] == "block"]:
        return f"{where}{', '.join(failed)} failed"
    return where + str(last["error"] or "").partition("\n")[0]


def assets_of(context: PageContext, key: str | None = None) -> list[Json]:
    """List the engine's asset reports, each with its `condition`, `why` and `open_problems`."""
    open_problems = context.activity.open_problems(key)
    return [
        asset
        | {"open_problems": open_problems.get(asset["key"], [])}
        | condition_of(asset, open_problems.get(asset["key"], []))
        for asset in context.engine.assets(key)
    ]
