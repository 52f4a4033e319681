"""Four SQL models that each pass on TPC-H's line items, against DuckDB writing the same Parquet files."""

import json
import tempfile
from pathlib import Path

import duckdb
from tools import SCRIPTS

from puppi.testing import Project

_TABLES = ("lineitem", "orders", "customer")
_MODELS = {
    "items": """select l_orderkey, l_linenumber, l_partkey, l_suppkey, l_quantity, l_returnflag, l_shipdate, l_shipmode,
        l_extendedprice * (1 - l_discount) + EDIT as revenue from <lineitem>""",
    "joined": """select i.*, o_orderdate, o_orderpriority, c_custkey, c_nationkey, c_mktsegment
        from <items> i join <orders> on o_orderkey = l_orderkey join <customer> on c_custkey = o_custkey""",
    "ranked": """select *, sum(revenue) over (partition by c_custkey order by o_orderdate, l_orderkey, l_linenumber)
        as running from <joined>""",
    "totals": """select c_custkey, c_mktsegment, count(*) as n, sum(revenue) as revenue, max(running) as running
        from <ranked> group by all""",
}
_PIPELINE = """
    import os
    from pathlib import Path
    import pyarrow.parquet as pq
    from puppi import model, source

    def load(name):
        return lambda ctx: pq.ParquetFile(f"{os.environ['TPCH']}/{name}.parquet").iter_batches()

    for name in ("lineitem", "orders", "customer"):
        source(f"raw/{name}", run=load(name))
    for file in sorted(Path("sql").glob("*.sql")):
        model(f"shop/{file.stem}", sql=file)
"""
_SUMMARY = "select count(*) as n, cast(sum(revenue) as text) as a, cast(sum(running) as text) as b from {}"


def _steps(scale, reference, build, sum_up):
    for edit, step in enumerate(("first build", "the first model edited")):
        texts = {name: sql.replace("EDIT", str(edit)) for name, sql in _MODELS.items()}
        for name in (*_TABLES, *_MODELS):
            texts = {model: sql.replace(f"<{name}>", reference(name)) for model, sql in texts.items()}
        yield f"TPC-H at scale {scale}, {step}", build(texts), sum_up()


def models(tools, admin):
    made = tempfile.TemporaryDirectory()
    options = ["-s", tools.scale, "--tables", ",".join(_TABLES), "--output-dir", made.name]
    tools.run("tpch", "tpchgen-cli", "parquet", *options, cwd=Path(made.name))

    def puppi(place):
        project = Project(place)
        project.write("src/pipeline.py", _PIPELINE)
        tools.run("puppi", "puppi", "run", cwd=place, TPCH=made.name)

        def build(texts):
            for name, sql in texts.items():
                project.write(f"sql/{name}.sql", sql)
            return tools.run("puppi", "puppi", "run", "shop/*", cwd=place)[0]

        def sum_up():
            said = tools.run("puppi", "puppi", "query", "--json", _SUMMARY.format("shop.totals"), cwd=place)[1]
            return tuple(json.loads(said)[0].values())

        return _steps(
            tools.scale, lambda name: f'{{{{ input("{"raw" if name in _TABLES else "shop"}/{name}") }}}}', build, sum_up
        )

    def floor(place):
        def build(texts):
            return tools.run("floor", "python", SCRIPTS / "with_floor.py", "write", json.dumps(texts), cwd=place)[0]

        return _steps(
            tools.scale,
            lambda name: f"'{made.name if name in _TABLES else place}/{name}.parquet'",
            build,
            lambda: duckdb.sql(_SUMMARY.format(f"'{place}/totals.parquet'")).fetchall()[0],
        )

    return {"Puppi": puppi, "floor": floor}
