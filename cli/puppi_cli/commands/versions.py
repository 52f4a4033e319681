"""Commands that list, compare, move and remove versions."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import click

from puppi import PuppiError
from puppi.state.statuses import RunStatus
from puppi_cli.causes import cause_lines
from puppi_cli.engines import cancelling_on_signals, open_engine
from puppi_cli.options import (
    Invocation,
    command,
    dry_run_option,
    executor_options,
    key_argument,
    partition_option,
    yes_option,
)
from puppi_cli.output import count, indented, local_time, named, sample_lines, say, table, write_json
from puppi_cli.progress import ProgressDisplay

if_latest_option = click.option(
    "--if-latest", metavar="ID", help="Refuse unless the latest that this replaces is still ID. It may be `none`."
)


@command("history")
@key_argument()
@partition_option
def history(invocation: Invocation, key: str, partition: str | None) -> None:
    """List an asset's materializations, newest first."""
    with open_engine(invocation, "any") as engine:
        found = engine.history(key, partition)
    if invocation.as_json:
        return write_json(invocation, found)

    def line(each: dict[str, Any]) -> list[Any]:
        notes = ["latest"] * each["latest"] + ["rolled back"] * each["rolled_back"]
        notes += [f"{each['deleted']:,} deleted"] if each.get("deleted") else []
        notes += [f"{check['name']} failed" for check in each["checks"] if not check["passed"]]
        notes += [f"watermark {each['watermark']}"] if each["watermark"] else []
        return [
            named(each["id"], each["partition"]),
            each["status"],
            each["row_count"],
            local_time(each["created_at"]),
            each["run"],
            "; ".join(notes),
        ]

    return table(["id", "status", "rows", "created", "run", "notes"], map(line, found))


@command("diff")
@key_argument()
@click.argument("ids", nargs=-1, metavar="[A B]")
@partition_option
@click.option(
    "--samples", type=click.IntRange(0, 1000), default=5, show_default=True, help="Rows to show of each kind."
)
@click.option("--why", is_flag=True, help="Also say which code and inputs differ, back to the sources.")
def diff(
    invocation: Invocation, key: str, ids: tuple[str, ...], partition: str | None, samples: int, why: bool
) -> None:
    """Compare two materializations.

    With no ids: latest with a newer quarantined one, or else with the one that it replaced.
    """
    if len(ids) > 2:
        raise click.UsageError("Give at most two materialization ids.")
    with open_engine(invocation, "any") as engine:
        found = engine.diff(key, ids, partition, samples, why=why)
    if invocation.as_json:
        return write_json(invocation, found)
    changed = f", {found['changed']:,} changed" if found["key"] else ""
    say(
        f"{key}, from {found['from']} to {found['to']}: {count(found['added'], 'row')} added, {found['removed']:,} "
        f"removed{changed}."
    )
    # A server of release 0.1.0 does not say.
    for side, version in found.get("versions", {}).items():
        if version["partition"] is not None or version["status"] != "published":
            say(f"{named(found[side], version['partition'])} is {version['status']}.")
    for kind in ("added", "removed"):
        for name in found["columns"][kind]:
            say(f"Column {name} was {kind}.")
    for column in found["columns"]["changed"]:
        say(f"Column {column['name']} went from {column['from']} to {column['to']}.")
    titles, rows = sample_lines(found["samples"])
    if rows:
        say()
        table(["", *titles], rows, styled=False)
    for line in cause_lines(found.get("why", ())):
        say(line)
    return None


@command("release")
@key_argument()
@click.argument("materialization", metavar="ID")
@if_latest_option
def release(invocation: Invocation, key: str, materialization: str, if_latest: str | None) -> None:
    """Publish a quarantined materialization on purpose."""
    with ProgressDisplay() as display, open_engine(invocation, "any", display) as engine, cancelling_on_signals(engine):
        found = engine.release(key, materialization, if_latest=if_latest)
    if invocation.as_json:
        return write_json(invocation, found)
    return say(
        f"{found['id']} is now the latest of {named(key, found['partition'])}. Its downstream follows on the next run."
    )


@command("rollback")
@key_argument()
@click.option("--to", metavar="ID", help="Default: the materialization that latest replaced.")
@partition_option
@click.option("--finish", is_flag=True, help="Move only the downstream that a stopped rollback did not reach.")
@dry_run_option
@if_latest_option
@executor_options
def rollback(
    invocation: Invocation,
    key: str,
    to: str | None,
    partition: str | None,
    finish: bool,
    dry_run: bool,
    if_latest: str | None,
) -> int:
    """Move an asset back to an older version, and its downstream with it."""
    with ProgressDisplay() as display, open_engine(invocation, "any", display) as engine, cancelling_on_signals(engine):
        report = engine.rollback(key, to, partition, dry_run=dry_run, if_latest=if_latest, finish=finish)
    if invocation.as_json:
        write_json(invocation, report)
    else:
        table(
            ["asset", "action", "notes"],
            [[step["asset"], step["action"], _step_note(step)] for step in report["steps"]],
        )
        for step in report["steps"]:
            if step["error"]:
                say(
                    f"\n{step['asset']} {step['status']}, and stays stale until a run reaches "
                    f"it:\n{indented(step['error'])}"
                )
        for line in report["warnings"]:
            say(f"\n{line}")
        if report.get("status", RunStatus.SUCCEEDED) != RunStatus.SUCCEEDED:
            say(f"\n{key} has moved, but not all its downstream. Go on with `puppi rollback {key} --finish`.")
        if dry_run:
            # An older server gives no tag.
            tag = not finish and report.get("if_latest")
            advice = f" To do this only if latest has not moved since, add --if-latest {tag}." if tag else ""
            say(f"\nNothing was changed.{advice}")
    return int(report.get("status", RunStatus.SUCCEEDED) != RunStatus.SUCCEEDED)


def _step_note(step: dict[str, Any]) -> str:
    moves = step.get("moves", ())
    if len(moves) > 5:
        return count(len(moves), "partition")
    words = [named(f"{move['from'] or 'none'} -> {move['to'] or 'none'}", move["partition"]) for move in moves]
    return "; ".join([*words, *filter(None, [step["status"], step["note"]])])


@command("gc")
@dry_run_option
@click.option("--reclaim", is_flag=True, help="Also remove what another state wrote, if that state is gone for good.")
def gc(invocation: Invocation, dry_run: bool, reclaim: bool) -> int:
    """Remove old versions, orphaned data and old runs, and merge small files."""
    with open_engine(invocation, "current", makes_room=True) as engine:
        report = engine.gc(dry_run=dry_run, reclaim=reclaim)
    if invocation.as_json:
        write_json(invocation, report)
    else:
        nouns = {"versions": "version", "datasets": "dataset", "pieces": "unused piece", "runs": "run"}
        nouns |= {"replaced_rows": "replaced row"} if report.get("replaced_rows") else {}
        removed = ", ".join(count(report[name], noun) for name, noun in nouns.items())
        verbs = ("Would remove", "merge") if dry_run else ("Removed", "merged")
        say(f"{verbs[0]} {removed}, and {verbs[1]} {count(report['compacted'], 'small file')}.")
        if left := report.get("left_alone"):
            say(f"Left {count(left, 'dataset')} that another state may use. If that state is gone, add --reclaim.")
        for asset in report["assets"]:
            if asset["busy"] or asset["error"]:
                say(f"{asset['asset']} was passed over: {asset['error'] or 'it is in use.'}")
        for name in report.get("expired_previews", ()):
            say(f"{verbs[0]} the preview {name}, which has been idle for too long.")
        for key in report.get("unfinished_erasures", ()):
            say(f"An erasure of {key} is unfinished, so the old data of it and its downstream stays.")
    unfinished = report.get("unfinished_erasures") and not dry_run
    return int(bool(unfinished) or any(asset["error"] for asset in report["assets"]))


@command("drop")
@click.argument("key")
@dry_run_option
@yes_option
def drop(invocation: Invocation, key: str, dry_run: bool, yes: bool) -> None:
    """Remove an asset that is no longer declared, with its versions and its data."""
    with open_engine(invocation, "current") as engine:
        describe_and_drop(invocation, key, engine.drop, _describe_asset, dry_run=dry_run, yes=yes)


def _describe_asset(report: dict[str, Any]) -> None:
    rows = count((report["latest"] or {}).get("row_count", 0), "row")
    say(f"Dropping {report['key']} removes {count(report['versions'], 'version')}, of which its latest has {rows}.")


def describe_and_drop(
    invocation: Invocation,
    name: str,
    remove: Callable[..., dict[str, Any]],
    describe: Callable[[dict[str, Any]], None],
    *,
    dry_run: bool,
    yes: bool,
) -> None:
    """Say what `remove` would take of an asset or an environment, and then, with the user's consent, have it do so."""
    report = remove(name, dry_run=True)
    # Under --json, this goes to standard error.
    describe(report)
    for note in report["notes"]:
        say(note)
    if not dry_run:
        _expect_consent(yes)
        report = remove(name)
    if invocation.as_json:
        return write_json(invocation, report)
    return say("\nNothing was changed." if dry_run else f"\n{name} is dropped.")


def _expect_consent(yes: bool) -> None:
    """Ask before a drop, or with no terminal insist on --yes."""
    with contextlib.suppress(click.Abort):
        yes = yes or (sys.stdin.isatty() and click.confirm("\nThis cannot be undone. Drop it?", err=True))
    if not yes:
        raise PuppiError("Nothing was dropped. This cannot be undone, so it needs --yes.")


COMMANDS = (history, diff, release, rollback, gc, drop)
