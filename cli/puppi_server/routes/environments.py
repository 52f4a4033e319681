"""Environments, with their settings and deployments."""

from typing import Any

from puppi.engine.hosting.deployments import read_deployment
from puppi_server.endpoints import ENVIRONMENT, Cursor, Limit, Served, endpoint, page
from puppi_server.shapes import Deployment, DeployRequest, Environment, EnvironmentRequest, Page, SettingsRequest

MAX_DEPLOY_BYTES = 100_000_000


@endpoint("GET", "/environments", "read", gives=Page[Environment])
def list_environments(backend: Served, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """The environments, by name."""
    return page(backend.administration.environments(), cursor, limit)


@endpoint("POST", "/environments", "admin", gives=Environment)
def create_environment(backend: Served, data: EnvironmentRequest) -> Any:
    """Create an environment, unless it exists."""
    return backend.administration.create_environment(data.name)


@endpoint("GET", ENVIRONMENT, "read", gives=Environment)
def get_environment(backend: Served, environment: str) -> Any:
    """An environment's bindings, and the names of its secrets."""
    return backend.administration.environment(environment)


@endpoint("PATCH", ENVIRONMENT, "admin", gives=Environment)
def configure_environment(backend: Served, environment: str, data: SettingsRequest) -> Any:
    """Set or remove bindings and secrets, all or none."""
    return backend.administration.configure(environment, data.bindings, data.secrets)


@endpoint("POST", f"{ENVIRONMENT}/pause", "admin", gives=Environment)
def pause_environment(backend: Served, environment: str) -> Any:
    """Hold its schedules."""
    return backend.administration.pause(environment, True)


@endpoint("POST", f"{ENVIRONMENT}/resume", "admin", gives=Environment)
def resume_environment(backend: Served, environment: str) -> Any:
    """Let its schedules fire again."""
    return backend.administration.pause(environment, False)


@endpoint("GET", f"{ENVIRONMENT}/deployments", "read", gives=Page[Deployment])
def list_deployments(backend: Served, environment: str, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """Deployments, newest first."""
    return page(backend.engine(environment).deployments(), cursor, limit)


@endpoint("POST", f"{ENVIRONMENT}/deployments", "admin", request_max_body_size=MAX_DEPLOY_BYTES, gives=Deployment)
def deploy(backend: Served, environment: str, data: DeployRequest) -> Any:
    """Store a build, and say what is stale under it."""
    return backend.engine(environment).deploy(read_deployment(data.manifest, data.bundle), activate=data.activate)


@endpoint("POST", f"{ENVIRONMENT}/deployments/{{deployment:str}}/activate", "admin", gives=Deployment)
def activate_deployment(backend: Served, environment: str, deployment: str) -> Any:
    """Make a stored deployment the active one."""
    return backend.engine(environment).activate(deployment)


ROUTES = (
    list_environments,
    create_environment,
    get_environment,
    configure_environment,
    pause_environment,
    resume_environment,
    list_deployments,
    deploy,
    activate_deployment,
)
