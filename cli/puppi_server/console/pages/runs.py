"""The list of runs, and one run with its timeline and log."""

import contextlib
import datetime as dt
from collections import Counter

from puppi import PuppiError
from puppi.engine.planning.requests import RunKind
from puppi.engine.versions.lookup import is_id
from puppi.state.statuses import AttemptStatus, RunStatus
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.responses import redirect, seconds_between

_RUNS, _ATTEMPTS, _LINES, _SPANS, _FAULTS = 50, 200, 500, 20, 10
_LEVELS = ("debug", "info", "warn", "error")


@page(f"{ENVIRONMENT}/runs", live=True)
def run_list(context: PageContext) -> Page:
    asset = (context.get("asset") or "").strip() or None
    found = context.activity.runs(
        _RUNS + 1, context.number("before"), context.get("status"), context.get("cause"), asset
    )
    keys = list(context.engine.deployment.manifest.by_key) if context.settings["deployment"] else []
    older = found[_RUNS - 1]["id"] if len(found) > _RUNS else None
    return context.render("runs", runs=found[:_RUNS], older=older, keys=keys)


@page(f"{ENVIRONMENT}/runs/{{run:str}}", live=True)
def run(context: PageContext) -> Page:
    number = context.request.path_params["run"]
    if (base := context.workspace.base) and is_id(number):
        # A preview's history starts with versions that its base's runs wrote.
        with base.store.reading() as state:
            if state.journal.run(int(number)):
                return redirect(context.current_url().replace(context.url(), f"/env/{base.environment.name}", 1))
    found = context.activity.run(number)
    active = found["status"] in (RunStatus.QUEUED, RunStatus.RUNNING)
    stopped = not active and found["status"] != RunStatus.SUCCEEDED
    if active:
        # Its bars grow and its log lengthens, so every poll is answered.
        context.change_token = "active"
    status, asset, start = context.get("status"), context.get("asset"), context.number("start") or 0
    tries = [each for each in found["tries"] if status in (None, each["status"]) and asset in (None, each["asset"])]
    level = context.get("level")
    levels = _LEVELS[_LEVELS.index(level) if level in _LEVELS else 0 :]
    lines = context.activity.tail(found["id"], asset, levels, context.number("before"), _LINES + 1)
    faults = [each for each in found["attempts"] if each["status"] in (AttemptStatus.FAILED, AttemptStatus.QUARANTINED)]
    return context.render(
        "run",
        run=found,
        active=active,
        tally=Counter(each["status"] for each in found["attempts"]),
        trial=_trial(context, found) if found["kind"] == RunKind.TRY and not active else None,
        left=left_to_roll_back(context, found["select"][0]) if found["kind"] == RunKind.ROLLBACK and stopped else [],
        faults=faults[:_FAULTS],
        more_faults=len(faults[_FAULTS:]),
        seconds=(seconds := seconds_between(found["started_at"], found["finished_at"])),
        bars=_bars(context, found, tries[start : start + _ATTEMPTS], max(seconds, 0.001)),
        later=start + _ATTEMPTS if start + _ATTEMPTS < len(tries) else None,
        lines=lines[-_LINES:],
        earlier=lines[1]["id"] if len(lines) > _LINES else None,
    )


def _trial(context: PageContext, run: Json) -> Json | None:
    with contextlib.suppress(PuppiError):
        return context.engine.result(run["id"])
    return None


def left_to_roll_back(context: PageContext, key: str) -> list[str]:
    """List the assets that have yet to follow a rollback which stopped part of the way, if it can still be finished."""
    with contextlib.suppress(PuppiError):
        steps = context.engine.rollback(key, dry_run=True, finish=True)["steps"]
        return [step["asset"] for step in steps if step["action"] != "kept"]
    return []


def _bars(context: PageContext, run: Json, tries: list[Json], total: float) -> list[Json]:
    """Build the timeline's bars: each attempt and its spans, with `left` and `width` as percentages of the run."""

    def placed(start: str, seconds: float) -> Json:
        left = min(100 * seconds_between(run["started_at"], start) / total, 99.5)
        return {
            "seconds": seconds,
            "left": f"{left:.2f}",
            "width": f"{max(min(100 * seconds / total, 100 - left), 0.5):.2f}",
        }

    spans: dict[str, list[Json]] = {}
    for line in context.activity.spans(run["id"], [each["id"] for each in tries]):
        trace = line["trace"]
        # A span is logged as it ends.
        start = dt.datetime.fromisoformat(line["time"]) - dt.timedelta(seconds=trace["seconds"])
        span = {**trace, "name": line["message"], **placed(start.isoformat(), trace["seconds"])}
        spans.setdefault(line["attempt"], []).append(span)
    bars = []
    for each in tries:
        own = sorted(spans.get(each["id"], []), key=lambda span: span["id"])
        depths: dict[int, int] = {}
        for span in own:
            span["depth"] = depths[span["id"]] = min(depths.get(span["parent"], 0) + 1, 4)
        seconds = seconds_between(each["started_at"], each["finished_at"])
        bars.append(each | placed(each["started_at"], seconds) | {"spans": own[:_SPANS], "hidden": len(own[_SPANS:])})
    return bars


ROUTES = (run_list, run)
