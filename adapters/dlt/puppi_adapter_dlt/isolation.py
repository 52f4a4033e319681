"""The context in which dlt code runs: the given settings and state, and nothing of the machine's."""

from __future__ import annotations

import contextlib
import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NoReturn

from dlt.common import logger
from dlt.common.configuration import resolve_configuration
from dlt.common.configuration.container import Container
from dlt.common.configuration.providers import ConfigProvider
from dlt.common.configuration.providers.doc import CustomLoaderDocProvider
from dlt.common.configuration.specs import PluggableRunContext, RuntimeConfiguration
from dlt.common.configuration.utils import TraceLogContext
from dlt.common.pipeline import PipelineContext, StateInjectableContext
from dlt.common.runtime.run_context import RunContext
from dlt.common.runtime.telemetry import stop_telemetry
from dlt.extract.incremental.context import TimeIntervalContext
from dlt.sources.helpers import requests

from puppi import PuppiError
from puppi_adapter_dlt.client import Client

# dlt's own logger writes straight to standard error. This one's records land on the attempt, each at its level.
_LOGGER = logging.getLogger("puppi_adapter_dlt")
_LOGGER.setLevel(logging.WARNING)


class _RunContext(RunContext):
    """A run context with the given providers, no telemetry and no working folder."""

    _NO_FOLDER: ClassVar[str] = (
        "It asks for dlt's pipeline or working folder, and under Puppi there is neither. "
        "Keep what it needs in dlt.current.resource_state()."
    )

    def __init__(self, providers: Sequence[ConfigProvider]) -> None:
        super().__init__(".")
        self._providers = providers

    def initial_providers(self) -> list[ConfigProvider]:
        return list(self._providers)

    def initialize_runtime(self, runtime_config: RuntimeConfiguration | None = None) -> None:
        self._runtime_config = config = runtime_config or resolve_configuration(RuntimeConfiguration())
        config.dlthub_telemetry, config.sentry_dsn, config.dlthub_dsn = False, None, None
        stop_telemetry()
        requests.init(config)

    @property
    def data_dir(self) -> NoReturn:
        raise PuppiError(self._NO_FOLDER)


class _Provider(CustomLoaderDocProvider):
    @property
    def is_empty(self) -> bool:
        # dlt skips an empty one, and could then not say which names it looked for.
        return False


def providers_of(client: Client | None) -> list[ConfigProvider]:
    """Make dlt's providers for a connection, or empty ones for none."""
    secrets, config = copy.deepcopy((client.secrets, client.config)) if client else ({}, {})
    return [
        _Provider("secrets", lambda: secrets, supports_secrets=True),
        _Provider("config", lambda: config, supports_secrets=False),
    ]


@contextlib.contextmanager
def isolated(providers: Sequence[ConfigProvider], sources_state: dict[str, Any]) -> Iterator[None]:
    """Have dlt read its settings from `providers` alone, and keep the state of its sources in `sources_state`."""
    # The log would hold each secret that is read, once for each item of a transformer.
    traces = TraceLogContext()
    traces.logging_enabled = False
    run = PluggableRunContext(_RunContext(providers))
    # The extras are vaults and Airflow's variables.
    run.extras_added = True
    interval = TimeIntervalContext(allow_external_schedulers=False)
    interval._detect = lambda: None  # type: ignore[method-assign]
    state: Any = {"sources": sources_state}
    with contextlib.ExitStack() as stack:
        for context in (traces, run, interval, PipelineContext(), StateInjectableContext(state=state)):
            stack.enter_context(Container().injectable_context(context))
        stack.callback(setattr, logger, "LOGGER", logger.LOGGER)
        logger.LOGGER = _LOGGER
        yield
