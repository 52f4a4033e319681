"""Deliveries to Delta Lake and Iceberg: `python benchmarks/lakes.py [speed] [memory]`, with both packages installed."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from run import MILLION, Bench, report, servers

ROWS = """
    @source("s/rows", primary_key="id")
    def rows(ctx):
        count, edit = span()
        return ctx.query(
            "select n as id, n % 9973 as account, 'name ' || n as name, 'user' || n || '@example.com' as email, "
            "['new', 'paid', 'sent', 'void'][n % 4 + 1] as status, n / 7 + (n % $2 = 0)::int as amount, "
            "date '2025-01-01' + (n % 365)::int as day, timestamptz '2026-01-01' + to_seconds(n) as created "
            "from range($1) r(n)", [count, edit])

    destination("d/replace", from_="s/rows", connection="lake", write="replace")
    destination("d/append", from_="s/rows", connection="lake", write="append")
    destination("d/merge", from_="s/rows", connection="lake", write="merge", delete_missing=True)
    destination("d/days", from_="s/rows", connection="lake", write="replace", options={"partition_by": ["day"]})
"""
# Each library's own write of the Parquet file that Puppi has stored. It prints the seconds from after its imports.
OWN = """
import sys, time
import pyarrow.parquet as pq
{imports}
began, rows, folder = time.perf_counter(), pq.ParquetFile(sys.argv[1]).read(), sys.argv[2]
{write}
print(time.perf_counter() - began)
"""
LIBRARIES = {
    "deltalake": OWN.format(imports="from deltalake import write_deltalake", write="write_deltalake(folder, rows)"),
    "iceberg": OWN.format(
        imports="import pyiceberg.io.pyarrow\nfrom pyiceberg.catalog.sql import SqlCatalog",
        write="catalog = SqlCatalog('own', uri=f'sqlite:///{folder}/catalog.db', warehouse=f'file://{folder}')\n"
        "catalog.create_namespace('d')\ncatalog.create_table('d.t', rows.schema).append(rows)",
    ),
}
# Times the target's `deliver` in the worker, from after the same imports.
TIMER = """
    import time, pyarrow.parquet, puppi_adapter_{kind}.commits, puppi_adapter_filesystem.lake.change{more}
    from puppi_adapter_filesystem import LakeTarget

    def timed(*arguments, deliver=LakeTarget.deliver):
        began = time.perf_counter()
        deliver(*arguments)
        Path("seconds").write_text(str(time.perf_counter() - began))

    LakeTarget.deliver = timed
"""


def lake(new, kind, pipeline=ROWS):
    project = new("files", pipeline)
    project.connect("lake", kind, {"root" if kind == "deltalake" else "folder": "lake"})
    return project


def speed(new):
    for kind, script in LIBRARIES.items():
        more = ", pyiceberg.catalog.sql" * (kind == "iceberg")
        plain, timed = lake(new, kind), lake(new, kind, ROWS + TIMER.format(kind=kind, more=more))
        for project in (plain, timed):
            project.load(MILLION, MILLION, "s/rows")
        (file,) = plain.root.glob("warehouse/**/*.parquet")
        times = []
        for _ in range(7):
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                own = subprocess.run([sys.executable, "-c", script, file, folder], capture_output=True, check=True)
                whole = time.perf_counter() - began
            for project in (plain, timed):
                shutil.rmtree(project.root / "lake", ignore_errors=True)
            timed.measure("run", "d/replace")
            write = float((timed.root / "seconds").read_text())
            times.append((float(own.stdout), write, whole, plain.measure("run", "d/replace")[0]))
        own, write, script_alone, command = map(statistics.median, zip(*times, strict=True))
        report(f"{kind}, the write of 1M rows, seconds", library=own, puppi=write)
        report(f"{kind}, the whole command, seconds", script=script_alone, puppi=command)


def memory(new):
    for kind in LIBRARIES:
        found = {}
        for label, count in (("1M", MILLION), ("10M", 10 * MILLION)):
            project = lake(new, kind)
            project.load(count, count, "s/rows")
            found[label] = {
                name: project.measure("run", f"d/{name}") for name in ("replace", "append", "merge", "days")
            }
            for name, every in (("merge, one row changed", 2 * count // 3), ("merge, every row changed", 1)):
                project.load(count, every, "s/rows")
                found[label][name] = project.measure("run", "d/merge")
            shutil.rmtree(project.root)
        for name in found["1M"]:
            for index, unit in enumerate(("seconds", "peak MB")):
                report(f"{kind}, {name}, {unit}", **{label: each[name][index] for label, each in found.items()})


def main(names):
    with tempfile.TemporaryDirectory() as folder, servers.postgres() as admin:
        for benchmark in (speed, memory):
            if benchmark.__name__ in names or not names:
                benchmark(lambda *project: Bench(Path(tempfile.mkdtemp(dir=folder)), admin, *project))


if __name__ == "__main__":
    main(sys.argv[1:])
