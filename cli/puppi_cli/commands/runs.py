"""Commands that run producers, or say what would run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from puppi.state.statuses import RunStatus
from puppi_cli.options import (
    F,
    Invocation,
    command,
    complete_key,
    executor_options,
    jobs_option,
    key_argument,
    partition_option,
)

if TYPE_CHECKING:
    from puppi.engine.planning.requests import Request


def request_options(function: F) -> F:
    """Add the arguments that choose what a run builds. `request_of` takes their values."""
    options: list[Callable[[F], F]] = [
        click.argument("select", nargs=-1, shell_complete=complete_key),
        click.option(
            "--exclude", metavar="SELECT", multiple=True, shell_complete=complete_key, help="Leave out. Repeatable."
        ),
        click.option("--force", is_flag=True, help="Build and write even what is current."),
        click.option("--full-refresh", is_flag=True, help="Start the selected assets from nothing."),
        click.option("--partition", "partitions", metavar="P", multiple=True, help="Only this partition. Repeatable."),
        click.option("--from", "first", metavar="P", help="Backfill from this period."),
        click.option("--to", "last", metavar="P", help="Backfill up to this period, inclusive."),
    ]
    for decorate in reversed(options):
        function = decorate(function)
    return function


def repeat_options(function: F) -> F:
    """Add the arguments that have work done again."""
    since = click.option("--since", metavar="VALUE", help="Read an append source again from this value of its cursor.")
    failed = click.option("--failed", is_flag=True, help="Only what did not succeed in the last run, with its options.")
    return failed(since(function))


def request_of(first: str | None, last: str | None, **fields: Any) -> Request:
    from puppi.engine.planning.requests import Request

    if fields["full_refresh"] and not fields["select"]:
        raise click.UsageError("--full-refresh starts assets from nothing, so it needs a selection. Name the assets.")
    if (first is None) != (last is None) or (first and fields["partitions"]):
        raise click.UsageError("Give both --from and --to, or else --partition.")
    return Request(span=None if first is None or last is None else (first, last), **fields)


@command("run")
@request_options
@repeat_options
@jobs_option
@executor_options
@click.option("--no-wait", is_flag=True, help="Return once a server has queued the run.")
def run(invocation: Invocation, no_wait: bool, **fields: Any) -> int:
    """Build what is stale.

    With no selection, that is the whole graph. Select with KEY, +KEY (and its upstream), KEY+ (and its downstream),
    a pattern such as 'core/*', or tag:NAME.
    """
    from puppi_cli.engines import cancelling_on_signals, choose_engine, open_engine
    from puppi_cli.output import say, warn, write_json
    from puppi_cli.progress import ProgressDisplay, summarize

    request = request_of(**fields)
    with (
        ProgressDisplay() as display,
        open_engine(invocation, "current", display, report_build=True, needs_worker=True) as engine,
    ):
        if no_wait and choose_engine(invocation).url:
            report = engine.submit(request)
            write_json(invocation, report) if invocation.as_json else say(f"Run {report['id']} is queued.")
            return 0
        if no_wait:
            warn("--no-wait needs a server. The local engine lives in this command, which waits for the run.")
        with cancelling_on_signals(engine):
            report = engine.run(request)
    write_json(invocation, report) if invocation.as_json else summarize(report, invocation.env)
    if request.failed and not report["attempts"] and not invocation.as_json:
        say("The last run left nothing to take up. Earlier runs do not count: `puppi runs` lists those that failed.")
    return int(report["status"] != RunStatus.SUCCEEDED)


@command("plan")
@request_options
@repeat_options
def plan(invocation: Invocation, **fields: Any) -> None:
    """Say what a run would do, and why."""
    from puppi_cli.engines import open_engine
    from puppi_cli.output import count, table, write_json
    from puppi_cli.progress import in_words

    def why(step: dict[str, Any]) -> str:
        partitions = [count(len(step["partitions"]), "partition")] if step["partitions"] else []
        return "; ".join([*partitions, *in_words(step["reasons"], step["note"])]) or "up to date"

    request = request_of(**fields)
    with open_engine(invocation, "current", report_build=True) as engine:
        steps = engine.plan(request)
    if invocation.as_json:
        write_json(invocation, steps)
    else:
        table(["asset", "action", "why"], [[step["asset"], step["action"], why(step)] for step in steps])


@command("try")
@key_argument()
@partition_option
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, help="How many rows to show.")
def try_asset(invocation: Invocation, key: str, partition: str | None, limit: int) -> int:
    """Preview one producer and its checks, and store nothing."""
    from puppi_cli.engines import cancelling_on_signals, open_engine
    from puppi_cli.output import count, indented, say, write_json, write_rows
    from puppi_cli.terminal import printable

    with (
        open_engine(invocation, "current", report_build=True, needs_worker=True) as engine,
        cancelling_on_signals(engine),
    ):
        report = engine.preview(key, partition, limit, lambda _, text: click.echo(printable(text), err=True))
    if invocation.as_json:
        write_json(invocation, report)
    else:
        if report["rows"]:
            write_rows(invocation, list(report["rows"][0]), report["rows"])
        say(f"\n{count(report['row_count'], 'row')}. Nothing was stored.")
        for check in report["checks"]:
            verdict = "passed" if check["passed"] else "failed" if check["severity"] == "block" else "warns"
            say(f"Check {check['name']} {verdict}.\n{indented(check['detail'])}".rstrip())
    return int(not report["passed"])


@command("cancel")
@click.argument("run_id", metavar="RUN")
def cancel(invocation: Invocation, run_id: str) -> None:
    """Stop a run. What it has published stays."""
    from puppi_cli.engines import open_engine
    from puppi_cli.output import say, write_json

    with open_engine(invocation, "none") as engine:
        report = engine.request_cancel(run_id)
    write_json(invocation, report) if invocation.as_json else say(
        f"Run {run_id} is {'stopping' if report['status'] == RunStatus.RUNNING else report['status']}."
    )


COMMANDS = (run, plan, try_asset, cancel)
