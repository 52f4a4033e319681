"""Planning a run, and starting it."""

import shlex
from collections.abc import Sequence

from puppi import PuppiError
from puppi.engine.planning.requests import Request
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.labels import listed, read_partition
from puppi_server.console.responses import redirect
from puppi_server.console.wording import without_flags


def _request(context: PageContext) -> Request:
    first, last = ((context.get(name) or "").strip() for name in ("from", "to"))
    if bool(first) != bool(last):
        raise PuppiError("A backfill needs both its first period and its last. Fill in “From” and “To”.")
    return Request(
        select=_patterns(context.get("select")),
        exclude=_patterns(context.get("exclude")),
        force=bool(context.get("force")),
        full_refresh=bool(context.get("full_refresh")),
        partitions=tuple(map(read_partition, context.get_all("partition"))),
        span=(first, last) if first else None,
        since=context.get("since"),
        jobs=context.number("jobs"),
        failed=bool(context.get("failed_in")),
        failed_in=context.get("failed_in"),
    )


def _fields(request: Request) -> Json:
    """Give the fields of the form that makes a request."""
    return {
        "select": _joined(request.select),
        "exclude": _joined(request.exclude),
        "from": request.span and request.span[0],
        "to": request.span and request.span[1],
        "partition": list(request.partitions),
        "since": request.since,
        "jobs": request.jobs,
        "force": "on" if request.force else None,
        "full_refresh": "on" if request.full_refresh else None,
    }


def _patterns(text: str | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text or ""))
    except ValueError:
        raise PuppiError("A quote in the selection is not closed. Close it, or remove it.") from None


def _joined(patterns: Sequence[str]) -> str | None:
    return (
        " ".join(shlex.quote(each) if any(c.isspace() or c in "\"'\\" for c in each) else each for each in patterns)
        or None
    )


@page(f"{ENVIRONMENT}/plan")
def plan(context: PageContext) -> Page:
    manifest = context.engine.deployment.manifest
    if run := context.get("again"):
        return redirect(context.url("plan", **_fields(context.activity.repeat(run, manifest))))
    try:
        steps = context.engine.plan(request := _request(context))
    except PuppiError as error:
        return context.render("plan", 400, fault=without_flags(str(error)))
    for step in steps:
        step["named"] = listed(step["partitions"] or (), manifest.by_key[step["asset"]].partitioning)
    return context.render("plan", steps=steps, fields=_fields(request) | {"failed_in": request.failed_in}, fault=None)


@page(f"{ENVIRONMENT}/runs", "admin", "POST")
def start_run(context: PageContext) -> Page:
    try:
        run = context.engine.submit(_request(context))
    except PuppiError as error:
        raise type(error)(without_flags(str(error))) from None
    context.backend.dispatcher.wake()
    return redirect(context.url("runs", run["id"]))


ROUTES = (plan, start_run)
