"""Health, metrics and tokens."""

from collections.abc import Iterator
from typing import Any

from litestar import Response
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from puppi import PuppiError
from puppi_server.backend import Backend
from puppi_server.endpoints import Cursor, InjectedBackend, Limit, endpoint, page
from puppi_server.shapes import Json, Page, Token, TokenRequest

_GAUGES = {
    "runs": ("puppi_runs", "Runs in the state, which keeps 30 days.", "status"),
    "attempts": ("puppi_attempts", "Attempts in the state.", "status"),
    "verified": ("puppi_asset_verified_timestamp_seconds", "When an asset was last built or found current.", "asset"),
    "paused": ("puppi_environment_paused", "1 while its schedules are held.", None),
}


@endpoint("GET", "/health", None)
def get_health(backend: InjectedBackend) -> Response[Json]:
    """200 while the engine can reach its state and takes work, and else 503."""
    try:
        with backend.host.store.reading(wait=False):
            status = "draining" if backend.dispatcher.draining else "ok"
    except PuppiError:
        status = "no state"
    return Response({"status": status}, status_code=200 if status == "ok" else 503)


@endpoint("GET", "/metrics", "read", media_type="text/plain; version=0.0.4")
def get_metrics(backend: InjectedBackend) -> str:
    """Measures for Prometheus."""
    registry = CollectorRegistry()
    registry.register(_MetricsCollector(backend))
    ProcessCollector(registry=registry)
    return generate_latest(registry).decode()


class _MetricsCollector(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Any]:
        for measure, samples in self._backend.administration.metrics().items():
            name, meaning, label = _GAUGES[measure]
            gauge = GaugeMetricFamily(name, meaning, labels=["environment", *filter(None, [label])])
            for *labels, value in samples:
                gauge.add_metric(labels, value)
            yield gauge
        if tick := self._backend.dispatcher.last_tick:
            yield GaugeMetricFamily(
                "puppi_last_tick_timestamp_seconds", "When it last looked for due assets.", tick.timestamp()
            )


@endpoint("GET", "/tokens", "admin", returns=Page[Token])
def list_tokens(backend: InjectedBackend, cursor: Cursor = 0, limit: Limit = 1000) -> Any:
    """Tokens, by name and scope only."""
    return page(backend.administration.tokens(), cursor, limit)


@endpoint("POST", "/tokens", "admin", status_code=201, returns=Token)
def create_token(backend: InjectedBackend, data: TokenRequest) -> Any:
    """Create a token. This response alone has it, as `token`."""
    return backend.administration.create_token(data.name, data.scope)


@endpoint("DELETE", "/tokens/{name:str}", "admin", returns=Token)
def revoke_token(backend: InjectedBackend, name: str) -> Any:
    """Revoke a token, by its name or id."""
    return backend.administration.revoke_token(name)


ROUTES = (get_health, get_metrics, list_tokens, create_token, revoke_token)
