"""The page of one asset, or of one of its partitions: its condition, rows, history, partitions and code."""

from typing import Any

from puppi import PuppiError
from puppi.data.records import dump
from puppi.engine.planning.staleness import Planner
from puppi.engine.reports.choices import VersionChoices
from puppi.engine.reports.code import excerpts_report
from puppi.errors import NotFound, suggest
from puppi.project.partitions import partition_of
from puppi.state.statuses import AttemptStatus
from puppi_server.console.conditions import PartitionConditions, assets_of
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.grid import grid_of, missing_periods
from puppi_server.console.listings import highlighted
from puppi_server.console.responses import seconds_between

PREVIEW_ROWS = 100
_VERSIONS, _CHARTED = 100, 60
# How many columns are listed upstream of each, and downstream, until all are asked for.
_NEAREST = 8


def preview(context: PageContext, at: str | None) -> Json:
    """Read an asset's first rows. An error is returned as `fault`, so that it spoils only this part of a page."""
    try:
        with context.engine.show(context.key, at, None, PREVIEW_ROWS) as found:
            return {"columns": found.columns, "rows": list(found.rows), "fault": None}
    except PuppiError as error:
        return {"columns": [], "rows": [], "fault": context.workspace.redactor.text(str(error))}


def _overview(context: PageContext, asset: Json, subject: Json, choices: VersionChoices) -> Json:
    manifest, latest = context.engine.deployment.manifest, subject["latest"] or {}
    declared = dump(spec := manifest.by_key[context.key])
    columns = {column["name"]: {"stored": column["type"], "declared": None} for column in latest.get("columns", ())}
    for field in (declared["schema"] or {}).get("columns", ()):
        columns.setdefault(field["name"], {"stored": None})["declared"] = field["type"]
    types = {name.lower(): found for name, found in columns.items()}
    traced = context.engine.columns(context.key, _NEAREST, context.get("column"))
    return {
        "declared": declared,
        "sql_name": str(spec.stable_name),
        "columns": [
            {"stored": None, "declared": None, **types.get(each["name"].lower(), {}), **each} for each in traced
        ],
        "missing": missing_periods(asset, spec.partitioning) if spec.partitioned and subject is asset else 0,
        "verdicts": {check["name"]: check for check in latest.get("checks", ())},
        "downstream": manifest.children[context.key],
        "has_facts": context.key in context.engine.keys_with_facts(),
    }


def _data(context: PageContext, asset: Json, subject: Json, choices: VersionChoices) -> Json:
    # By its id, so that the rows are those of the version that the page names, even if a run publishes meanwhile.
    is_one = subject is not asset or not asset["partitions"]
    return {
        "preview": subject["latest"] and preview(context, subject["latest"]["id"] if is_one else None),
        "is_one": is_one,
    }


def _history(context: PageContext, asset: Json, subject: Json, choices: VersionChoices) -> Json:
    partition, start = context.partition, context.number("start") or 0
    versions, has_older = choices.page(partition, start, _VERSIONS)
    work = [
        attempt | {"seconds": seconds_between(attempt["started_at"], attempt["finished_at"])}
        for attempt in context.activity.recent_work(context.key, 1000)
        if partition in (None, attempt["partition"])
    ]
    return {
        "versions": versions,
        "pair": choices.default_pair(partition),
        "older": start + _VERSIONS if has_older else None,
        "took": {
            attempt["materialization"]: attempt["seconds"]
            for attempt in work
            if attempt["status"] != AttemptStatus.UNCHANGED
        },
        "work": work[:_CHARTED][::-1],
    }


def _code(context: PageContext, *_: object) -> Json:
    return {"excerpts": list(map(highlighted, excerpts_report(context.engine.deployment, context.key)))}


_TABS: dict[str, Any] = {
    "overview": _overview,
    "data": _data,
    "history": _history,
    "partitions": lambda context, asset, *_: grid_of(context, asset),
    "code": _code,
}


@page(f"{ENVIRONMENT}/assets/{{key:path}}", live=True)
def asset(context: PageContext) -> Page:
    if (tab := context.get("tab") or "overview") not in _TABS:
        raise NotFound(f"There is no tab {tab!r}.{suggest(tab, _TABS)}")
    manifest = context.engine.deployment.manifest
    spec, label = manifest.asset(context.key), None if tab == "partitions" else context.partition
    if not spec.partitioned and (tab == "partitions" or label is not None):
        raise NotFound(f"{context.key} is not partitioned.")
    subject = found = assets_of(context, spec.key)[0]
    if label is not None:
        partition_of(label, spec.partitioning)
        subject = PartitionConditions(found).of(label)
    choices = VersionChoices(context.workspace, manifest, spec.key)
    return context.render(
        f"asset_{tab}",
        asset=found,
        subject=subject,
        partition=label,
        splits=Planner(manifest, spec, {}).splits,
        can_roll_back=choices.can_roll_back(label),
        tab=tab,
        tabs=[name for name in _TABS if name != "partitions" or spec.partitioned],
        **_TABS[tab](context, found, subject, choices),
    )


@page(f"{ENVIRONMENT}/facts")
def facts(context: PageContext) -> Page:
    """Give the part of a page that has live facts. It is loaded afterwards, since reading them may be slow."""
    found = context.backend.facts(context.environment)
    assets = {key: each for key, each in found["assets"].items() if context.get("asset") in (None, key)}
    return context.render("facts", assets=assets, read_at=found["read_at"])


ROUTES = (asset, facts)
