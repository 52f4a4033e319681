"""Builds one dbt project with Puppi and with `dbt build`, for docs/performance.md. See `--help`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from run import KINDS, Bench, report

from support import servers

LAYERS, WIDTH = 10, 20
STEPS = ("first build", "nothing changed", "one leaf edited")
CASES = {
    "plain": "200 tables",
    "tested": "the same, with a seed under them and two tests on each",
    "introspective": "each model asks the warehouse for its input's columns",
}
FIRST = """select n as id, n % 97 as account, 'name ' || n as name, cast(n + {index} as double precision) / 7 as amount
from {rows}"""
LATER = "select {columns}, {amount} + {edit} as amount from {inputs}"
LISTED = """{{% for column in adapter.get_columns_in_relation(ref('{name}')) if column.name != 'amount' %}}
    a.{{{{ column.name }}}}{{{{ ',' if not loop.last }}}}
{{% endfor %}}"""
TOTAL = "select count(*) as n, round(sum(amount)) as amount from dbt.m9_0"


def write_model(folder, case, layer, index, edit=1):
    """Each model reads one or two of the layer before."""
    a, b = (f"m{layer - 1}_{n % WIDTH}" for n in (index, index + 7))
    inputs, amount = f"{{{{ ref('{a}') }}}} a", "a.amount"
    if index % 2 == 0:
        inputs, amount = f"{inputs} join {{{{ ref('{b}') }}}} b on a.id = b.id", "a.amount + b.amount"
    columns = LISTED.format(name=a) if case == "introspective" else "a.id, a.account, a.name"
    rows = "{{ ref('numbers') }}" if case == "tested" else "generate_series(1, 1000) t(n)"
    sql = (LATER if layer else FIRST).format(
        index=index, rows=rows, columns=columns, amount=amount, edit=edit, inputs=inputs
    )
    (folder / f"models/m{layer}_{index}.sql").write_text(sql)


def write_project(folder, case, output):
    names = [(layer, index) for layer in range(LAYERS) for index in range(WIDTH)]
    for part in ("models", "seeds"):
        (folder / part).mkdir(parents=True)
    for layer, index in names:
        write_model(folder, case, layer, index)
    files = {
        "dbt_project.yml": {"name": "shop", "profile": "shop", "models": {"+materialized": "table"}},
        "profiles.yml": {"shop": {"target": "dev", "outputs": {"dev": output | {"schema": "dbt", "threads": 2}}}},
    }
    if case == "tested":
        columns = [{"name": "id", "data_tests": ["unique", "not_null"]}]
        files["models/tests.yml"] = {"models": [{"name": f"m{a}_{b}", "columns": columns} for a, b in names]}
        (folder / "seeds/numbers.csv").write_text("\n".join(["n", *map(str, range(1, 1001))]))
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def dbt(folder, *arguments):
    """Run a command of dbt's, and return its seconds and its output."""
    quiet = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_PROFILES_DIR": str(folder)}
    command = [str(Path(sys.executable).with_name("dbt")), *arguments, "--quiet", "--log-level-file", "none"]
    began = time.perf_counter()
    said = subprocess.run(command, cwd=folder, env=os.environ | quiet, check=True, capture_output=True).stdout
    return time.perf_counter() - began, said


def one_round(root, admin, kind, case):
    """Yield the seconds of Puppi and of dbt for each step."""
    project = Bench(root, admin, kind, 'import puppi_adapter_dbt as dbt\ndbt.project("shop")')
    db, folder = admin.sibling(), root / "shop"
    own = {"type": "duckdb", "path": "bench.duckdb"}
    write_project(folder, case, own if kind == "files" else {"type": "postgres", **db.config, **db.secrets})
    for step in STEPS:
        if step == "one leaf edited":
            write_model(folder, case, LAYERS - 1, 0, edit=2)
        yield project.measure("run")[0], dbt(folder, "build")[0]
    theirs = json.loads(dbt(folder, "show", "--inline", TOTAL, "--output", "json")[1])["show"]
    assert project.json("query", TOTAL) == theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="; ".join(f"{k}: {v}" for k, v in CASES.items()))
    parser.add_argument("cases", nargs="*", help="by default all")
    parser.add_argument("--storages", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rounds", type=int, default=3, help="the rounds of which it takes the median")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, servers.postgres() as admin:
        for case in options.cases or CASES:
            for kind in options.storages:
                roots = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(options.rounds))
                rounds = [list(one_round(root, admin, kind, case)) for root in roots]
                for step, times in zip(STEPS, zip(*rounds, strict=True), strict=True):
                    ours, theirs = map(statistics.median, zip(*times, strict=True))
                    report(f"{case} on {kind}, {step}, seconds", Puppi=ours, dbt=theirs)


if __name__ == "__main__":
    main()
