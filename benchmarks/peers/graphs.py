"""Building a graph of SQL models on DuckDB: first, then with nothing changed, then with one leaf edited."""

import json
import shutil

from tools import SCRIPTS, SUMMARY, summary

from puppi.testing import Project

_LAYERS = 10
_FIRST = """select n as id, n % 97 as account, 'name ' || n as name, 'user' || n || '@example.com' as email,
    'layer 0' as status, cast(n + {index} as double) / 7 as amount, n % 3 = 0 as active,
    cast('2026-01-01 00:00:00+00' as timestamptz) + n * interval '1 second' as created
from range(1000) as t(n)"""
_LATER = """select a.id, a.account, a.name, a.email, 'layer {layer}' as status, {amount} + {edit} as amount,
    a.active, a.created
from {inputs}"""
_PIPELINE = """
    from pathlib import Path
    from puppi import model

    for file in sorted(Path("sql").glob("*.sql")):
        model(f"shop/{file.stem}", sql=file)
"""


def _write(folder, width, reference, *, edited=False, header=""):
    """Each model reads one or two of the layer before. `reference` spells such a read for the tool."""
    folder.mkdir(exist_ok=True)
    for layer, index in [(_LAYERS - 1, 0)] if edited else [(a, b) for a in range(_LAYERS) for b in range(width)]:
        a, b = (reference.replace("NAME", f"m{layer - 1}_{n % width}") for n in (index, index + 7))
        inputs, amount = (
            (f"{a} as a", "a.amount")
            if index % 2
            else (f"{a} as a join {b} as b on a.id = b.id", "a.amount + b.amount")
        )
        sql = (_LATER if layer else _FIRST).format(
            index=index, layer=layer, amount=amount, edit=1 + edited, inputs=inputs
        )
        (folder / f"m{layer}_{index}.sql").write_text(header.replace("NAME", f"m{layer}_{index}") + sql + "\n")


def _steps(width, write, build, sum_up):
    # Every model feeds the last layer.
    leaves = "(" + " union all ".join(f"select * from shop.m{_LAYERS - 1}_{n}" for n in range(width)) + ")"
    for step in ("first build", "nothing changed", "one leaf edited"):
        if step != "nothing changed":
            write(edited=step != "first build")
        yield f"{_LAYERS * width:,} models, {step}", build(step), sum_up(leaves)


def models(tools, admin, width=20):
    def puppi(place):
        Project(place).write("src/pipeline.py", _PIPELINE)

        def sum_up(leaves):
            said = tools.run("puppi", "puppi", "query", "--json", SUMMARY.format(leaves), cwd=place)[1]
            return tuple(json.loads(said)[0].values())

        return _steps(
            width,
            lambda edited: _write(place / "sql", width, '{{ input("shop/NAME") }}', edited=edited),
            lambda step: tools.run("puppi", "puppi", "run", cwd=place)[0],
            sum_up,
        )

    def dbt(place, tuned=True):
        output = {"type": "duckdb", "path": "bench.duckdb", "schema": "shop", "threads": 2 if tuned else 1}
        project = {"name": "shop", "profile": "shop", "models": {"+materialized": "table"}}
        (place / "dbt_project.yml").write_text(json.dumps(project))
        (place / "profiles.yml").write_text(json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}}))

        def build(step):
            options = ["--quiet", "--log-level-file", "none", "--no-version-check"] * tuned
            if tuned and step != "first build":
                shutil.copytree(place / "target", place / "state", dirs_exist_ok=True)
                options += ["--select", "state:modified+", "--state", "state"]
            return tools.run("dbt", "dbt", "run", *options, cwd=place)[0]

        return _steps(
            width,
            lambda edited: _write(place / "models", width, "{{ ref('NAME') }}", edited=edited),
            build,
            lambda leaves: summary(leaves, place / "bench.duckdb"),
        )

    def sqlmesh(place):
        config = {"gateways": {"local": {"connection": {"type": "duckdb", "database": "bench.duckdb"}}}}
        (place / "config.yaml").write_text(json.dumps(config | {"model_defaults": {"dialect": "duckdb"}}))
        options = ["--auto-apply", "--no-prompts", "--skip-tests", "--skip-linter", "--no-diff"]
        header = "MODEL (name shop.NAME, kind FULL);\n"
        return _steps(
            width,
            lambda edited: _write(place / "models", width, "shop.NAME", edited=edited, header=header),
            lambda step: tools.run("sqlmesh", "sqlmesh", "plan", *options, cwd=place)[0],
            lambda leaves: summary(leaves, place / "bench.duckdb"),
        )

    def floor(place):
        return _steps(
            width,
            lambda edited: _write(place / "sql", width, "shop.NAME", edited=edited),
            lambda step: tools.run("floor", "python", SCRIPTS / "with_floor.py", "build", cwd=place)[0],
            lambda leaves: summary(leaves, place / "bench.duckdb"),
        )

    return {
        "dbt default": lambda place: dbt(place, False),
        "dbt tuned": dbt,
        "SQLMesh": sqlmesh,
        "Puppi": puppi,
        "floor": floor,
    }


def more_models(tools, admin):
    def puppi(place):
        for width in (20, 200):
            (place / str(width)).mkdir()
            yield from models(tools, admin, width)["Puppi"](place / str(width))

    return {"Puppi": puppi}
