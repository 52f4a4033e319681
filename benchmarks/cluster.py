"""Measures attempts on Dask against local ones: `python benchmarks/cluster.py`, with the `dev` extra installed."""

import datetime as dt
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from puppi.testing import Project

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import servers

FEW, MANY = 20, 320
PIPELINE = """
    from puppi import source

    source("s/day", partitioning={"by": "time", "grain": "day"}, run=lambda ctx: [{"day": ctx.partition.key}])
"""


def used(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def backfill(folder, days, flags, scheduler):
    """Seconds: in all, of the command's CPU, and of the scheduler's."""

    def now():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime, used(scheduler)

    project = Project(Path(tempfile.mkdtemp(dir=folder)))
    project.write("src/pipeline.py", PIPELINE)
    binding = {"config": {"root": "warehouse"}, "shared": True}
    project.write("bindings.local.json", json.dumps({"bindings": {"warehouse": binding}}))
    last, before = dt.date(2020, 1, 1) + dt.timedelta(days - 1), now()
    project.json("run", "--from", "2020-01-01", "--to", str(last), "--jobs", "1", *flags)
    return [end - start for end, start in zip(now(), before, strict=True)]


def main():
    """One at a time, and as the difference between a long backfill and a short one, which leaves out starting up."""
    with tempfile.TemporaryDirectory() as folder, servers.Cluster(1) as cluster:
        each = {}
        for name, flags in (("local", []), ("dask", cluster.wait().flags)):
            few, many = (backfill(folder, days, flags, cluster.scheduler) for days in (FEW, MANY))
            each[name] = [(b - a) / (MANY - FEW) * 1000 for a, b in zip(few, many, strict=True)]
    (local, *_), (dask, engine, scheduler) = each.values()
    print(f"An attempt, ms: local {local:.0f}, Dask {dask:.0f}, overhead {dask - local:.0f}, ratio {dask / local:.2f}")
    print(f"CPU for each on Dask, ms: the engine {engine:.0f}, the scheduler {scheduler:.0f}")


main()
