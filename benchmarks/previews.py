"""Measures a preview of one edited leaf, and its promotion, against a plain run: `python benchmarks/previews.py`."""

import statistics
import tempfile
from pathlib import Path

from run import KINDS, MILLION, Bench, report, servers

MODELS, ROUNDS = 200, 9
# One model in fifty keeps all the rows, and the others sum them up. The leaf reads a small table.
GRAPH = """
    source("s/big", run=generated)
    model("m/0", sql='select amount, count(*) as n from {{ input("s/big") }} group by amount')
    for n in range(1, %(models)d - 1):
        upstream = "s/big" if n %% 50 == 0 else f"m/{(n - 1) // 2 if (n - 1) // 2 %% 50 else 0}"
        model(f"m/{n}", sql=f'select *, {n} as m{n} from {{{{ input("{upstream}") }}}}')
    model("m/leaf", sql='select amount, n + %(edit)d as n from {{ input("m/0") }}', primary_key="amount")
"""


def one_round(project, edit):
    file, times = project.root / "src/pipeline.py", {}
    file.write_text(file.read_text().replace(f"n + {edit} as", f"n + {edit + 1} as"))
    times["run"] = project.measure("run", "m/leaf")[0]
    file.write_text(file.read_text().replace(f"n + {edit + 1} as", f"n + {edit + 2} as"))
    times["preview"] = project.measure("preview", "fix", "--base", "dev")[0]
    times["promote"] = project.measure("env", "promote", "fix")[0]
    assert [each["asset"] for each in project.json("status")["attempts"]] == ["m/leaf"]
    project.measure("env", "drop", "fix", "--yes")
    return times


def measure(folder, admin, kind):
    """Give the median times at each size. The sizes take turns, so that a drift in the machine's speed meets both."""
    projects = []
    for rows in (1000, 10 * MILLION):
        projects.append(Bench(Path(tempfile.mkdtemp(dir=folder)), admin, kind, GRAPH % {"models": MODELS, "edit": 0}))
        projects[-1].load(1, rows)
    rounds = [[one_round(project, edit) for project in projects] for edit in range(0, 2 * ROUNDS, 2)]
    sizes = zip(*rounds, strict=True)
    return [{name: statistics.median(each[name] for each in size) for name in size[0]} for size in sizes]


def main():
    with tempfile.TemporaryDirectory() as folder, servers.postgres() as admin:
        for kind in KINDS:
            small, large = measure(folder, admin, kind)
            for name in ("preview", "promote"):
                report(f"{kind}, 1K rows, seconds", run=small["run"], **{name: small[name]})
                report(f"{kind}, 10M rows, seconds", run=large["run"], **{name: large[name]})
                report(f"{name} on {kind}, seconds", **{"1K": small[name], "10M": large[name]})


if __name__ == "__main__":
    main()
