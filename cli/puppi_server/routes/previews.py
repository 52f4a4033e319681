"""Previews, their promotion, and the removal of environments."""

import logging
from typing import Annotated, Any, TypedDict

import attrs
from litestar.params import Parameter

from puppi.data.json_text import shown
from puppi.engine.hosting.deployments import read_deployment
from puppi_server.endpoints import ENVIRONMENT, InjectedBackend, endpoint
from puppi_server.routes.environments import MAX_DEPLOY_BYTES
from puppi_server.shapes import Environment, Json


@attrs.define
class OpenPreviewRequest:
    """The preview `name`, with a build as for a deployment. `expires` is for how many seconds it may be idle."""

    name: str
    manifest: str
    bundle: str
    refresh: bool = False
    expires: float | None = None


@attrs.define
class PromoteRequest:
    """With `deployment`, an id, it is refused unless that is the preview's."""

    dry_run: bool = False
    deployment: str | None = None


class Difference(TypedDict):
    asset: str
    added: int
    removed: int
    changed: int
    columns: Json


class Changes(TypedDict):
    preview: str
    base: str
    diffs: list[Difference]
    destinations: list[Json]


class Promotion(TypedDict):
    run: str | None
    adopted: list[str]
    left: list[Json]


@endpoint("POST", f"{ENVIRONMENT}/previews", "admin", request_max_body_size=MAX_DEPLOY_BYTES, returns=Environment)
def open_preview(backend: InjectedBackend, environment: str, data: OpenPreviewRequest) -> Any:
    """Make a preview of this environment unless it exists, and give it this code. Then start a run in it."""
    deployment = read_deployment(data.manifest, data.bundle)
    backend.previews.open(data.name, environment, deployment, refresh=data.refresh, expires=data.expires)
    return backend.administration.environment(data.name)


@endpoint("GET", f"{ENVIRONMENT}/changes", "read", returns=Changes)
def get_changes(
    backend: InjectedBackend, environment: str, samples: Annotated[int, Parameter(ge=0, le=1000)] = 5
) -> Any:
    """How a preview's rows differ from those that it started with."""
    return shown(backend.previews.changes(environment, samples))


@endpoint("POST", f"{ENVIRONMENT}/promote", "admin", returns=Promotion)
def promote_preview(backend: InjectedBackend, environment: str, data: PromoteRequest) -> Any:
    """Make a preview's code its base's, with the versions that still hold."""
    return backend.previews.promote(environment, dry_run=data.dry_run, deployment=data.deployment)


@endpoint("DELETE", ENVIRONMENT, "admin", returns=Json)
def drop_environment(backend: InjectedBackend, environment: str, dry_run: bool = False) -> Any:
    """Remove an environment, with its data and its previews."""
    report = backend.previews.drop(environment, dry_run=dry_run)
    if not dry_run:
        # Its runs have gone with it, so the log is the only place for a record.
        logging.getLogger("puppi").info("The environment %s was dropped by %s.", environment, backend.asked_by)
    return report


ROUTES = (open_preview, get_changes, promote_preview, drop_environment)
