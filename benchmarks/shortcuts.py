"""Times each low-level speed trick on and off, in pairs: `python benchmarks/shortcuts.py`."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from puppi.testing import Project

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import servers

COMMAND = """
from puppi.engine.hosting import locks
from puppi_cli.main import main

locks.USE_FLOCK = {use_flock}
main()
"""
MODELS = """
    from puppi import model

    for n in range(200):
        model(f"m/n{n}", sql='select * from {{ input("m/n%d") }}' % (n - 20) if n >= 20 else "select 1 as n")
"""
DICTS = """
    import sys
    from puppi import source

    @source("s/dicts")
    def dicts(ctx):
        if not {short_interval}:
            sys.setswitchinterval = lambda seconds: None
        for page in range(100):
            ctx.emit([{{"id": n, "name": f"name {{n}}", "x": n / 7, "ok": n % 2 == 0}}
                      for n in range(page * 10_000, (page + 1) * 10_000)])
"""


def run(project, use_flock=True):
    began = time.perf_counter()
    command = [sys.executable, "-c", COMMAND.format(use_flock=use_flock), "-C", project.root, "run"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def compare(title, rounds, measure):
    """The machine's speed drifts more than these tricks gain, so the figure is the median of each pair's ratio."""
    chance = random.Random(1)
    pairs = [{on: measure(on) for on in chance.sample([True, False], 2)} for _ in range(rounds)]
    ratios, seconds = [pair[False] / pair[True] for pair in pairs], statistics.median(pair[True] for pair in pairs)
    wins = sum(ratio > 1 for ratio in ratios)
    print(
        f"{title}: {seconds:.2f} s, {statistics.median(ratios):.2f}x without, faster in {wins} of {rounds}", flush=True
    )


def main():
    with tempfile.TemporaryDirectory() as folder, servers.postgres("ssl=off") as admin:
        graph = Project(Path(folder, "graph"))
        graph.write("src/pipeline.py", MODELS)
        run(graph)
        compare("flock, 200 models with nothing changed", 60, lambda on: run(graph, on))

        for kind in ("files", "postgres"):

            def load(on, kind=kind):
                project = Project(Path(tempfile.mkdtemp(dir=folder)))
                if kind == "postgres":
                    db = admin.sibling()
                    project.connect("warehouse", "postgres", db.config, db.secrets)
                project.write("src/pipeline.py", DICTS.format(short_interval=on))
                return run(project)

            compare(f"switch interval, 1M dicts to {kind}", 9, load)


if __name__ == "__main__":
    main()
