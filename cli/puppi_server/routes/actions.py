"""The actions beside plain runs. A trial, a release and a rollback can each be waited for, or followed as a run."""

from collections.abc import Callable
from typing import Any

from puppi import PuppiError
from puppi.engine.actions.base import ActionRun
from puppi.engine.api.local import LocalEngine
from puppi.engine.versions.rollback import Choice
from puppi_server.backend import Backend
from puppi_server.endpoints import ENVIRONMENT, InjectedBackend, endpoint
from puppi_server.shapes import (
    EraseRequest,
    GcRequest,
    Json,
    PreviewRequest,
    ReleaseRequest,
    RollbackRequest,
    Run,
    Version,
)


def _started(backend: Backend, environment: str, start: Callable[[LocalEngine], ActionRun]) -> Json:
    engine = backend.engine(environment)
    return engine.status(backend.follow(lambda: start(engine)))


@endpoint("POST", f"{ENVIRONMENT}/trials", "admin", status_code=202, returns=Run)
def start_trial(backend: InjectedBackend, environment: str, data: PreviewRequest) -> Any:
    """Start to run one producer and its checks, with nothing stored. Follow the run, and then read its result."""
    return _started(backend, environment, lambda engine: engine.start_trial(data.key, data.partition, data.limit))


@endpoint("POST", f"{ENVIRONMENT}/preview", "admin", returns=Json)
def preview_asset(backend: InjectedBackend, environment: str, data: PreviewRequest) -> Any:
    """Run one producer and its checks, and store nothing. It answers when they have ended."""
    lines: list[Json] = []
    report = backend.engine(environment).preview(
        data.key, data.partition, data.limit, lambda level, message: lines.append({"level": level, "message": message})
    )
    return {**report, "logs": lines}


@endpoint("POST", f"{ENVIRONMENT}/releases", "admin", status_code=202, returns=Run, may_conflict=True)
def start_release(backend: InjectedBackend, environment: str, data: ReleaseRequest) -> Any:
    """Start to publish a quarantined materialization. Follow the run, and then read its result."""
    return _started(
        backend, environment, lambda engine: engine.start_release(data.key, data.materialization, data.if_latest)
    )


@endpoint("POST", f"{ENVIRONMENT}/release", "admin", returns=Version, may_conflict=True)
def release_version(backend: InjectedBackend, environment: str, data: ReleaseRequest) -> Any:
    """Publish a quarantined materialization. It answers when that is done."""
    return backend.engine(environment).release(data.key, data.materialization, if_latest=data.if_latest)


@endpoint("POST", f"{ENVIRONMENT}/rollbacks", "admin", status_code=202, returns=Run, may_conflict=True)
def start_rollback(backend: InjectedBackend, environment: str, data: RollbackRequest) -> Any:
    """Start to move an asset back, with its downstream. Follow the run, and then read its result."""
    if data.dry_run:
        raise PuppiError("A dry run starts nothing. Send it to .../rollback.")
    choice = Choice(data.to, data.partition, data.if_latest, data.finish)
    return _started(backend, environment, lambda engine: engine.start_rollback(data.key, choice))


@endpoint("POST", f"{ENVIRONMENT}/rollback", "admin", returns=Json, may_conflict=True)
def roll_back(backend: InjectedBackend, environment: str, data: RollbackRequest) -> Any:
    """Move an asset back, with its downstream. It answers when the walk has ended."""
    return backend.engine(environment).rollback(
        data.key, data.to, data.partition, dry_run=data.dry_run, if_latest=data.if_latest, finish=data.finish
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
    start_trial,
    preview_asset,
    start_release,
    release_version,
    start_rollback,
    roll_back,
    erase_rows,
    collect_garbage,
    check_connections,
)
