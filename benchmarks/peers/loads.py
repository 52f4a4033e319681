"""Loading rows: Puppi, dlt, and the floor, which is a script with no checks, versions or hashes."""

import contextlib
import functools

from tools import SCRIPTS, SUMMARY, summary

from puppi.testing import Project

MILLION = 1_000_000
DICTS = """
    import os
    from puppi import source
    from rows import pages

    source("shop/events", run=lambda ctx: pages(*map(int, os.environ["ROWS"].split())))
"""
TABLE = """
    import puppi_adapter_postgres as postgres

    postgres.table("shop/events", "events", connection="db")
"""
_FILL = """
    create table events as select n as id, n % 9973 as account, 'name ' || n as name,
        'user' || n || '@example.com' as email, (array['new', 'paid', 'sent', 'void'])[1 + n % 4] as status,
        n / 7.0::float8 as amount, n % 3 = 0 as active, timestamptz '2026-01-01Z' + n * interval '1 second' as created
    from generate_series(0::bigint, {} - 1) n
"""
_COLUMNS = "id, account, name, email, status, amount, active, created"


def run_puppi(tools, place, pipeline, rows=0, changed=-1, step=1, select="shop/events", **connections):
    project = Project(place)
    for name, db in connections.items():
        project.connect(name, "postgres", db.config, db.secrets)
    project.write("src/pipeline.py", pipeline)
    return tools.run("puppi", "puppi", "run", select, cwd=place, ROWS=f"{rows} {changed} {step}")[0]


def stored(place):
    return tuple(Project(place).json("query", SUMMARY.format("shop.events"))[0].values())


def in_postgres(db, table):
    return db.sql(f"select count(*), sum(hash_record_extended(row({_COLUMNS}), 0)) from {table}")[0]


@functools.cache
def filled(admin, rows):
    db = admin.sibling()
    for statement in (_FILL.format(rows), "vacuum (freeze, analyze) events", "checkpoint"):
        db.sql(statement)
    return db


@contextlib.contextmanager
def database(admin):
    db = admin.sibling()
    yield db
    admin.sql(f"drop database {db.config['database']} with (force)")
    admin.sql("checkpoint")


def run_script(tools, tool, place, *arguments):
    return tools.run(tool, "python", SCRIPTS / f"with_{tool}.py", *arguments, cwd=place)[0]


def to_embedded(tools, admin, rows=MILLION):
    step = f"{rows:,} dict rows to embedded storage"

    def puppi(place):
        yield step, run_puppi(tools, place, DICTS, rows), stored(place)

    def dlt(way, place):
        yield (
            step,
            run_script(tools, "dlt", place, "load", way, rows, "bench.duckdb"),
            summary("shop.events", place / "bench.duckdb"),
        )

    def floor(place):
        yield step, run_script(tools, "floor", place, "load", rows, "out.parquet"), summary(f"'{place}/out.parquet'")

    return {f"dlt {way}": functools.partial(dlt, way) for way in ("default", "tuned", "arrow")} | {
        "Puppi": puppi,
        "floor": floor,
    }


def to_postgres(tools, admin, rows=MILLION):
    def contender(load, table):
        def run(place):
            with database(admin) as db:
                yield f"{rows:,} dict rows to Postgres", load(place, db), in_postgres(db, table)

        return run

    def dlt(way):
        return contender(lambda place, db: run_script(tools, "dlt", place, "load", way, rows, db.url), "shop.events")

    return {f"dlt {way}": dlt(way) for way in ("default", "tuned", "arrow")} | {
        "Puppi": contender(lambda place, db: run_puppi(tools, place, DICTS, rows, warehouse=db), "dev_shop.events"),
        "floor": contender(lambda place, db: run_script(tools, "floor", place, "load", rows, db.url), "events"),
    }


def to_parquet(tools, admin, rows=2 * MILLION):
    step, db = f"{rows:,} Postgres rows to Parquet", filled(admin, rows)

    def puppi(place):
        yield step, run_puppi(tools, place, TABLE, db=db), stored(place)

    def dlt(backend, place):
        yield (
            step,
            run_script(tools, "dlt", place, "extract", backend, db.url),
            summary(f"'{place}/out/shop/events/*.parquet'"),
        )

    def floor(place):
        yield step, run_script(tools, "floor", place, "extract", db.url), summary(f"'{place}/out.parquet'")

    return {f"dlt {each}": functools.partial(dlt, each) for each in ("pyarrow", "connectorx")} | {
        "Puppi": puppi,
        "floor": floor,
    }


def more_rows(tools, admin):
    works = (to_embedded, to_postgres, to_parquet)
    contenders = [work(tools, admin, rows)["Puppi"] for work in works for rows in (MILLION, 10 * MILLION)]

    def puppi(place):
        for index, contender in enumerate(contenders):
            (place / str(index)).mkdir()
            yield from contender(place / str(index))

    return {"Puppi": puppi}


def helping(tools, admin):
    def contender(tool, place):
        for _ in range(5):
            yield "--help", tools.run(tool, tool, "--help", cwd=place)[0], None

    return {"dlt": functools.partial(contender, "dlt"), "Puppi": functools.partial(contender, "puppi")}
