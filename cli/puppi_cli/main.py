"""The command group."""

from __future__ import annotations

import gc

import click

from puppi_cli.commands import connectors, erasure, previews, projects, reports, runs, servers, settings, versions
from puppi_cli.options import Invocation, shared_options


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="puppi", prog_name="puppi")
@shared_options
@click.pass_context
def cli(context: click.Context) -> None:
    """Data pipelines in which every write is a version, bad data never reaches readers, and unchanged work is skipped.

    Start with `puppi init demo`, then `puppi -C demo run`.
    """
    context.ensure_object(Invocation)
    # A brief command mostly loads modules, which the collector would walk again and again.
    if context.invoked_subcommand not in ("serve", "dev"):
        gc.set_threshold(300_000)


for module in (projects, runs, previews, reports, versions, erasure, servers, settings, connectors):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    try:
        cli(prog_name="puppi")
    finally:
        # Or the collector would walk every module once more at exit.
        gc.freeze()
