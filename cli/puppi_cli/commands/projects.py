"""Commands about a project and its connections."""

from __future__ import annotations

from pathlib import Path

import click

from puppi_cli.engines import build_project, open_engine
from puppi_cli.options import Invocation, command
from puppi_cli.output import count, say, table, write_json


@command("init")
@click.argument("folder", metavar="DIR")
@click.option(
    "--adapter", default="filesystem", show_default=True, metavar="TYPE", help="The connection type to start with."
)
def init(invocation: Invocation, folder: str, adapter: str) -> None:
    """Create a project that runs at once."""
    import shlex

    from puppi.discovery import Plugins
    from puppi_cli.scaffold import scaffold

    plugins, root = Plugins(), Path(invocation.directory or ".", folder)
    files, variables = scaffold(root, adapter, plugins)
    invocation.directory = str(root)
    build_project(invocation, plugins).write()
    if invocation.as_json:
        return write_json(invocation, {"project": str(root.resolve()), "files": files, "variables": variables})
    say(f"Created {', '.join(files)} in {root}.")
    if variables:
        say(f"Its bindings read these variables: {', '.join(variables)}.")
    return say(f"\nNext:\n  cd {shlex.quote(str(root))}\n  puppi run\n  puppi show report/revenue")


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
