"""What an admin can do, and the pages that show what it would mean first."""

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import Future

from puppi import PuppiError
from puppi.engine.api.local import LocalEngine
from puppi.engine.planning.requests import Request
from puppi.plugin import Event
from puppi_server.console.responses import redirect
from puppi_server.console.visits import ENVIRONMENT, Json, Page, Visit, page


def _request(visit: Visit) -> Request:
    first, last, partition = visit.get("from"), visit.get("to"), visit.get("partition")
    if bool(first) != bool(last):
        raise PuppiError("A backfill needs both its first period and its last.")
    return Request(
        select=tuple((visit.get("select") or "").split()),
        force=bool(visit.get("force")),
        full_refresh=bool(visit.get("full_refresh")),
        partitions=(partition,) if partition else (),
        span=(first.strip(), last.strip()) if first and last else None,
    )


@page(f"{ENVIRONMENT}/plan")
def plan(visit: Visit) -> Page:
    try:
        return visit.render("plan", steps=visit.engine.plan(_request(visit)), fault=None)
    except PuppiError as error:
        return visit.render("plan", 400, steps=[], fault=str(error))


@page(f"{ENVIRONMENT}/runs", "admin", "POST")
def start_run(visit: Visit) -> Page:
    run = visit.engine.submit(_request(visit))
    visit.backend.dispatcher.wake()
    return redirect(visit.url("runs", run["id"]))


@page(f"{ENVIRONMENT}/runs/{{run:str}}/cancel", "admin", "POST")
def cancel(visit: Visit) -> Page:
    return redirect(visit.url("runs", visit.engine.request_cancel(visit.request.path_params["run"])["id"]))


@page(f"{ENVIRONMENT}/pause", "admin", "POST")
def pause(visit: Visit) -> Page:
    visit.administration.pause(visit.environment, True)
    return redirect(visit.url("settings"))


@page(f"{ENVIRONMENT}/resume", "admin", "POST")
def resume(visit: Visit) -> Page:
    visit.administration.pause(visit.environment, False)
    return redirect(visit.url("settings"))


@page(f"{ENVIRONMENT}/release/{{key:path}}", "admin", "POST")
def release(visit: Visit) -> Page:
    run = _until_it_runs(visit, lambda engine: engine.release(visit.key, visit.get("version") or ""))
    return redirect(visit.url("runs", run) if run else visit.url("assets", visit.key, tab="history"))


def _walk(visit: Visit) -> Json:
    walk = visit.engine.rollback(visit.key, visit.get("to"), visit.get("partition"), dry_run=True)
    return walk | {"seal": hashlib.sha256(json.dumps(walk["steps"]).encode()).hexdigest()}


@page(f"{ENVIRONMENT}/rollback/{{key:path}}")
def show_walk(visit: Visit) -> Page:
    return visit.render("rollback", walk=_walk(visit), moved=False)


@page(f"{ENVIRONMENT}/rollback/{{key:path}}", "admin", "POST")
def roll_back(visit: Visit) -> Page:
    # What is confirmed is the walk that was shown. A second click, or a run since, makes it another.
    if (walk := _walk(visit))["seal"] != visit.get("seal"):
        return visit.render("rollback", 409, walk=walk, moved=True)
    moves = walk["steps"][0]["moves"]
    to = visit.get("to") or (moves[0]["to"] if len(moves) == 1 else None)
    run = _until_it_runs(visit, lambda engine: engine.rollback(visit.key, to, visit.get("partition")))
    return redirect(visit.url("runs", run or ""))


def _until_it_runs(visit: Visit, work: Callable[[LocalEngine], object]) -> str | None:
    """Start work that may take long. Gives the id of its run as soon as it has one, or None if it ends without."""
    if visit.backend.dispatcher.draining:
        raise PuppiError("The engine is stopping. Try again once it is back.")
    begun: Future[str | None] = Future()

    def observe(event: Event) -> None:
        visit.backend.observe(event)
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

    engine = LocalEngine(visit.backend.host, visit.workspace, visit.engine.deployment, observe)
    visit.backend.dispatcher.run_in_background(carry_out, engine.cancel)
    return begun.result()


ROUTES = (plan, start_run, cancel, pause, resume, release, show_walk, roll_back)
