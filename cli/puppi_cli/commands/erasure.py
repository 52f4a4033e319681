"""The command that erases rows."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import click

from puppi import PuppiError
from puppi_cli.engines import cancelling_on_signals, open_engine
from puppi_cli.options import Invocation, command, dry_run_option, executor_options, key_argument, yes_option
from puppi_cli.output import count, indented, say, table, write_json
from puppi_cli.progress import ProgressDisplay


@command("erase")
@key_argument()
@click.option("--where", metavar="SQL", required=True, help="One expression that is true for the rows to erase.")
@dry_run_option
@yes_option
@executor_options
def erase(invocation: Invocation, key: str, where: str, dry_run: bool, yes: bool) -> int:
    """Remove rows for good from every version of an asset, and from its downstream."""
    if not (dry_run or yes or sys.stdin.isatty()):
        raise PuppiError("An erasure cannot be undone, and there is no terminal to ask on. Use --dry-run, then --yes.")
    if dry_run or not yes:
        with open_engine(invocation, "any") as engine:
            report = engine.erase(key, where, dry_run=True)
        if dry_run or report["status"] == "unmatched":
            return _tell(invocation, report)
        # Under --json, this goes to standard error.
        _describe(report)
        with contextlib.suppress(click.Abort):
            yes = click.confirm("\nThis cannot be undone. Erase them?", err=True)
        if not yes:
            raise PuppiError("Nothing was erased.")
    with ProgressDisplay() as display, open_engine(invocation, "any", display) as engine, cancelling_on_signals(engine):
        report = engine.erase(key, where)
    return _tell(invocation, report)


def _tell(invocation: Invocation, report: dict[str, Any]) -> int:
    if invocation.as_json:
        write_json(invocation, report)
    else:
        _describe(report)
        if report["fault"]:
            say(f"\nThe erasure is unfinished. {report['fault']}")
            say("Once that is put right, give this command again. The next `puppi run` or `puppi gc` finishes it too.")
        elif report["run"]:
            say(f"\nThe erasure has finished, as run {report['run']}.")
        else:
            say("\nNothing was changed.")
    return int(bool(report["fault"]))


def _describe(report: dict[str, Any]) -> None:
    found, key = report["matches"], report["asset"]
    if report["status"] == "unmatched":
        say(f"No stored row of {key} meets the condition.")
    elif not found["rows"]:
        say(f"No version of {key} has such a row. Old files, checks or its downstream have {found['elsewhere']:,}.")
    else:
        places = [count(found[name], name[:-1]) for name in ("versions", "checkpoints") if found[name]]
        rows = f"{count(found['rows'], 'stored row')} in {' and '.join(places)}"
        say(f"{key}: {rows}, of which its latest shows {found['latest_rows']:,}.")
    if report["status"] == "unfinished" and report["dry_run"]:
        say("This erasure has begun, and is unfinished.")
    if report["steps"]:
        say()
        partly = {gap["asset"] for gap in report["not_reached"] if gap["kind"] in ("undecided", "merge", "append")}
        lines = [
            [step["asset"], (step["status"] or step["action"]) + " (some rows may stay)" * (step["asset"] in partly)]
            for step in report["steps"]
        ]
        table(["downstream", "action"], lines)
    for step in (step for step in report["steps"] if step["error"]):
        say(f"\n{step['asset']} {step['status']}:\n{indented(step['error'])}")
    if previews := report.get("previews"):
        say(f"\nIts previews lose what they have made of it, and start again from its latests: {', '.join(previews)}.")
    if report["not_reached"]:
        say("\nNot reached:")
    for gap in report["not_reached"]:
        say(f"- {gap['asset']}: {gap['note']}" if gap["asset"] else f"- {gap['note']}")


COMMANDS = (erase,)
