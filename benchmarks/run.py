"""Measures what docs/performance.md reports: `python benchmarks/run.py [NAME...]`, with the `dev` extra installed."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from puppi.testing import Project

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import servers

MILLION = 1_000_000
KINDS = ("files", "postgres")
PRELUDE = """
import datetime as dt
from pathlib import Path
from puppi import check, destination, model, source

def span():
    return map(int, Path("span").read_text().split())

def generated(ctx):
    return ctx.query("select n as id, n as t, md5(cast(n as text)) as name, n % 97 as amount "
                     "from generate_series(cast($1 as bigint), $2) s(n)", list(span()))
"""


class Bench(Project):
    def __init__(self, root, admin, kind, pipeline):
        super().__init__(root)
        db = admin.sibling()
        self.connect("db", "postgres", db.config, db.secrets)
        if kind == "postgres":
            self.connect("warehouse", "postgres", db.config, db.secrets)
        self.write("src/pipeline.py", PRELUDE + self.write("src/pipeline.py", pipeline).read_text())

    def load(self, first, last, *arguments):
        self.write("span", f"{first} {last}")
        return self.measure("run", *arguments)

    def measure(self, *arguments):
        """Seconds for the whole command, and the peak MB of its largest process."""
        began = time.perf_counter()
        with tempfile.TemporaryFile() as output:
            command = [sys.executable, "-m", "puppi_cli", "-C", self.root, *arguments]
            process = subprocess.Popen(command, stdout=output, stderr=output)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            output.seek(0)
            assert process.returncode == 0, output.read().decode()[-3000:]
        return time.perf_counter() - began, usage.ru_maxrss / 1024


def report(title, **sides):
    (a, low), (b, high) = sides.items()
    print(f"{title}: {a} {low:.2f}, {b} {high:.2f}, ratio {high / low:.2f}", flush=True)


def memory(new):
    emitting = """
        @source("s/dicts")
        def dicts(ctx):
            first, last = span()
            day = dt.date(2026, 1, 1)
            ids = range(first, last + 1)
            ctx.emit({"id": n, "name": f"name {n}", "x": n / 7, "day": day, "ok": n % 2 == 0} for n in ids)

        model("m/there", storage="db", sql='select * from {{ input("s/dicts") }}')
        model("m/back", sql='select * from {{ input("m/there") }}')
    """
    projects = {rows: new("files", emitting) for rows in (MILLION, 10 * MILLION)}
    for key, title in (("s/dicts", "emit dicts"), ("m/there", "files to Postgres"), ("m/back", "Postgres to files")):
        small, large = (project.load(1, rows, key) for rows, project in projects.items())
        report(f"{title}, peak MB", **{"1M": small[1], "10M": large[1]})
        report(f"{title}, seconds", **{"1M": small[0], "10M": large[0]})


def delta(new):
    chain = """
        source("s/e", mode="append", cursor="t", primary_key="id", run=generated,
               checks=[check("not_null", columns=["name"])])
        model("m/i", mode="incremental", cursor="s/e", primary_key="id",
              sql='select id, name, amount * 2 as amount from {{ delta("s/e") }}')
        destination("bi/out", from_="m/i", connection="db", write="merge")
    """
    for kind in KINDS:
        times = {}
        for label, rows in (("100K", 100_000), ("10M", 10 * MILLION)):
            project = new(kind, chain)
            print(f"  first load of {label} on {kind}: %.1f s, %.0f MB" % project.load(1, rows), flush=True)
            times[label] = statistics.median(project.load(rows + n * 1000, rows + n * 1000 + 1000)[0] for n in range(5))
        report(f"1,000 more rows on {kind}, seconds", **times)


def rollback(new):
    chain = """
        source("s/a", run=generated)
        model("m/b", sql='select * from {{ input("s/a") }}')
    """
    for kind in KINDS:
        times = {}
        for label, rows in (("1K", 1000), ("3M", 3 * MILLION)):
            project = new(kind, chain)
            for extra in range(4):
                project.load(1, rows + extra)
            times[label] = statistics.median(project.measure("rollback", "s/a")[0] for _ in range(3))
        report(f"rollback on {kind}, seconds", **times)


def many_deltas(new, count=5000, each=200):
    from puppi.build.builder import build
    from puppi.discovery import Plugins
    from puppi.engine.api.local import LocalEngine
    from puppi.engine.hosting.host import Host
    from puppi.engine.planning.requests import Request
    from puppi.project.deployment import Deployment
    from puppi.sdk.bindings import BINDINGS_FILE, Bindings

    for kind in KINDS:
        project = new(kind, 'for key in ("s/many", "s/once"): source(key, mode="append", cursor="t", run=generated)')
        project.load(1, count * each, "s/once")
        # One engine and one worker make all the runs, since starting them 5,000 times would take hours.
        plugins, root = Plugins(), project.root
        pool, built = plugins.executor("local", str(root), {}), build(root, plugins)
        stop, pool.close, plugins.executor = pool.close, lambda: None, lambda *_, pool=pool: pool
        local = "dev", Bindings.read(root / BINDINGS_FILE, root, {})
        with contextlib.closing(Host(home=root / ".puppi", folder=root, plugins=plugins, local=local)) as host:
            engine = LocalEngine(host, host.workspace("dev"), Deployment(built.manifest, built.bundle))
            for n in range(count):
                project.write("span", f"{n * each + 1} {(n + 1) * each}")
                assert engine.run(Request(select=("s/many",)))["status"] == "succeeded"

            def read(name, engine=engine):
                began = time.perf_counter()
                with engine.query(f"select count(*) as n, sum(amount), max(name) from s.{name}") as found:
                    assert next(found.rows)["n"] == count * each
                return time.perf_counter() - began

            report(
                f"{count:,} deltas on {kind}, seconds to read",
                **{name: statistics.median(read(name) for _ in range(9)) for name in ("once", "many")},
            )
        stop()


def backfill(new):
    daily = """
        DAY = {"by": "time", "grain": "day"}
        source("s/day", partitioning=DAY, run=lambda ctx: [{"at": ctx.partition.start, "n": n} for n in range(100)])
        model("m/day", partitioning=DAY, sql='select sum(n) as n from {{ input("s/day") }}')
    """
    for kind in KINDS:
        project = new(kind, daily)
        first, again = (project.measure("run", "--from", "2025-01-01", "--to", "2025-12-31")[0] for _ in range(2))
        report(f"365-day backfill on {kind}, seconds", first=first, again=again)
        print("  again:", dict(Counter(attempt["status"] for attempt in project.json("status")["attempts"])))


def main(names):
    for benchmark in (memory, delta, rollback, many_deltas, backfill):
        if benchmark.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as folder, servers.postgres() as admin:
                benchmark(lambda *project: Bench(Path(tempfile.mkdtemp(dir=folder)), admin, *project))


if __name__ == "__main__":
    main(sys.argv[1:])
