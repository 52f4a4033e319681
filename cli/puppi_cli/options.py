"""The options that every command takes, before or after its name, and the reporting of a command's errors."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar

import click
from click.shell_completion import CompletionItem

from puppi_cli.terminal import printable

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Invocation:
    """One call of the command line: its shared options, and where its output goes."""

    directory: str | None = None
    as_json: bool = False
    env: str | None = None
    local: bool = False
    bindings: str | None = None
    engine_url: str | None = None
    executor: str | None = None
    scheduler: str | None = None
    # Standard output, kept for the command's own result.
    out: IO[str] = field(default_factory=lambda: sys.stdout)
    # Masks the secrets that the command has resolved so far.
    redact: Callable[[str], str] = str
    wrote_json: bool = False
    _keys: dict[str, Any] = field(init=False, repr=False, default_factory=dict)

    def take_keys(self) -> dict[str, Any]:
        """Return the fields of a `Host` that hold its keys. They leave the variables, which workers would inherit."""
        if not self._keys:
            names = ("secret_key", "old_secret_key")
            self._keys = {name: os.environ.pop(f"PUPPI_{name.upper()}", None) or None for name in names}
        return self._keys

    @property
    def execution(self) -> dict[str, Any]:
        """The fields of a `Host` that choose its executor."""
        options = {"scheduler": self.scheduler} if self.scheduler else {}
        return {"executor": self.executor or "local", "executor_options": options}

    @property
    def root(self) -> Path:
        """The project's folder: -C, or else the nearest one at or above the shell's that has a config."""
        return Path(self.directory).resolve() if self.directory else project_root(Path.cwd())


def project_root(here: Path) -> Path:
    """Return the nearest folder, at or above one, that has a config. If none has, that is the folder itself."""
    markers = ("puppi.config.py", "puppi.config.json")
    return next((folder for folder in (here, *here.parents) if any((folder / name).exists() for name in markers)), here)


def _remember(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    if value:
        setattr(context.find_root().ensure_object(Invocation), parameter.name or "", value)


def shared_options(function: F) -> F:
    option = functools.partial(click.option, expose_value=False, callback=_remember)
    for decorate in (
        option("--engine-url", metavar="URL", help="Use a server, and not this machine."),
        option("--bindings", metavar="FILE", help="Read this in place of bindings.local.json."),
        option("--local", is_flag=True, help="Run an engine inside this command."),
        option("--env", metavar="NAME", help="The environment."),
        option("--json", "as_json", is_flag=True, help="Write one JSON value to standard output."),
        option("-C", "directory", metavar="DIR", type=click.Path(file_okay=False), help="The project's folder."),
    ):
        function = decorate(function)
    return function


def executor_options(function: F) -> F:
    option = functools.partial(click.option, expose_value=False, callback=_remember)
    scheduler = option("--scheduler", metavar="ADDRESS", help="A cluster's scheduler, such as tcp://10.0.0.5:8786.")
    return option("--executor", metavar="NAME", help="What runs attempts: local, the default, or dask.")(
        scheduler(function)
    )


def command(name: str, **settings: Any) -> Callable[[Callable[..., int | None]], click.Command]:
    """Declare a command whose function takes the `Invocation` first, and returns the exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            invocation = click.get_current_context().find_root().ensure_object(Invocation)
            with _reporting_errors(invocation), _reserve_stdout(invocation):
                code = function(invocation, **arguments)
            sys.exit(code or 0)

        made: click.Command = click.command(name, **settings)(shared_options(run))
        made.params.sort(key=lambda parameter: not parameter.expose_value)
        return made

    return decorate


@contextlib.contextmanager
def _reserve_stdout(invocation: Invocation) -> Iterator[None]:
    """Under --json, send all that a pipeline or plugin prints to standard error, even from C or a child process."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if invocation.as_json:
        invocation.out = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    yield
    invocation.out.flush()


@contextlib.contextmanager
def _reporting_errors(invocation: Invocation) -> Iterator[None]:
    from puppi import PuppiError

    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), invocation.out.fileno())
        sys.exit(1)
    except (PuppiError, OSError, KeyboardInterrupt) as error:
        message = invocation.redact(str(error)) or "Interrupted."
        click.echo(f"Error: {printable(message)}", err=True)
        if invocation.as_json and not invocation.wrote_json:
            invocation.out.write(json.dumps({"error": message}) + "\n")
        invocation.out.flush()
        sys.exit(1)


def complete_key(context: click.Context, _: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """Complete an asset key from the last build, so that a tab press never runs the project's code."""
    root = context.find_root().ensure_object(Invocation).root
    lead = "+" if incomplete.startswith("+") else ""
    with contextlib.suppress(OSError, ValueError):
        keys = json.loads((root / ".puppi" / "keys.json").read_bytes())
        return [CompletionItem(lead + key) for key in keys if (lead + key).startswith(incomplete)]
    return []


def key_argument(*, required: bool = True) -> Callable[[F], F]:
    return click.argument("key", required=required, shell_complete=complete_key)


partition_option = click.option("--partition", metavar="P", help="One partition: a period, a key, or <null>.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
jobs_option = click.option(
    "--jobs", "-j", type=click.IntRange(1, 256), metavar="N", help="How many attempts may run at once."
)
