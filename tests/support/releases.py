"""What a release stored, for all later ones to open. From `tests/`, `python -m support.releases` saves this one's.

An archive holds one project twice: in `local/` on files with a local state, and in `served.sql` on Postgres with a
server's state. `said.json` has what each command answered. Never save over the archive of a release that is out.
The assets under `x/`, and the preview, are in the archives from 0.2.0 on.
"""

import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from support import engines, servers
from support.projects import Pipeline

FOLDER = Path(__file__).parents[1] / "releases"
DAYS = ("--from", "2025-01-01", "--to", "2025-01-02")
DAILY = ("s/day", "m/day")
_PIPELINE = """
    import uuid

    def step(ctx):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]

    @source("s/types", schedule={"cron": "0 6 29 2 *"})
    def types(ctx):
        moment = dt.datetime(2026, 1, 2, 3, 4, 5, 6)
        return [{"n": step(ctx), "text": "größe", "x": 0.1, "ok": True, "doc": {"a": [None]}, "day": moment.date(),
                 "at": moment, "utc": moment.replace(tzinfo=dt.UTC), "sum": Decimal("1.50"), "raw": b"\\0", "no": None}]

    @source("s/paged")
    def paged(ctx):
        if ctx.checkpoint_state is None:
            ctx.emit({"page": 1})
            ctx.checkpoint(1)
            raise ValueError("Stopped after the first page.")
        ctx.emit({"page": 2})

    raw("s/log", mode="append", cursor="n", run=lambda ctx: [{"n": step(ctx)}])
    source("s/keyed", mode="append", cursor="n", primary_key="id",
           run=lambda ctx: [{"id": 0, "n": (n := step(ctx))}, {"id": n, "n": n}])
    source("s/checked", checks=[check("not_null", columns=["n"])],
           run=lambda ctx: [{"n": 1 if step(ctx) == 1 else None}])
    source("s/split", partitioning={"by": "key", "column": "k"},
           run=lambda ctx: [{"k": "same", "n": 0}, {"k": "moving", "n": step(ctx)}])
    source("s/day", partitioning={"by": "time", "grain": "day"}, run=lambda ctx: [{"day": ctx.partition.key}])
    model("m/day", partitioning={"by": "time", "grain": "day"}, sql='select day from {{ input("s/day") }}')
    model("m/table", sql='select n * 10 as n from {{ input("s/types") }}')
    model("m/view", mode="view", sql='select n + 1 as n from {{ input("m/table") }}')
    model("m/delta", mode="incremental", cursor="s/keyed", primary_key="id", sql='select * from {{ delta("s/keyed") }}')
    destination("bi/log", from_="s/log", connection="warehouse", write="append")
    destination("bi/keyed", from_="m/delta", connection="warehouse", write="merge")
    destination("bi/table", from_="m/table", connection="warehouse", write="replace")

    @source("x/live", mode="append", primary_key="id")
    def live(ctx):
        ctx.emit([{"id": 0, "n": (n := step(ctx))}, {"id": n, "n": n}])
        ctx.delete([{"id": n - 2}] if n > 2 else [])

    snapshot("x/past", from_="x/live")
    destination("x/out", from_="x/live", connection="warehouse", write="merge", delete_missing=True)
    source("x/native", types="native", run=lambda ctx: [
        {"n": step(ctx), "list": [1, None], "span": dt.timedelta(1, 2), "time": dt.time(3, 4), "id": uuid.UUID(int=5)}])
"""
# All but what is partitioned by time, whose work grows with the date.
TIMELESS = ("s/types+", "s/log+", "s/keyed+", "s/split", "s/checked", "s/paged")


def server_on(db, home):
    variables = {"PUPPI_API_TOKEN": engines.TOKEN, "PUPPI_SECRET_KEY": "the-key-of-the-saved-state"}
    found = Pipeline(home)
    found.variables = variables | {"PUPPI_STATE_URL": db.url, "XDG_STATE_HOME": str(home)}
    return contextlib.closing(engines.Server(found, "serve", "--no-schedules"))


def _fill(project):
    """Gives each reading command with its answer."""
    project.run(*DAILY, *DAYS)
    project.run(*TIMELESS, code=1)
    for _ in range(2):
        project.run(*TIMELESS[:-1], code=1)
    project.json("rollback", "s/types")
    for _ in range(3):
        project.run("x/*")
    project.json("preview", "fix", "--base", "dev", "x/native", "--exclude", "s/*")
    commands = [["show", "x/native", "--env", "fix"], ["history", "x/native", "--env", "fix"]]
    commands += [["assets"], ["runs"], ["logs", "2"]]
    for key, asset in project.assets().items():
        commands.append(["history", key])
        if asset["role"] != "destination":
            commands += [["show", key, "--at", version["id"]] for version in project.json("history", key)]
    return [(command, project.json(*command)) for command in commands]


def _save(folder, db):
    said = {}
    (local := Pipeline(folder / "local")).declare(_PIPELINE)
    said["local"] = _fill(local)
    (served := Pipeline(folder / "served")).declare(_PIPELINE)
    served.connect("warehouse", "postgres", db.config, db.secrets)
    with server_on(db, folder / "server") as server:
        server.host(served)
        said["token"] = served.json("token", "create", "reader", "--scope", "read")["token"]
        said["served"] = _fill(served)
        os.kill(server.command.pid, 15)
        server.command.wait()
    program = shutil.which("pg_dump") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_dump"))
    dump = subprocess.check_output([program, "--inserts", "--no-owner", db.url], text=True)
    file = FOLDER / f"{importlib.metadata.version('puppi')}.zip"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("said.json", json.dumps(said, indent=1))
        archive.writestr("served.sql", re.sub(r"(?m)^\\.*\n", "", dump))
        for path in sorted(local.root.rglob("*")):
            if path.is_file() and path.suffix != ".lock":
                if path.parent.name == ".marks":
                    # A mark names its state's file. With none there, the project counts as moved.
                    path.write_text(path.read_text().replace(str(folder), "/saved"))
                assert str(folder).encode() not in path.read_bytes(), path
                archive.write(path, path.relative_to(folder))
    assert str(folder) not in dump + json.dumps(said)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place, servers.postgres() as admin:
        _save(Path(place), admin.sibling())
