"""One asset: how it stands, its rows, its history, its partitions and its code."""

import datetime as dt
from typing import Any

from puppi import PuppiError
from puppi.errors import NotFound, suggest
from puppi.project.manifest import Partitioning
from puppi.project.partitions import periods
from puppi_server.console.conditions import assets_of, condition_of
from puppi_server.console.listings import excerpts
from puppi_server.console.responses import seconds_between
from puppi_server.console.visits import ENVIRONMENT, Json, Page, Visit, page

PREVIEW_ROWS = 100
_VERSIONS, _CHARTED = 100, 60


def preview(visit: Visit, at: str | None, partition: str | None) -> Json:
    """A storage that is out of reach spoils only this part of a page."""
    try:
        with visit.engine.show(visit.key, at, partition, PREVIEW_ROWS) as found:
            return {"columns": found.columns, "rows": list(found.rows), "fault": None}
    except PuppiError as error:
        return {"columns": [], "rows": [], "fault": visit.workspace.redactor.text(str(error))}


def _overview(visit: Visit, asset: Json) -> Json:
    declared, latest = visit.engine.declaration(visit.key), asset["latest"] or {}
    columns = {column["name"]: {"stored": column["type"], "declared": None} for column in latest.get("columns", ())}
    for field in (declared["schema"] or {}).get("columns", ()):
        columns.setdefault(field["name"], {"stored": None})["declared"] = field["type"]
    return {
        "declared": declared,
        "columns": columns,
        "verdicts": {check["name"]: check for check in latest.get("checks", ())},
        "downstream": next(n["downstream"] for n in visit.engine.lineage(visit.key) if n["key"] == visit.key),
    }


def _data(visit: Visit, asset: Json) -> Json:
    return {"preview": preview(visit, None, visit.get("partition")) if asset["latest"] else None}


def _history(visit: Visit, asset: Json) -> Json:
    partition, start = visit.get("partition"), visit.number("start") or 0
    versions = visit.engine.history(visit.key, partition)
    work = [
        attempt | {"seconds": seconds_between(attempt["started_at"], attempt["finished_at"])}
        for attempt in visit.activity.recent_work(visit.key, 1000)
        if partition in (None, attempt["partition"])
    ]
    return {
        "versions": versions[start : start + _VERSIONS],
        "older": start + _VERSIONS if start + _VERSIONS < len(versions) else None,
        "took": {
            attempt["materialization"]: attempt["seconds"] for attempt in work if attempt["status"] != "unchanged"
        },
        "work": work[:_CHARTED][::-1],
    }


def _partitions(visit: Visit, asset: Json) -> Json:
    if not (summary := asset["partitions"]):
        raise NotFound(f"{visit.key} is not partitioned.")
    known = {each["partition"]: each for each in summary["list"]}
    troubles: dict[str, list[Json]] = {}
    for attempt in asset["troubles"]:
        if attempt["partition"] is not None:
            troubles.setdefault(attempt["partition"], []).append(attempt)
    labels = sorted(known.keys() | troubles.keys())
    rows: dict[str, list[Json]] = {}
    for label in _with_gaps(labels, summary):
        cell: Json = {"label": label, "condition": "missing", "why": "it has not run"}
        if label in known or label in troubles:
            cell |= condition_of(known.get(label) or {"stale": False, "latest": None}, troubles.get(label, []))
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
    """A partition's row in the grid, its text and its column: days go by month, and hours by day."""
    try:
        moment = dt.datetime.fromisoformat(label) if summary["by"] == "time" else None
    except ValueError:
        moment = None
    if moment is None:
        return "", label, None
    return (
        (label[:7], label[8:], moment.day - 1) if summary["grain"] == "day" else (label[:10], label[11:], moment.hour)
    )


def _code(visit: Visit, asset: Json) -> Json:
    declared = visit.engine.declaration(visit.key)
    return {"excerpts": excerpts([declared["location"], *declared["code"]], declared["files"])}


_TABS: dict[str, Any] = {
    "overview": _overview,
    "data": _data,
    "history": _history,
    "partitions": _partitions,
    "code": _code,
}


@page(f"{ENVIRONMENT}/assets/{{key:path}}", live=True)
def asset(visit: Visit) -> Page:
    if (tab := visit.get("tab") or "overview") not in _TABS:
        raise NotFound(f"There is no tab {tab!r}.{suggest(tab, _TABS)}")
    (found,) = assets_of(visit, visit.engine.deployment.manifest.asset(visit.key).key)
    tabs = [name for name in _TABS if name != "partitions" or found["partitions"]]
    return visit.render(f"asset_{tab}", asset=found, tab=tab, tabs=tabs, **_TABS[tab](visit, found))


ROUTES = (asset,)
