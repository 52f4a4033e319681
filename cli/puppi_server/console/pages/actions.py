"""The actions that an admin can take beside a plain run, and the page that previews a rollback."""

import contextlib
import hashlib
import json
from collections.abc import Callable

from puppi import PuppiError
from puppi.engine.actions.base import ActionRun
from puppi.engine.planning.requests import RunKind
from puppi.engine.planning.seen import LatestMoved
from puppi.engine.versions.rollback import Choice
from puppi.state.statuses import RunStatus
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.pages.assets import PREVIEW_ROWS
from puppi_server.console.pages.runs import left_to_roll_back
from puppi_server.console.pages.versions import version_page
from puppi_server.console.responses import redirect


def _follow(context: PageContext, start: Callable[[], ActionRun]) -> Page:
    return redirect(context.url("runs", context.backend.follow(start)))


@page(f"{ENVIRONMENT}/runs/{{run:str}}/cancel", "admin", "POST")
def cancel(context: PageContext) -> Page:
    return redirect(context.url("runs", context.engine.request_cancel(context.request.path_params["run"])["id"]))


@page(f"{ENVIRONMENT}/pause", "admin", "POST")
def pause(context: PageContext) -> Page:
    context.administration.pause(context.environment, True)
    return redirect(context.url("settings"))


@page(f"{ENVIRONMENT}/resume", "admin", "POST")
def resume(context: PageContext) -> Page:
    context.administration.pause(context.environment, False)
    return redirect(context.url("settings"))


@page(f"{ENVIRONMENT}/try/{{key:path}}", "admin", "POST")
def try_asset(context: PageContext) -> Page:
    return _follow(context, lambda: context.engine.start_trial(context.key, context.partition, PREVIEW_ROWS))


@page(f"{ENVIRONMENT}/release/{{key:path}}", "admin", "POST")
def release(context: PageContext) -> Page:
    number = context.get("version") or ""
    try:
        return _follow(context, lambda: context.engine.start_release(context.key, number, context.get("if_latest")))
    except LatestMoved:
        return version_page(context, number, moved=True)


def _walk(context: PageContext, seen: str | None = None) -> Json:
    choice = context.key, context.get("to"), context.partition
    walk = context.engine.rollback(*choice, dry_run=True, if_latest=seen, finish=bool(context.get("finish")))
    return walk | {"seal": hashlib.sha256(json.dumps(walk["steps"]).encode()).hexdigest()}


@page(f"{ENVIRONMENT}/rollback/{{key:path}}")
def show_walk(context: PageContext) -> Page:
    last = context.activity.runs(1, None, None, RunKind.ROLLBACK, context.key)
    stopped = any(run["select"] == [context.key] and run["status"] != RunStatus.SUCCEEDED for run in last)
    left = left_to_roll_back(context, context.key) if stopped and not context.get("finish") else []
    return context.render("rollback", walk=_walk(context), moved=False, left=left)


@page(f"{ENVIRONMENT}/rollback/{{key:path}}", "admin", "POST")
def roll_back(context: PageContext) -> Page:
    # What is confirmed is the walk that was shown. A second click, or a run since, makes it another.
    with contextlib.suppress(LatestMoved):
        if (walk := _walk(context, context.get("if_latest")))["seal"] == context.get("seal"):
            choice = Choice(context.get("to"), context.partition, walk["if_latest"], bool(context.get("finish")))
            return _follow(context, lambda: context.engine.start_rollback(context.key, choice))
    try:
        return context.render("rollback", 409, walk=_walk(context), moved=True, left=[])
    except PuppiError as error:
        raise LatestMoved(f"Something moved since you saw the page, so nothing was done. {error}") from None


ROUTES = (cancel, pause, resume, try_asset, release, show_walk, roll_back)
