"""Choosing and opening the engine that a command talks to."""

from __future__ import annotations

import contextlib
import difflib
import json
import logging
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from puppi import PuppiError
from puppi.sdk.bindings import BINDINGS_FILE, Bindings
from puppi_cli.options import Invocation
from puppi_cli.output import warn

if TYPE_CHECKING:
    from puppi.build.builder import Build
    from puppi.discovery import Plugins
    from puppi.engine.api.protocol import Administration, Engine, Previews
    from puppi.engine.hosting.host import Host
    from puppi.plugin import Event
    from puppi.project.deployment import Deployment
    from puppi.state.glance import Glimpse
    from puppi_cli.remote import ApiClient

STATE_FOLDER = ".puppi"
DEFAULT_ENVIRONMENT = "dev"
DEFAULT_PORT = 4000
# How a local command needs the project's code: as it is now, as it is now unless that fails to build, or not at all.
CodeNeed = Literal["current", "any", "none"]


@dataclass(frozen=True)
class EngineChoice:
    """The engine and environment that a command uses. `url` is None for the local engine."""

    environment: str
    bindings: Bindings
    url: str | None = None
    hint: str = ""


def choose_engine(invocation: Invocation, named: str | None = None) -> EngineChoice:
    """Choose the engine and environment for a command. `named` is an environment that its own arguments give."""
    if invocation.local and invocation.engine_url:
        raise click.UsageError("--local and --engine-url choose different engines. Give one.")
    local = invocation.local or bool(invocation.bindings and not invocation.engine_url)
    bindings = read_bindings(invocation)
    own = bindings.environment or DEFAULT_ENVIRONMENT
    environment = named or invocation.env or os.environ.get("PUPPI_ENV") or own
    if not local and (url := invocation.engine_url or os.environ.get("PUPPI_ENGINE_URL")):
        return EngineChoice(environment, bindings, url)
    known = {} if environment == own else local_environments(invocation)
    if (found := known.get(environment)) and found.base:
        invocation.bindings = invocation.bindings or found.bindings
        return EngineChoice(environment, read_bindings(invocation))
    if local or (bindings_file(invocation).exists() and environment == own):
        return EngineChoice(environment, bindings)
    why = (
        f"{environment!r} is not the environment of {BINDINGS_FILE}"
        if bindings_file(invocation).exists()
        else f"there is no {BINDINGS_FILE} here"
    )
    hint = f"The command went there since {why}. Start `puppi serve`, give --engine-url, or use --local in a project."
    if near := difflib.get_close_matches(environment, {*known, own} - {environment}, n=1):
        hint += f" Did you mean {near[0]!r}?"
    return EngineChoice(environment, bindings, f"http://127.0.0.1:{DEFAULT_PORT}", hint)


def local_environments(invocation: Invocation) -> dict[str, Glimpse]:
    from puppi.state.glance import glance

    return glance(invocation.root / STATE_FOLDER / "state.db")


def bindings_file(invocation: Invocation) -> Path:
    return invocation.root / (invocation.bindings or BINDINGS_FILE)


def read_bindings(invocation: Invocation) -> Bindings:
    if (file := bindings_file(invocation)).exists() or invocation.bindings:
        return Bindings.read(file, invocation.root, os.environ)
    return Bindings(BINDINGS_FILE, invocation.root, os.environ)


def build_project(invocation: Invocation, plugins: Plugins, *, quiet: bool = False) -> Build:
    from puppi.build.builder import build

    built = build(invocation.root, plugins)
    for warning in () if quiet else built.warnings:
        warn(warning)
    with contextlib.suppress(OSError):
        private_folder(invocation.root / STATE_FOLDER).joinpath("keys.json").write_text(
            json.dumps(list(built.manifest.by_key))
        )
    return built


@contextlib.contextmanager
def open_engine(
    invocation: Invocation,
    code: CodeNeed,
    observe: Callable[[Event], None] = lambda event: None,
    *,
    report_build: bool = False,
    needs_worker: bool = False,
    makes_room: bool = False,
) -> Iterator[Engine]:
    """Open the engine that a command talks to. A server goes by its active deployment.

    Locally, `report_build` shows the build's warnings and writes its files, and `needs_worker` starts a worker early.
    With `makes_room`, it opens even on a full disk.
    """
    if (choice := choose_engine(invocation)).url:
        from puppi_cli.remote import RemoteEngine

        with _open_client(invocation, choice) as client:
            yield RemoteEngine(client, choice.environment, observe)
        return
    with _open_host(invocation, choice, code, report_build, needs_worker, makes_room) as (host, deployment):
        from puppi.engine.api.engines import engine_for

        yield engine_for(host, host.workspace(choice.environment), deployment, observe)


@contextlib.contextmanager
def open_previews(
    invocation: Invocation,
    choice: EngineChoice,
    code: CodeNeed,
    observe: Callable[[Event], None] = lambda event: None,
    *,
    builds: bool = False,
) -> Iterator[tuple[Previews, Deployment | None]]:
    """Open the `Previews` of an engine, and yield them with the project's code, if that is needed.

    A server is given the code only if the command `builds` assets.
    """
    if choice.url:
        from puppi.discovery import Plugins
        from puppi_cli.remote_previews import RemotePreviews

        with _open_client(invocation, choice) as client:
            yield (
                RemotePreviews(client, observe),
                build_deployment(invocation, Plugins(), report_build=True) if builds else None,
            )
        return
    with _open_host(invocation, choice, code, builds, builds, False) as (host, deployment):
        from puppi.engine.api.previews import LocalPreviews

        yield LocalPreviews(host, observe, invocation.bindings), deployment


def _open_client(invocation: Invocation, choice: EngineChoice) -> contextlib.closing[ApiClient]:
    from puppi_cli.remote import ApiClient

    if invocation.executor or invocation.scheduler:
        raise click.UsageError("A server has its own executor. Add --local, or give these flags to `puppi serve`.")
    return contextlib.closing(ApiClient(choice.url or "", choice.hint))


def build_deployment(invocation: Invocation, plugins: Plugins, *, report_build: bool) -> Deployment:
    from puppi.project.deployment import Deployment

    built = build_project(invocation, plugins, quiet=not report_build)
    if report_build:
        built.write()
    return Deployment(built.manifest, built.bundle)


@contextlib.contextmanager
def _open_host(
    invocation: Invocation,
    choice: EngineChoice,
    code: CodeNeed,
    report_build: bool,
    needs_worker: bool,
    makes_room: bool,
) -> Iterator[tuple[Host, Deployment | None]]:
    from puppi.discovery import Plugins

    # Before a worker starts.
    invocation.take_keys()
    plugins, execution, deployment = Plugins(), invocation.execution, None
    with contextlib.closing(
        plugins.executor(execution["executor"], str(invocation.root), execution["executor_options"])
    ) as spare:
        if needs_worker:
            # First, so that it loads while the engine does.
            spare.warm()
        from puppi.engine.hosting.dispatcher import fail_orphaned_runs
        from puppi.state.database import StateFull

        logging.getLogger("puppi").addHandler(_WarningHandler(invocation))
        try:
            deployment = None if code == "none" else build_deployment(invocation, plugins, report_build=report_build)
        except PuppiError as error:
            if code == "current" or not (invocation.root / STATE_FOLDER / "state.db").exists():
                raise
            warn(f"Going by the code of the last run, since the project does not build. {error}")
        with contextlib.closing(local_host(invocation, choice, plugins, makes_room=makes_room)) as host:
            host.spare, invocation.redact = spare, host.redact
            # Or a full disk would stop the commands that only read, and gc.
            with contextlib.suppress(StateFull):
                fail_orphaned_runs(host)
            yield host, deployment


@contextlib.contextmanager
def open_administration(invocation: Invocation, named: str | None = None) -> Iterator[tuple[Administration, str]]:
    """Open the `Administration` that a command talks to, and yield it with the environment's name."""
    if (choice := choose_engine(invocation, named)).url:
        from puppi_cli.remote import RemoteAdministration

        with _open_client(invocation, choice) as client:
            yield RemoteAdministration(client), choice.environment
        return

    from puppi.build.project import declared_vars, load_config
    from puppi.discovery import Plugins
    from puppi.engine.api.administration import LocalAdministration

    with contextlib.closing(local_host(invocation, choice, Plugins())) as host:
        administration = LocalAdministration(host, lambda: declared_vars(load_config(invocation.root)))
        yield administration, host.workspace(choice.environment).environment.name


def local_host(
    invocation: Invocation,
    choice: EngineChoice,
    plugins: Plugins,
    *,
    makes_room: bool = False,
) -> Host:
    from puppi.build.project import expect_project
    from puppi.engine.hosting.host import Host

    expect_project(root := invocation.root)
    home = private_folder(root / STATE_FOLDER)
    local = choice.environment, choice.bindings
    return Host(
        home=home,
        folder=root,
        plugins=plugins,
        local=local,
        makes_room=makes_room,
        **invocation.take_keys(),
        **invocation.execution,
    )


@contextlib.contextmanager
def cancelling_on_signals(engine: Engine) -> Iterator[None]:
    """Cancel the run cleanly on the first Ctrl-C. A second ends the process at once, which is safe too."""
    signals = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: Any) -> None:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)
        engine.cancel.set()

    before = [signal.signal(each, stop) for each in signals]
    try:
        yield
    finally:
        for each, handler in zip(signals, before, strict=True):
            signal.signal(each, handler)


def private_folder(folder: Path) -> Path:
    if not folder.exists():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


class _WarningHandler(logging.Handler):
    def __init__(self, invocation: Invocation) -> None:
        super().__init__(logging.WARNING)
        self._invocation = invocation

    def emit(self, record: logging.LogRecord) -> None:
        warn(self._invocation.redact(record.getMessage()))
