"""Runs, and the other actions that use workers or move latests."""

from typing import Annotated, Any, Literal

from litestar.params import Parameter

from puppi.engine.planning.requests import Request
from puppi_server.endpoints import ENVIRONMENT, Cursor, InjectedBackend, Limit, endpoint, page_by_id
from puppi_server.shapes import (
    EraseRequest,
    GcRequest,
    Json,
    Page,
    PreviewRequest,
    ReleaseRequest,
    RollbackRequest,
    Run,
    RunRequest,
    Version,
)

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
        failed=data.failed,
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
    cursor: Cursor = 0,
    limit: Annotated[int, Parameter(ge=1, le=200)] = 50,
) -> Any:
    """Runs, newest first."""
    return page_by_id(backend.engine(environment).runs(limit, cursor, status), limit)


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


@endpoint("POST", f"{ENVIRONMENT}/preview", "admin", returns=Json)
def preview_asset(backend: InjectedBackend, environment: str, data: PreviewRequest) -> Any:
    """Run one producer and its checks, and store nothing."""
    lines: list[Json] = []
    report = backend.engine(environment).preview(
        data.key, data.partition, data.limit, lambda level, message: lines.append({"level": level, "message": message})
    )
    return {**report, "logs": lines}


@endpoint("POST", f"{ENVIRONMENT}/release", "admin", returns=Version, may_conflict=True)
def release_version(backend: InjectedBackend, environment: str, data: ReleaseRequest) -> Any:
    """Publish a quarantined materialization."""
    return backend.engine(environment).release(data.key, data.materialization, if_latest=data.if_latest)


@endpoint("POST", f"{ENVIRONMENT}/rollback", "admin", returns=Json, may_conflict=True)
def roll_back(backend: InjectedBackend, environment: str, data: RollbackRequest) -> Any:
    """Move an asset back, with its downstream. It answers when the walk has ended."""
    return backend.engine(environment).rollback(
        data.key, data.to, data.partition, dry_run=data.dry_run, if_latest=data.if_latest
    )


@endpoint("POST", f"{ENVIRONMENT}/erase", "admin", returns=Json)
def erase_rows(backend: InjectedBackend, environment: str, data: EraseRequest) -> Any:
    """Remove rows from every version of an asset, and from its downstream. It answers when it can go no further."""
    return backend.engine(environment).erase(data.key, data.where, dry_run=data.dry_run)


@endpoint("POST", f"{ENVIRONMENT}/gc", "admin", returns=Json)
def collect_garbage(backend: InjectedBackend, environment: str, data: GcRequest) -> Any:
    """Remove what nothing needs."""
    return backend.engine(environment).gc(dry_run=data.dry_run, reclaim=data.reclaim)


@endpoint("POST", f"{ENVIRONMENT}/doctor", "admin")
def check_connections(backend: InjectedBackend, environment: str) -> list[Json]:
    """Test each connection."""
    return backend.engine(environment).doctor()


ROUTES = (
    start_run,
    plan_run,
    list_runs,
    get_run,
    get_logs,
    get_events,
    cancel_run,
    preview_asset,
    release_version,
    roll_back,
    erase_rows,
    collect_garbage,
    check_connections,
)
