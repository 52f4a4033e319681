"""Commands about a project and its connections."""

from __future__ import annotations

from pathlib import Path

import click
from click.core import ParameterSource

from puppi import PuppiError
from puppi_cli.engines import build_project, open_engine
from puppi_cli.options import Invocation, command
from puppi_cli.output import count, say, table, warn, write_json


@command("init")
@click.argument("folder", metavar="DIR")
@click.option(
    "--adapter", default="filesystem", show_default=True, metavar="TYPE", help="The connection type to start with."
)
@click.option("--from-dbt", metavar="PATH", help="A dbt project to run, in place of the example.")
def init(invocation: Invocation, folder: str, adapter: str, from_dbt: str | None) -> None:
    """Create a project that runs at once."""
    import shlex

    from puppi.discovery import Plugins
    from puppi_cli.scaffold import scaffold

    plugins, root = Plugins(), Path(invocation.directory or ".", folder)
    given = None
    if from_dbt is not None:
        is_chosen = click.get_current_context().get_parameter_source("adapter") is not ParameterSource.DEFAULT
        path = Path(invocation.directory or ".", Path(from_dbt).expanduser())
        given = plugins.scaffold("dbt", path, root, adapter if is_chosen else None)
    files, variables = scaffold(root, given.adapter if given else adapter, plugins, given)
    invocation.directory, notes = str(root), list(given.notes) if given else []
    for note in notes:
        warn(note)
    try:
        (built := build_project(invocation, plugins)).write()
    except PuppiError as error:
        raise PuppiError(f"{error}\nThe project is in {root}. Put that right, and run `puppi build` there.") from None
    if invocation.as_json:
        report = {"project": str(root.resolve()), "files": files, "variables": variables, "notes": notes}
        return write_json(invocation, report)
    say(f"Created {', '.join(files)} in {root}.")
    if variables:
        say(f"Its bindings read these variables: {', '.join(variables)}.")
    last = "show report/revenue" if "report/revenue" in built.manifest.by_key else "assets"
    return say(f"\nNext:\n  cd {shlex.quote(str(root))}\n  puppi run\n  puppi {last}")


@command("build")
def build(invocation: Invocation) -> None:
    """Check the project, and write its manifest, bundle and type stub."""
    import os

    from puppi.discovery import Plugins

    built = build_project(invocation, Plugins())
    files = [os.path.relpath(path, built.root) for path in built.write()]
    if invocation.as_json:
        return write_json(
            invocation, {"assets": list(built.manifest.by_key), "files": files, "warnings": built.warnings}
        )
    return say(f"Built {count(len(built.manifest.assets), 'asset')}: {', '.join(files)}.")


@command("doctor")
def doctor(invocation: Invocation) -> int:
    """Test each connection."""
    with open_engine(invocation, "current", report_build=True) as engine:
        reports = engine.doctor()
    if invocation.as_json:
        write_json(invocation, reports)
    else:
        table(
            ["connection", "type", "status", "detail"],
            [[r["connection"], r["type"], "ok" if r["ok"] else "failed", r["detail"]] for r in reports],
        )
    return int(not all(report["ok"] for report in reports))


COMMANDS = (init, build, doctor)
