"""Runs: starting, listing, following and cancelling them."""

from typing import Annotated, Any, Literal

from litestar.params import Parameter

from puppi.engine.planning.requests import Request
from puppi_server.endpoints import ENVIRONMENT, Cursor, InjectedBackend, Limit, endpoint, page_by_id
from puppi_server.shapes import Json, Page, Run, RunRequest

RUN = f"{ENVIRONMENT}/runs/{{run:str}}"


def _request(data: RunRequest) -> Request:
    return Request(
        select=tuple(data.select),
        exclude=tuple(data.exclude),
        force=data.force,
        full_refresh=data.full_refresh,
        jobs=data.jobs,
        partitions=tuple(data.partitions),
        span=data.span,
        failed=data.failed or data.failed_in is not None,
        failed_in=data.failed_in,
        since=data.since,
    )


def _run_id(run: str) -> str | None:
    return None if run == "latest" else run


@endpoint("POST", f"{ENVIRONMENT}/runs", "admin", status_code=202, returns=Run)
def start_run(backend: InjectedBackend, environment: str, data: RunRequest) -> Any:
    """Queue a run of the active deployment."""
    report = backend.engine(environment).submit(_request(data))
    backend.dispatcher.wake()
    return report


@endpoint("POST", f"{ENVIRONMENT}/plan", "read")
def plan_run(backend: InjectedBackend, environment: str, data: RunRequest) -> list[Json]:
    """What a run would do, and why."""
    return backend.engine(environment).plan(_request(data))


@endpoint("GET", f"{ENVIRONMENT}/runs", "read", returns=Page[Run])
def list_runs(
    backend: InjectedBackend,
    environment: str,
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"] | None = None,
    cause: Literal["manual", "schedule", "rollback", "release", "promote", "erase", "drop", "gc", "try"] | None = None,
    asset: str | None = None,
    cursor: Cursor = 0,
    limit: Annotated[int, Parameter(ge=1, le=200)] = 50,
) -> Any:
    """Runs, newest first. Trials are listed only by their `cause`."""
    return page_by_id(backend.engine(environment).runs(limit, cursor, status, cause, asset), limit)


@endpoint("GET", RUN, "read", returns=Run)
def get_run(backend: InjectedBackend, environment: str, run: str) -> Any:
    """One run, by its id or as `latest`."""
    return backend.engine(environment).status(_run_id(run))


@endpoint("GET", f"{RUN}/logs", "read", returns=Page[Json])
def get_logs(
    backend: InjectedBackend,
    environment: str,
    run: str,
    asset: str | None = None,
    cursor: Cursor = 0,
    limit: Limit = 1000,
) -> Any:
    """A run's logs and trace."""
    return page_by_id(backend.engine(environment).logs(_run_id(run), asset, cursor, limit), limit)


@endpoint("GET", f"{RUN}/events", "read", returns=Json)
def get_events(backend: InjectedBackend, environment: str, run: str, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """A run's progress. Ask again with `next` until it is `done`."""
    return backend.engine(environment).events(_run_id(run), cursor, limit)


@endpoint("POST", f"{RUN}/cancel", "admin", returns=Run)
def cancel_run(backend: InjectedBackend, environment: str, run: str) -> Any:
    """Stop a run that is queued or running."""
    return backend.engine(environment).request_cancel(_run_id(run))


@endpoint("GET", f"{RUN}/result", "read", returns=Json)
def get_result(backend: InjectedBackend, environment: str, run: str) -> Any:
    """What a rollback, a release or a trial has answered, or the error that stopped it. It is kept for ten minutes."""
    return backend.engine(environment).result(run)


ROUTES = (start_run, plan_run, list_runs, get_run, get_logs, get_events, cancel_run, get_result)
