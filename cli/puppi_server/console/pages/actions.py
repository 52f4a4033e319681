"""The actions that an admin can take, and the pages that preview them."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from concurrent.futures import Future

from puppi import PuppiError
from puppi.engine.api.engines import engine_for
from puppi.engine.api.local import LocalEngine
from puppi.engine.planning.requests import Request
from puppi.engine.planning.seen import LatestMoved
from puppi.plugin import Event
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.pages.versions import version_page
from puppi_server.console.responses import redirect


def _request(context: PageContext) -> Request:
    first, last, partition = context.get("from"), context.get("to"), context.get("partition")
    if bool(first) != bool(last):
        raise PuppiError("A backfill needs both its first period and its last.")
    return Request(
        select=tuple((context.get("select") or "").split()),
        force=bool(context.get("force")),
        full_refresh=bool(context.get("full_refresh")),
        partitions=(partition,) if partition else (),
        span=(first.strip(), last.strip()) if first and last else None,
    )


@page(f"{ENVIRONMENT}/plan")
def plan(context: PageContext) -> Page:
    try:
        return context.render("plan", steps=context.engine.plan(_request(context)), fault=None)
    except PuppiError as error:
        return context.render("plan", 400, steps=[], fault=str(error))


@page(f"{ENVIRONMENT}/runs", "admin", "POST")
def start_run(context: PageContext) -> Page:
    run = context.engine.submit(_request(context))
    context.backend.dispatcher.wake()
    return redirect(context.url("runs", run["id"]))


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


@page(f"{ENVIRONMENT}/release/{{key:path}}", "admin", "POST")
def release(context: PageContext) -> Page:
    number, seen = context.get("version") or "", context.get("if_latest")
    try:
        run = _start_in_background(context, lambda engine: engine.release(context.key, number, if_latest=seen))
    except LatestMoved:
        return version_page(context, number, moved=True)
    return redirect(context.url("runs", run) if run else context.url("assets", context.key, tab="history"))


def _walk(context: PageContext, seen: str | None = None) -> Json:
    walk = context.engine.rollback(
        context.key, context.get("to"), context.get("partition"), dry_run=True, if_latest=seen
    )
    return walk | {"seal": hashlib.sha256(json.dumps(walk["steps"]).encode()).hexdigest()}


@page(f"{ENVIRONMENT}/rollback/{{key:path}}")
def show_walk(context: PageContext) -> Page:
    return context.render("rollback", walk=_walk(context), moved=False)


@page(f"{ENVIRONMENT}/rollback/{{key:path}}", "admin", "POST")
def roll_back(context: PageContext) -> Page:
    # What is confirmed is the walk that was shown. A second click, or a run since, makes it another.
    choice = context.key, context.get("to"), context.get("partition")
    with contextlib.suppress(LatestMoved):
        if (walk := _walk(context, context.get("if_latest")))["seal"] == context.get("seal"):
            run = _start_in_background(context, lambda engine: engine.rollback(*choice, if_latest=walk["if_latest"]))
            return redirect(context.url("runs", run or ""))
    try:
        return context.render("rollback", 409, walk=_walk(context), moved=True)
    except PuppiError as error:
        raise LatestMoved(f"Something moved since you saw the walk, so nothing was done. {error}") from None


def _start_in_background(context: PageContext, work: Callable[[LocalEngine], object]) -> str | None:
    """Start long work in the background. Return its run's id as soon as it has one, or None if it ends without."""
    if context.backend.dispatcher.draining:
        raise PuppiError("The engine is stopping. Try again once it is back.")
    begun: Future[str | None] = Future()

    def observe(event: Event) -> None:
        context.backend.observe(event)
        if event.kind == "run_started":
            begun.set_result(event.run)

    def carry_out() -> None:
        try:
            work(engine)
        except Exception as error:
            # Once there is a run, its own record has the fault.
            if not begun.done():
                begun.set_exception(error)
        if not begun.done():
            begun.set_result(None)

    engine = engine_for(context.backend.host, context.workspace, context.engine.deployment, observe)
    context.backend.dispatcher.run_in_background(carry_out, engine.cancel)
    return begun.result()


ROUTES = (plan, start_run, cancel, pause, resume, release, show_walk, roll_back)
