"""Puppi against dlt, apitap, dbt and SQLMesh: `python benchmarks/peers [WORK...]`, with the `dev` extra installed."""

import argparse
import functools
import statistics
import sys
import tempfile
from pathlib import Path

sys.path += [str(Path(__file__).parents[2] / "tests")]

import graphs
import loads
import repeats
import tpch
from tools import Tools

from support import servers

WORKS = {
    "embedded": loads.to_embedded,
    "postgres": loads.to_postgres,
    "parquet": loads.to_parquet,
    "models": graphs.models,
    "help": loads.helping,
    "dicts-again-files": functools.partial(repeats.dicts_again, "files"),
    "dicts-again-postgres": functools.partial(repeats.dicts_again, "Postgres"),
    "table-again-files": functools.partial(repeats.table_again, "files"),
    "table-again-postgres": functools.partial(repeats.table_again, "Postgres"),
    "keyed-files": functools.partial(repeats.keyed, "files"),
    "keyed-postgres": functools.partial(repeats.keyed, "Postgres"),
    "between-postgres": repeats.between_postgres,
    "onward": repeats.onward,
    "tpch": tpch.models,
    "more-rows": loads.more_rows,
    "more-models": graphs.more_models,
}


def compare(contenders, rounds, folder):
    """Each takes a turn in every round, so that a slow spell of the machine falls on all alike."""
    measures, rows = {}, {}
    for round_number in range(rounds):
        for name, contender in contenders.items():
            if round_number and name.endswith("default"):
                continue
            with tempfile.TemporaryDirectory(dir=folder) as place:
                for step, measure, found in contender(Path(place)):
                    measures.setdefault(step, {}).setdefault(name, []).append(measure)
                    assert rows.setdefault(step, found) == found, f"{name} made other rows in {step}: {found}, {rows}"
    for step, by_name in measures.items():
        medians = {
            name: [statistics.median(each) for each in zip(*found, strict=True)] for name, found in by_name.items()
        }
        print(f"\n{step}, with the same rows from all: {rows[step]}")
        for name, (seconds, tree, largest) in medians.items():
            ratio = f"{seconds / medians['Puppi'][0]:6.2f}x Puppi's time" if "Puppi" in medians else ""
            print(f"  {name:24}{seconds:7.2f} s {tree:6.0f} MB in all {largest:6.0f} MB in one {ratio}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"Any of {', '.join(WORKS)}. Default: all.")
    parser.add_argument("--repeats", type=int, default=3, help="A peer at its defaults runs only once.")
    parser.add_argument("--scale", type=int, default=1, help="Multiplies the rows of the works after `help`.")
    parser.add_argument("--only", nargs="*", help="The contenders whose names start so.")
    parser.add_argument("--venvs", type=Path, default=Path(__file__).parent / ".venvs")
    options = parser.parse_args()
    tools = Tools(options.venvs.resolve(), options.scale)
    with tempfile.TemporaryDirectory() as folder, servers.postgres("ssl=off", "timezone=UTC", "datestyle=ISO") as admin:
        for work in options.works or WORKS:
            contenders = WORKS[work](tools, admin)
            chosen = {name: each for name, each in contenders.items() if name.startswith(tuple(options.only or [""]))}
            compare(chosen, options.repeats, folder)
    print("\n" + ", ".join(tools.versions()))


main()
