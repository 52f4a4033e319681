"""Commands that start a server, and deploy to one."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from puppi_cli import engines
from puppi_cli.options import F, Invocation, command, executor_options
from puppi_cli.output import count, local_time, say, table, warn, write_json
from puppi_cli.progress import in_words

if TYPE_CHECKING:
    from puppi_server.backend import Backend

SERVER_FOLDER = ".puppi-server"


def _server_options(function: F) -> F:
    for decorate in (
        executor_options,
        click.option("--no-schedules", is_flag=True, help="Fire no schedules."),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            default=engines.DEFAULT_PORT,
            show_default=True,
            help="0 takes a free one.",
        ),
        click.option("--host", "address", default="127.0.0.1", show_default=True, help="The address to listen on."),
    ):
        function = decorate(function)
    return function


def _pop_variable(variable: str) -> str | None:
    """Remove a variable from the environment, which workers would inherit, and return its value."""
    return os.environ.pop(variable, None) or None


@command("serve")
@_server_options
@click.option(
    "--state", metavar="URL", help=f"Postgres, or a SQLite file. Default: PUPPI_STATE_URL, or in {SERVER_FOLDER}/."
)
@click.option("--drain", metavar="DURATION", default="10m", show_default=True, help="How long SIGTERM waits for runs.")
def serve(invocation: Invocation, address: str, port: int, no_schedules: bool, state: str | None, drain: str) -> None:
    """Run an engine that takes deployments, and fires their schedules."""
    from puppi.discovery import Plugins
    from puppi.engine.hosting.host import Host
    from puppi.plugin import seconds
    from puppi_server import server

    options = server.Options(
        address=address,
        port=port,
        schedules=not no_schedules,
        drain_seconds=seconds(drain, "--drain"),
        token=_pop_variable("PUPPI_API_TOKEN"),
    )
    folder, variable = Path(invocation.directory or ".").resolve(), _pop_variable("PUPPI_STATE_URL")
    home = engines.private_folder(folder / SERVER_FOLDER)
    host = Host(
        home=home,
        folder=folder,
        plugins=Plugins(),
        state=state or variable,
        **invocation.take_keys(),
        **invocation.execution,
    )
    with contextlib.closing(host):
        server.serve(host, options, lambda url, _: _announce(invocation, url, f"{url}/"))


@command("dev")
@_server_options
def dev(invocation: Invocation, address: str, port: int, no_schedules: bool) -> None:
    """Serve this project and its local state, and deploy it again on each save."""
    from puppi.discovery import Plugins
    from puppi_server import server
    from puppi_server.reload import Reloader

    def ready(url: str, backend: Backend) -> None:
        Reloader(backend, engines.bindings_file(invocation), lambda: engines.read_bindings(invocation)).start()
        _announce(invocation, url, f"{url}/sign-in?code={backend.create_sign_in_code()}")

    invocation.local = True
    options = server.Options(
        address=address, port=port, schedules=not no_schedules, drain_seconds=10, token=_pop_variable("PUPPI_API_TOKEN")
    )
    with contextlib.closing(engines.local_host(invocation, engines.choose_engine(invocation), Plugins())) as host:
        server.serve(host, options, ready)


def _announce(invocation: Invocation, url: str, console: str) -> None:
    if invocation.as_json:
        write_json(invocation, {"url": url, "console": console})
    else:
        say(f"Serving on {url}\nOpen the console at {console}")
    invocation.out.flush()


@command("deploy")
@click.option("--no-activate", is_flag=True, help="Store it, and leave the active deployment as it is.")
def deploy(invocation: Invocation, no_activate: bool) -> None:
    """Build the project and send it to an engine. No data changes."""
    from puppi.discovery import Plugins

    deployment = engines.build_deployment(invocation, Plugins(), report_build=True)
    with engines.open_engine(invocation, "none") as engine:
        _report(invocation, engine.deploy(deployment, activate=not no_activate))


@command("activate")
@click.argument("deployment", metavar="ID")
def activate(invocation: Invocation, deployment: str) -> None:
    """Make a stored deployment the active one."""
    with engines.open_engine(invocation, "none") as engine:
        _report(invocation, engine.activate(deployment))


def _report(invocation: Invocation, report: dict[str, Any]) -> None:
    for warning in report["warnings"]:
        warn(warning)
    if invocation.as_json:
        return write_json(invocation, report)
    where = f"{report['environment']} on {engines.choose_engine(invocation).url or 'the local engine'}"
    say(f"Deployment {report['id']} is {'active' if report['active'] else 'stored, and not active,'} in {where}.")
    for kind in ("added", "changed", "rescheduled", "removed"):
        if keys := report[kind]:
            say(f"{kind.capitalize()}: {', '.join(keys) if len(keys) <= 20 else count(len(keys), 'asset')}")
    for each in report.get("renamed", ()):
        say(f"Renamed: {each['from']} to {each['to']}, which takes over its history at the next run.")
    if not report["stale"]:
        return say("Nothing is stale under it.")
    say()
    return table(["stale", "why"], [[each["asset"], "; ".join(in_words(each["reasons"]))] for each in report["stale"]])


@command("deployments")
def deployments(invocation: Invocation) -> None:
    """List deployments, newest first."""
    with engines.open_engine(invocation, "none") as engine:
        found = engine.deployments()
    if invocation.as_json:
        return write_json(invocation, found)
    return table(
        ["id", "created", ""],
        [[each["id"], local_time(each["created_at"]), "active" * each["active"]] for each in found],
    )


COMMANDS = (serve, dev, deploy, activate, deployments)
