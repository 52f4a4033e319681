"""The page of one asset: its condition, rows, history, partitions and code."""

import datetime as dt
from typing import Any

from puppi import PuppiError
from puppi.errors import NotFound, suggest
from puppi.project.manifest import Partitioning
from puppi.project.partitions import periods
from puppi.state.statuses import AttemptStatus
from puppi_server.console.conditions import assets_of, condition_of
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.listings import excerpts
from puppi_server.console.responses import seconds_between

PREVIEW_ROWS = 100
_VERSIONS, _CHARTED = 100, 60
# How many columns are listed upstream of each, and downstream, until all are asked for.
_NEAREST = 8


def preview(context: PageContext, at: str | None, partition: str | None) -> Json:
    """Read an asset's first rows. An error is returned as `fault`, so that it spoils only this part of a page."""
    try:
        with context.engine.show(context.key, at, partition, PREVIEW_ROWS) as found:
            return {"columns": found.columns, "rows": list(found.rows), "fault": None}
    except PuppiError as error:
        return {"columns": [], "rows": [], "fault": context.workspace.redactor.text(str(error))}


def _overview(context: PageContext, asset: Json) -> Json:
    declared, latest = context.engine.declaration(context.key), asset["latest"] or {}
    columns = {column["name"]: {"stored": column["type"], "declared": None} for column in latest.get("columns", ())}
    for field in (declared["schema"] or {}).get("columns", ()):
        columns.setdefault(field["name"], {"stored": None})["declared"] = field["type"]
    types = {name.lower(): found for name, found in columns.items()}
    traced = context.engine.columns(context.key, _NEAREST, context.get("column"))
    return {
        "declared": declared,
        "columns": [
            {"stored": None, "declared": None, **types.get(each["name"].lower(), {}), **each} for each in traced
        ],
        "verdicts": {check["name"]: check for check in latest.get("checks", ())},
        "downstream": next(n["downstream"] for n in context.engine.lineage(context.key) if n["key"] == context.key),
    }


def _data(context: PageContext, asset: Json) -> Json:
    return {"preview": preview(context, None, context.get("partition")) if asset["latest"] else None}


def _history(context: PageContext, asset: Json) -> Json:
    partition, start = context.get("partition"), context.number("start") or 0
    versions = context.engine.history(context.key, partition)
    work = [
        attempt | {"seconds": seconds_between(attempt["started_at"], attempt["finished_at"])}
        for attempt in context.activity.recent_work(context.key, 1000)
        if partition in (None, attempt["partition"])
    ]
    return {
        "versions": versions[start : start + _VERSIONS],
        "older": start + _VERSIONS if start + _VERSIONS < len(versions) else None,
        "took": {
            attempt["materialization"]: attempt["seconds"]
            for attempt in work
            if attempt["status"] != AttemptStatus.UNCHANGED
        },
        "work": work[:_CHARTED][::-1],
    }


def _partitions(context: PageContext, asset: Json) -> Json:
    if not (summary := asset["partitions"]):
        raise NotFound(f"{context.key} is not partitioned.")
    known = {each["partition"]: each for each in summary["list"]}
    open_problems: dict[str, list[Json]] = {}
    for attempt in asset["open_problems"]:
        if attempt["partition"] is not None:
            open_problems.setdefault(attempt["partition"], []).append(attempt)
    labels = sorted(known.keys() | open_problems.keys())
    rows: dict[str, list[Json]] = {}
    for label in _with_gaps(labels, summary):
        cell: Json = {"label": label, "condition": "missing", "why": "it has not run"}
        if label in known or label in open_problems:
            cell |= condition_of(
                known.get(label) or {"stale": False, "behind": False, "latest": None}, open_problems.get(label, [])
            )
        row, cell["text"], cell["place"] = _place(label, summary)
        rows.setdefault(row, []).append(cell)
    return {"rows": dict(sorted(rows.items(), reverse=True))}


def _with_gaps(labels: list[str], summary: Json) -> list[str]:
    try:
        if labels and summary["by"] == "time":
            return periods(labels[0], labels[-1], Partitioning("time", summary["grain"]))
    except PuppiError:
        pass
    return labels


def _place(label: str, summary: Json) -> tuple[str, str, int | None]:
    """Return a partition's row in the grid, its text and its column: days go by month, and hours by day."""
    try:
        moment = dt.datetime.fromisoformat(label) if summary["by"] == "time" else None
    except ValueError:
        moment = None
    if moment is None:
        return "", label, None
    return (
        (label[:7], label[8:], moment.day - 1) if summary["grain"] == "day" else (label[:10], label[11:], moment.hour)
    )


def _code(context: PageContext, asset: Json) -> Json:
    declared = context.engine.declaration(context.key)
    return {"excerpts": excerpts([declared["location"], *declared["code"]], declared["files"])}


_TABS: dict[str, Any] = {
    "overview": _overview,
    "data": _data,
    "history": _history,
    "partitions": _partitions,
    "code": _code,
}


@page(f"{ENVIRONMENT}/assets/{{key:path}}", live=True)
def asset(context: PageContext) -> Page:
    if (tab := context.get("tab") or "overview") not in _TABS:
        raise NotFound(f"There is no tab {tab!r}.{suggest(tab, _TABS)}")
    (found,) = assets_of(context, context.engine.deployment.manifest.asset(context.key).key)
    tabs = [name for name in _TABS if name != "partitions" or found["partitions"]]
    return context.render(f"asset_{tab}", asset=found, tab=tab, tabs=tabs, **_TABS[tab](context, found))


ROUTES = (asset,)
