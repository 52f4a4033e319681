"""Every extension point of Puppi.

A plugin is a module whose functions are marked with `@puppi.hookimpl`. It registers under one of two entry point
groups: `puppi.adapters`, named after a connection type and loaded only when that type is used, or `puppi.plugins`.
An implementation may leave out the arguments that it does not need. Hooks are called through pluggy, so `tryfirst`,
`trylast` and wrappers work on all of them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from puppi.protocol.events import Event, RunContext
    from puppi.spi.check import CheckKind
    from puppi.spi.connector import Connection, Connector, Environment
    from puppi.spi.executor import Executor
    from puppi.spi.producer import Producer
    from puppi.spi.scaffold import Scaffold
    from puppi.spi.storage import Storage
    from puppi.spi.target import Address, Target

hookspec = pluggy.HookspecMarker("puppi")
# The decorator that marks a plugin's function as the implementation of the hook with its name.
hookimpl = pluggy.HookimplMarker("puppi")


@hookspec
def puppi_connectors() -> Iterable[Connector] | None:
    """Describe connection types. Import no driver here.

    :return: results of `puppi.adapter()`. Of two with one type, the one whose hook is called first is used.
    """


@hookspec(firstresult=True)
def puppi_storage(connection: Connection, role: str, environment: Environment) -> Storage | None:
    """Open a session on the storage that holds assets' versions.

    :param connection: the connection that an asset names as its `storage`, with its bound config and secrets.
    :param role: `source`, `raw`, `model` or `destination`. Take this argument only to treat roles differently: each
        role then gets its own session, and rows are copied between sessions that cannot see each other's datasets.
    :param environment: the environment whose datasets the session reads and writes.
    :return: the storage, or None if the connection's type is not yours.
    """


@hookspec(firstresult=True)
def puppi_scratch_storage() -> Storage | None:
    """Open a storage that needs no binding and vanishes when closed, for tests and for queries across storages.

    :return: the storage, or None to leave this to another plugin.
    """


@hookspec(firstresult=True)
def puppi_target(connection: Connection, address: Address, environment: Environment) -> Target | None:
    """Open the table or file that a destination delivers to.

    :param connection: the destination's `connection`, with its bound config and secrets.
    :param address: the destination's key, `table`, `path`, `format` and `options`, with `{environment}` filled in
        where `table` or `path` holds it.
    :param environment: the environment that delivers. Store its `id` with each receipt, for `check_owner`.
    :return: the target, or None if the connection's type is not yours.
    """


@hookspec(firstresult=True)
def puppi_target_options(type: str, address: Address, columns: Sequence[str] | None) -> Collection[str] | None:
    """Declare the `options` that a target takes, and check a destination at build. Import no driver here.

    Raise `PuppiError` to fail the build. An option that no plugin declares fails it too.

    :param type: the type of the destination's `connection`.
    :param address: as `puppi_target` gets it, but with the word `environment` in place of an environment's name.
    :param columns: the names of the upstream's columns, or None unless its schema lists them all.
    :return: the names of the options, or None if the type is not yours.
    """


@hookspec
def puppi_checks() -> Iterable[CheckKind] | None:
    """Offer kinds of check, for `check(name, ...)`.

    :return: the kinds. Of two with one name, the one whose hook is called first is used.
    """


@hookspec
def puppi_producers() -> Iterable[Producer] | None:
    """Offer ways to make an asset's rows, for `producer=name`.

    An adapter must name each of its producers `TYPE.NAME`, after its connection type, so that it is loaded for them.

    :return: the producers. Of two with one name, the one whose hook is called first is used.
    """


@hookspec(firstresult=True)
def puppi_executor(name: str, project: str, options: Mapping[str, str]) -> Executor | None:
    """Make an executor for one run. That must be cheap: connect on first use.

    :param name: the value of `--executor`, which is `local` by default.
    :param project: the folder that attempts run in, on the engine's machine.
    :param options: `scheduler`, if `--scheduler` was given.
    :return: the executor, or None if the name is not yours.
    """


@hookspec(firstresult=True)
def puppi_scaffold(tool: str, path: Path, root: Path, adapter: str | None) -> Scaffold | None:
    """Describe a new project that runs another tool's, for `puppi init --from-TOOL`. Write nothing.

    :param tool: the name in the flag, such as `dbt`.
    :param path: the other tool's project, which is the flag's value.
    :param root: the folder of the new project, which may not exist yet.
    :param adapter: the value of `--adapter`, if that was given.
    :return: the parts of the project, or None if the tool is not yours.
    """


@hookspec(firstresult=True)
def puppi_example(type: str) -> str | None:
    """Give the pipeline of a new project, for `puppi init --adapter TYPE`.

    :param type: the connection type. Unless that is a storage, the project has a connection with this name, beside
        `warehouse`.
    :return: the text of `src/pipeline.py`, or None for the usual example.
    """


@hookspec
def puppi_event(event: Event, context: RunContext) -> None:
    """Observe a run. An exception is logged, and affects neither the run nor the other observers.

    :param event: what happened, with secrets masked.
    :param context: the project's `notify` settings, and ways to open a connection and to warn on the run's log.
    """
