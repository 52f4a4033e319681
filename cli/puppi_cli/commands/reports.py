"""Commands that read verdicts, runs and rows."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import click

from puppi import PuppiError
from puppi.project.enums import Role
from puppi_cli.engines import open_engine
from puppi_cli.lineage import asset_flowchart, asset_tree, column_flowchart, column_trees
from puppi_cli.options import Invocation, command, complete_key, key_argument, partition_option
from puppi_cli.output import count, local_time, named, say, table, tally, write_json, write_rows
from puppi_cli.progress import in_words, summarize

_SHOWN_ROWS = 20


@command("assets")
@key_argument(required=False)
@click.option("--retired", is_flag=True, help="List those that are stored, and no longer declared.")
def assets(invocation: Invocation, key: str | None, retired: bool) -> None:
    """List the assets, with their verdicts and latests."""
    if retired and key:
        raise click.UsageError("--retired lists them all. For one, use `puppi history KEY`.")
    with open_engine(invocation, "current") as engine:
        found, others = engine.retired() if retired else engine.assets(key), []
        # A server of release 0.1.0 does not list them.
        with contextlib.suppress(PuppiError):
            others = [] if retired or key or invocation.as_json else engine.retired()
    if invocation.as_json:
        return write_json(invocation, found)
    if retired:
        return table(["asset", "role", "versions", "rows", "verified"], map(_retired_line, found))
    table(["asset", "role", "verdict", "rows", "verified", "notes"], map(_asset_line, found))
    if key:
        _describe(found[0])
    if others:
        say(f"\nNo longer declared: {', '.join(each['key'] for each in others)}. `puppi drop KEY` removes one.")
    return None


def _retired_line(asset: dict[str, Any]) -> list[Any]:
    latest = asset["latest"] or {}
    return [
        asset["key"],
        asset["role"],
        asset["versions"],
        latest.get("row_count"),
        local_time(latest.get("verified_at")),
    ]


def _asset_line(asset: dict[str, Any]) -> list[Any]:
    changed = asset.get("changed_variables") if asset["reasons"] else None
    notes = in_words(asset["reasons"], f"the variable {changed[0]} changed" if changed else None)
    latest, parts = asset["latest"] or {}, asset["partitions"]
    if parts and parts["count"]:
        span = f", {parts['first']} to {parts['last']}" if parts["by"] == "time" else ""
        notes.append(
            count(parts["count"], "partition") + span + (f", {parts['stale']:,} stale" if parts["stale"] else "")
        )
    # A server of release 0.1.0 does not count them.
    if behind := asset.get("behind"):
        notes.append(f"{behind:,} behind, until `{asset['catch_up']}`")
    if asset["next_fire_at"]:
        notes.append(f"next fires {local_time(asset['next_fire_at'])}")
    verdict = "stale" if asset["stale"] else "behind" if behind else "current"
    return [
        asset["key"],
        asset["role"],
        "always runs" if asset["role"] in (Role.SOURCE, Role.RAW) or asset.get("always") else verdict,
        latest.get("row_count"),
        local_time(latest.get("verified_at")),
        "; ".join(notes),
    ]


def _describe(asset: dict[str, Any]) -> None:
    columns = [f"{column['name']} {column['type']}" for column in (asset["latest"] or {}).get("columns", ())]
    facts = {
        "About": asset["description"],
        "Declared at": asset["location"],
        "Mode": asset["mode"],
        "Storage": asset["storage"],
        "Reads": ", ".join(asset["deps"]),
        "Tags": ", ".join(asset.get("tags", ())),
        "Checks": ", ".join(asset["checks"]),
        "Columns": ", ".join(columns),
        "Watermark": (asset["latest"] or {}).get("watermark"),
        "Code version": asset["code_version"],
    }
    say("\n" + "\n".join(f"{title}: {value}" for title, value in facts.items() if value))
    if parts := (asset["partitions"] or {}).get("list"):
        say()
        lines = [
            [
                p["partition"],
                *((p["latest"] or {}).get(k) for k in ("id", "row_count")),
                "behind" if p.get("behind") else "; ".join(in_words(p["reasons"])),
            ]
            for p in parts
        ]
        table(["partition", "latest", "rows", "stale"], lines, styled=False)


@command("lineage")
@key_argument(required=False)
@click.option("--format", "form", type=click.Choice(["tree", "mermaid"]), default="tree", show_default=True)
@click.option("--column", metavar="NAME", help="Follow this column of KEY through the SQL of the models.")
def lineage(invocation: Invocation, key: str | None, form: str, column: str | None) -> None:
    """Show what feeds what, or only what lies upstream and downstream of KEY."""
    if column is not None:
        if key is None:
            raise click.UsageError("--column needs the KEY of the asset that has it.")
        with open_engine(invocation, "current") as engine:
            report = engine.column_lineage(key, column)
        if invocation.as_json:
            return write_json(invocation, report)
        return say("\n".join(column_flowchart(report) if form == "mermaid" else column_trees(report)))
    with open_engine(invocation, "current") as engine:
        nodes = {node["key"]: node for node in engine.lineage(key)}
    if invocation.as_json:
        return write_json(invocation, list(nodes.values()))
    for line in asset_flowchart(nodes) if form == "mermaid" else asset_tree(nodes):
        say(line)
    return None


@command("show")
@key_argument()
@click.option("--at", metavar="ID", help="This materialization, even a quarantined one, in place of latest.")
@click.option(
    "--limit", type=click.IntRange(0, 2**62), metavar="N", help=f"Default: {_SHOWN_ROWS}, or all with --json."
)
@partition_option
def show(invocation: Invocation, key: str, at: str | None, limit: int | None, partition: str | None) -> None:
    """Print an asset's rows."""
    cut = limit is None and not invocation.as_json
    with (
        open_engine(invocation, "any") as engine,
        engine.show(key, at, partition, _SHOWN_ROWS if cut else limit) as found,
    ):
        if write_rows(invocation, found.columns, found.rows) == _SHOWN_ROWS and cut:
            say(f"\nThe first {_SHOWN_ROWS} rows. For more, use --limit.")


@command("query")
@click.argument("sql")
def query(invocation: Invocation, sql: str) -> None:
    """Run a select over the latests. The asset core/order is the table core.order."""
    with open_engine(invocation, "any") as engine, engine.query(sql) as found:
        write_rows(invocation, found.columns, found.rows)


@command("runs")
@click.option("--limit", type=click.IntRange(1, 2**62), default=50, show_default=True, metavar="N")
def runs(invocation: Invocation, limit: int) -> None:
    """List runs, newest first."""
    with open_engine(invocation, "none") as engine:
        found = engine.runs(limit)
    if invocation.as_json:
        return write_json(invocation, found)

    def line(run: dict[str, Any]) -> list[Any]:
        return [
            run["id"],
            run["status"],
            local_time(run["started_at"]),
            " ".join(
                [(run["kind"] if run["trigger"] == "manual" else run["trigger"]) + ":", *(run["select"] or ["all"])]
            ),
            # A server of release 0.1.0 does not say.
            run.get("asked_by"),
            tally(run),
        ]

    return table(["id", "status", "started", "asked", "by", "attempts"], map(line, found))


@command("status")
@click.argument("run", required=False)
def status(invocation: Invocation, run: str | None) -> None:
    """Show how a run went. Default: the newest."""
    with open_engine(invocation, "none") as engine:
        report = engine.status(run)
    write_json(invocation, report) if invocation.as_json else summarize(report, invocation.env)


@command("logs")
@click.argument("run", required=False)
@click.option("--asset", metavar="KEY", shell_complete=complete_key, help="Only this asset's lines.")
def logs(invocation: Invocation, run: str | None, asset: str | None) -> None:
    """Print a run's logs and trace. Default: the newest."""
    with open_engine(invocation, "none") as engine:
        lines = engine.logs(run, asset)
    if invocation.as_json:
        return write_json(invocation, lines)
    for line in lines:
        trace = f" {json.dumps(line['trace'], ensure_ascii=False)}" if line["trace"] else ""
        say(
            f"{local_time(line['time'])} {line['level']:5} {named(line['asset'], line['partition'])}: "
            f"{line['message']}{trace}"
        )
    return None


COMMANDS = (assets, lineage, show, query, runs, status, logs)
