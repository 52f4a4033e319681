"""Environments, with their settings and deployments."""

from typing import Any

from puppi.engine.hosting.deployments import read_deployment
from puppi_server.endpoints import ENVIRONMENT, Cursor, InjectedBackend, Limit, endpoint, page
from puppi_server.shapes import (
    Deployment,
    DeployRequest,
    Environment,
    EnvironmentRequest,
    Page,
    SettingsRequest,
    VariablesRequest,
)

MAX_DEPLOY_BYTES = 100_000_000


@endpoint("GET", "/environments", "read", returns=Page[Environment])
def list_environments(backend: InjectedBackend, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """The environments, by name."""
    return page(backend.administration.environments(), cursor, limit)


@endpoint("POST", "/environments", "admin", returns=Environment)
def create_environment(backend: InjectedBackend, data: EnvironmentRequest) -> Any:
    """Create an environment, unless it exists."""
    return backend.administration.create_environment(data.name)


@endpoint("GET", ENVIRONMENT, "read", returns=Environment)
def get_environment(backend: InjectedBackend, environment: str) -> Any:
    """An environment's bindings, and the names of its secrets."""
    return backend.administration.environment(environment)


@endpoint("PATCH", ENVIRONMENT, "admin", returns=Environment)
def configure_environment(backend: InjectedBackend, environment: str, data: SettingsRequest) -> Any:
    """Set or remove bindings and secrets, all or none."""
    return backend.administration.configure(environment, data.bindings, data.secrets)


@endpoint("PATCH", f"{ENVIRONMENT}/variables", "admin", returns=Environment)
def set_variables(backend: InjectedBackend, environment: str, data: VariablesRequest) -> Any:
    """Set or remove overrides of the project's `vars`, all or none."""
    return backend.administration.set_variables(environment, data.variables)


@endpoint("POST", f"{ENVIRONMENT}/pause", "admin", returns=Environment)
def pause_environment(backend: InjectedBackend, environment: str) -> Any:
    """Hold its schedules."""
    return backend.administration.pause(environment, True)


@endpoint("POST", f"{ENVIRONMENT}/resume", "admin", returns=Environment)
def resume_environment(backend: InjectedBackend, environment: str) -> Any:
    """Let its schedules fire again."""
    return backend.administration.pause(environment, False)


@endpoint("GET", f"{ENVIRONMENT}/deployments", "read", returns=Page[Deployment])
def list_deployments(backend: InjectedBackend, environment: str, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """Deployments, newest first."""
    return page(backend.engine(environment).deployments(), cursor, limit)


@endpoint("POST", f"{ENVIRONMENT}/deployments", "admin", request_max_body_size=MAX_DEPLOY_BYTES, returns=Deployment)
def deploy(backend: InjectedBackend, environment: str, data: DeployRequest) -> Any:
    """Store a build, and say what is stale under it."""
    return backend.engine(environment).deploy(read_deployment(data.manifest, data.bundle), activate=data.activate)


@endpoint("POST", f"{ENVIRONMENT}/deployments/{{deployment:str}}/activate", "admin", returns=Deployment)
def activate_deployment(backend: InjectedBackend, environment: str, deployment: str) -> Any:
    """Make a stored deployment the active one."""
    return backend.engine(environment).activate(deployment)


ROUTES = (
    list_environments,
    create_environment,
    get_environment,
    configure_environment,
    set_variables,
    pause_environment,
    resume_environment,
    list_deployments,
    deploy,
    activate_deployment,
)
