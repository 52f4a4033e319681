"""Every extension point of Puppi.

A plugin is a module whose functions are marked with `@puppi.hookimpl`. It registers under one of two entry point
groups: `puppi.adapters`, named after a connection type and loaded only when that type is used, or `puppi.plugins`.
An implementation may leave out the arguments that it does not need.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from puppi.plugin import (
        Address,
        CheckKind,
        Connection,
        Connector,
        Environment,
        Event,
        Executor,
        Producer,
        RunContext,
        Storage,
        Target,
    )

hookspec = pluggy.HookspecMarker("puppi")
hookimpl = pluggy.HookimplMarker("puppi")


@hookspec
def puppi_connectors() -> Iterable[Connector] | None:
    """Describe connection types, each made with `puppi.adapter()`. Import no driver here."""


@hookspec(firstresult=True)
def puppi_storage(connection: Connection, role: str, environment: Environment) -> Storage | None:
    """Open the storage on `connection` for assets of `role`. Return None for a type that is not yours."""


@hookspec(firstresult=True)
def puppi_scratch_storage() -> Storage | None:
    """Open a storage that needs no binding and vanishes when closed, for tests and queries across storages."""


@hookspec(firstresult=True)
def puppi_target(connection: Connection, address: Address, environment: Environment) -> Target | None:
    """Open what a destination delivers to. Return None for a type that is not yours."""


@hookspec
def puppi_checks() -> Iterable[CheckKind] | None:
    """Offer kinds for `check(kind, ...)`."""


@hookspec
def puppi_producers() -> Iterable[Producer] | None:
    """Offer ways to make an asset's rows."""


@hookspec(firstresult=True)
def puppi_executor(name: str, project: str, options: Mapping[str, str]) -> Executor | None:
    """Make the executor called `name`, for one run of the project in that folder. Return None for another's name.

    `options` has `scheduler` if that flag was given. Making one must be cheap: connect on first use.
    """


@hookspec
def puppi_event(event: Event, context: RunContext) -> None:
    """Observe a run. An exception is logged, and does not affect the run."""
