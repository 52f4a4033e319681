"""How many attempts one engine can record: `python benchmarks/attempts.py [COUNT]`, with the `dev` extra installed.

Its executor answers at once, as if it had workers without number, so all that is timed is the engine's own work.
"""

import contextlib
import datetime as dt
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from puppi.build.builder import build
from puppi.data.records import dump
from puppi.data.versions import Version
from puppi.discovery import Plugins
from puppi.engine.api.local import LocalEngine
from puppi.engine.hosting.host import Host
from puppi.engine.planning.requests import Request
from puppi.plugin import COMMIT, Column, Executor, Part, Table
from puppi.project.deployment import Deployment
from puppi.protocol.results import Outcome, Output
from puppi.sdk.bindings import BINDINGS_FILE, Bindings
from puppi.testing import Project

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import servers

JOBS = 32
COLUMNS = (Column("n", "integer"),)
PIPELINES = {
    "partitions": 'source("s/day", partitioning={{"by": "time", "grain": "day"}}, run=lambda ctx: [])',
    "assets": 'for n in range({count}): source(f"s/a{{n}}", run=lambda ctx: [])',
}


class Instant(Executor):
    def slots(self):
        return JOBS

    def run(self, job, receive, cancel):
        allocation, label = job.payload["task"]["allocation"], job.payload["task"]["partition"]
        if label:
            part = Part(f"{allocation['data_prefix']}p", (*COLUMNS, COMMIT), ((allocation["commit"],) * 2,))
        else:
            part = Part(f"{allocation['data_name']}_1", COLUMNS)
        version = Version(table=Table(COLUMNS, (part,)), storage="warehouse", row_count=1)
        return dump(Outcome(outputs=(Output(version=version, partition=label, written=1),), commits=int(bool(label))))


def measure(root, kind, count, state):
    Project(root).write("src/pipeline.py", "from puppi import source\n" + PIPELINES[kind].format(count=count))
    plugins, first = Plugins(), dt.date(1990, 1, 1)
    plugins.executor, built = lambda *_: Instant(), build(root, plugins)
    local = "dev", Bindings.read(root / BINDINGS_FILE, root, {})
    span = (str(first), str(first + dt.timedelta(count - 1))) if kind == "partitions" else None
    with contextlib.closing(Host(home=root / ".puppi", folder=root, plugins=plugins, local=local, state=state)) as host:
        engine = LocalEngine(host, host.workspace("dev"), Deployment(built.manifest, built.bundle))
        began, used = time.perf_counter(), time.process_time()
        report = engine.run(Request(span=span))
        seconds, cpu = time.perf_counter() - began, time.process_time() - used
    assert Counter(attempt["status"] for attempt in report["attempts"]) == {"materialized": count}
    where = "Postgres" if state else "SQLite"
    print(
        f"{count:,} {kind}, state in {where}: {count / seconds:.0f} a second, {cpu / count * 1000:.1f} ms of CPU each"
    )


def main(count=1000):
    with tempfile.TemporaryDirectory() as folder, servers.postgres("ssl=off") as admin:
        for kind in PIPELINES:
            for state in (None, admin.sibling().url):
                measure(Path(tempfile.mkdtemp(dir=folder)), kind, int(count), state)


if __name__ == "__main__":
    main(*sys.argv[1:])
