"""Commands that preview a change, promote it, and remove environments."""

from __future__ import annotations

from typing import Any

import click

from puppi.state.statuses import RunStatus
from puppi_cli.commands.runs import request_of, request_options
from puppi_cli.commands.settings import env
from puppi_cli.commands.versions import describe_and_drop
from puppi_cli.engines import EngineChoice, cancelling_on_signals, choose_engine, local_environments, open_previews
from puppi_cli.options import Invocation, command, dry_run_option, executor_options, jobs_option, yes_option
from puppi_cli.output import count, say, table, warn, write_json
from puppi_cli.progress import ProgressDisplay, summarize

_SAMPLES = 5


@command("preview")
@click.argument("name")
@request_options
@click.option(
    "--base", metavar="ENV", help="The environment that it starts from. Default: as before, or the usual one."
)
@click.option("--refresh", is_flag=True, help="Move it to the base's present latests first.")
@click.option("--format", "style", type=click.Choice(["text", "markdown"]), default="text", show_default=True)
@click.option(
    "--samples",
    type=click.IntRange(0, 1000),
    metavar="N",
    help="Rows to show of each kind. Default: 5, or 0 in Markdown.",
)
@click.option("--expires", metavar="DURATION", help="How long it may be idle. Default: 7d.")
@jobs_option
@executor_options
def preview(
    invocation: Invocation,
    name: str,
    base: str | None,
    refresh: bool,
    style: str,
    samples: int | None,
    expires: str | None,
    **fields: Any,
) -> int:
    """Build this code on another environment's data, and report what it does to the rows.

    The preview NAME starts from the base's latests, and builds only what the change reaches. It changes nothing of
    the base's, and delivers nothing.
    """
    from puppi.project.durations import seconds
    from puppi_cli.changes import markdown, print_changes

    if style == "markdown" and invocation.as_json:
        raise click.UsageError("--json and --format markdown each take all of standard output. Give one.")
    request, idle = request_of(**fields), None if expires is None else seconds(expires, "--expires")
    choice = _choice_for_preview(invocation, name, base)
    with (
        ProgressDisplay() as display,
        open_previews(invocation, choice, "current", display, builds=True) as (previews, code),
    ):
        assert code
        base = base or previews.base_of(name) or choice.environment
        engine = previews.open(name, base, code, refresh=refresh, expires=idle)
        with cancelling_on_signals(engine):
            run = engine.run(request)
        shown = samples if samples is not None else 0 if style == "markdown" else _SAMPLES
        report = {"run": run, **previews.changes(name, shown)}
    if invocation.as_json:
        write_json(invocation, report)
    elif style == "markdown":
        invocation.out.write(markdown(report))
    else:
        summarize(run, name)
        print_changes(report)
    return int(run["status"] != RunStatus.SUCCEEDED)


def _choice_for_preview(invocation: Invocation, name: str, base: str | None) -> EngineChoice:
    """Choose the engine that the base would use, or that the preview has used."""
    known = local_environments(invocation).get(name)
    return choose_engine(invocation, name if known and known.base and base in (None, known.base) else base)


@env.add_command
@command("promote")
@click.argument("name")
@dry_run_option
def promote(invocation: Invocation, name: str, dry_run: bool) -> None:
    """Make a preview's code its base's, and adopt the versions that still hold."""
    from puppi_cli.changes import cautions

    with open_previews(invocation, choose_engine(invocation, name), "current") as (previews, code):
        report = previews.promote(name, dry_run=dry_run, deployment=code.digest if code else None)
    if invocation.as_json:
        return write_json(invocation, report)
    adopted, left, base = report["adopted"], report["left"], report["base"]
    if adopted or left:
        lines = [*([key, "adopted", ""] for key in adopted), *([e["asset"], "left", e["why"]] for e in left)]
        table(["asset", "result", "why"], lines)
        say()
    for caution in cautions(report):
        warn(caution)
    assets = count(len(adopted), "asset") if adopted else "nothing"
    if dry_run:
        return say(f"{base} would get the deployment {report['deployment']}, and adopt {assets}. Nothing was changed.")
    return say(
        f"{base} has the deployment {report['deployment']}, and has adopted {assets}. Its next run builds what is "
        f"stale, and delivers. Remove the preview with `puppi env drop {name} --yes`."
    )


@env.add_command
@command("drop")
@click.argument("name")
@dry_run_option
@yes_option
def drop(invocation: Invocation, name: str, dry_run: bool, yes: bool) -> None:
    """Remove a preview or an ordinary environment, with its data."""
    with open_previews(invocation, choose_engine(invocation, name), "none") as (previews, _):
        describe_and_drop(invocation, name, previews.drop, _describe, dry_run=dry_run, yes=yes)


def _describe(report: dict[str, Any]) -> None:
    name, assets = report["name"], report["assets"]
    what = f"the preview {name} of {report['base']}" if report["base"] else f"the environment {name}"
    versions = ", and these versions with their data:" if assets else ". It has no versions of its own."
    say(f"Dropping {what} removes its runs{versions}")
    if assets:
        table(["asset", "versions", "rows"], [[each["asset"], each["versions"], each["row_count"]] for each in assets])
    for kind in ("previews", "secrets"):
        if report[kind]:
            say(f"Its {kind} go too: {', '.join(report[kind])}.")


COMMANDS = (preview,)
