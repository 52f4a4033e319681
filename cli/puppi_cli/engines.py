"""Chooses and opens the engine that a command talks to."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from puppi import PuppiError
from puppi_cli.options import Invocation
from puppi_cli.output import warn

if TYPE_CHECKING:
    from puppi.build.builder import Build
    from puppi.discovery import Plugins
    from puppi.engine.service import Engine
    from puppi.plugin import Event
    from puppi.sdk.bindings import Bindings

STATE_FOLDER = ".puppi"
DEFAULT_ENVIRONMENT = "dev"
# How a command needs the project's code: as it is now, as it is now unless that fails to build, or not at all.
Code = Literal["current", "any", "none"]


def build_project(invocation: Invocation, plugins: Plugins, *, quiet: bool = False) -> Build:
    from puppi.build.builder import build

    built = build(invocation.root, plugins)
    for warning in () if quiet else built.warnings:
        warn(warning)
    with contextlib.suppress(OSError):
        _state_folder(invocation).joinpath("keys.json").write_text(json.dumps(list(built.manifest.by_key)))
    return built


@contextlib.contextmanager
def open_engine(
    invocation: Invocation, code: Code, observe: Callable[[Event], None] = lambda event: None, *, loud: bool = False
) -> Iterator[Engine]:
    """A `loud` command shows the build's warnings, and refreshes its files."""
    from puppi.build.project import expect_project
    from puppi.discovery import Plugins
    from puppi.engine.service import Engine
    from puppi.engine.workspace import Deployment, Workspace

    expect_project(invocation.root)
    bindings, environment = _local_bindings(invocation)
    plugins, deployment = Plugins(), None
    logging.getLogger("puppi").addHandler(_Warnings(invocation))
    try:
        if code != "none":
            built = build_project(invocation, plugins, quiet=not loud)
            deployment = Deployment(built.manifest, built.bundle)
            if loud:
                built.write()
    except PuppiError as error:
        if code == "current" or not (invocation.root / STATE_FOLDER / "state.db").exists():
            raise
        warn(f"Going by the code of the last run, since the project does not build. {error}")
    with contextlib.closing(Workspace(_state_folder(invocation), environment, bindings, plugins)) as workspace:
        invocation.redact = lambda text: workspace.redactor.text(text)
        yield Engine(workspace, deployment, observe)


@contextlib.contextmanager
def cancelling_on_signals(engine: Engine) -> Iterator[None]:
    """The first Ctrl-C stops the run in good order. A second ends the process at once, which is safe too."""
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


def _state_folder(invocation: Invocation) -> Path:
    folder = invocation.root / STATE_FOLDER
    if not folder.exists():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def _local_bindings(invocation: Invocation) -> tuple[Bindings, str]:
    from puppi.sdk.bindings import BINDINGS_FILE, Bindings

    if invocation.local and invocation.engine_url:
        raise click.UsageError("--local and --engine-url choose different engines. Give one.")
    local = invocation.local or bool(invocation.bindings and not invocation.engine_url)
    if not local and (url := invocation.engine_url or os.environ.get("PUPPI_ENGINE_URL")):
        raise _no_server(f"The engine at {url.rpartition('@')[2]} was asked for")
    file = invocation.root / (invocation.bindings or BINDINGS_FILE)
    if not file.exists() and not invocation.bindings:
        if not local:
            raise _no_server(f"There is no {BINDINGS_FILE}, so this command would go to a server. Create that file")
        bindings = Bindings(BINDINGS_FILE, invocation.root, os.environ)
    else:
        bindings = Bindings.read(file, invocation.root, os.environ)
    own = bindings.environment or DEFAULT_ENVIRONMENT
    environment = invocation.env or os.environ.get("PUPPI_ENV") or own
    if environment != own and not local:
        raise _no_server(
            f"The environment {environment!r} is not the {own!r} of {file.name}, so it would be on a server"
        )
    return bindings, environment


def _no_server(why: str) -> PuppiError:
    return PuppiError(f"{why}. This release has only the local engine: pass --local to use it.")


class _Warnings(logging.Handler):
    def __init__(self, invocation: Invocation) -> None:
        super().__init__(logging.WARNING)
        self._invocation = invocation

    def emit(self, record: logging.LogRecord) -> None:
        warn(self._invocation.redact(record.getMessage()))
