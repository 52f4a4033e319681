"""Loading rows: Puppi, dlt, and the floor, which is a script with no checks, versions or hashes."""

import contextlib
import functools
import json

import psycopg
from tools import SCRIPTS, SUMMARY, summary

from puppi.testing import Project

MILLION = 1_000_000
_DICTS = """
    import os
    from puppi import source
    from rows import pages

    source("shop/events", run=lambda ctx: pages(int(os.environ["ROWS"])))
"""
_TABLE = """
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


def _puppi(tools, place, pipeline, rows=0, **connections):
    project = Project(place)
    for name, db in connections.items():
        project.connect(name, "postgres", db.config, db.secrets)
    project.write("src/pipeline.py", pipeline)
    return tools.run("puppi", "puppi", "run", cwd=place, ROWS=str(rows))[0]


def _stored(tools, place):
    said = tools.run("puppi", "puppi", "query", "--json", SUMMARY.format("shop.events"), cwd=place)[1]
    return tuple(json.loads(said)[0].values())


def _in_postgres(db, table, place):
    with psycopg.connect(db.url) as connection, (place / "rows.csv").open("wb") as file:
        statement = f"copy (select {_COLUMNS} from {table}) to stdout (format csv, header)"
        with connection.cursor().copy(statement) as copy:
            file.writelines(copy)
    return summary(f"read_csv('{place}/rows.csv')")


@contextlib.contextmanager
def _database(admin):
    db = admin.sibling()
    yield db
    admin.sql(f"drop database {db.config['database']} with (force)")
    admin.sql("checkpoint")


def _script(tools, tool, place, *arguments):
    return tools.run(tool, "python", SCRIPTS / f"with_{tool}.py", *arguments, cwd=place)[0]


def to_embedded(tools, admin, rows=MILLION):
    step = f"{rows:,} dict rows to embedded storage"

    def puppi(place):
        yield step, _puppi(tools, place, _DICTS, rows), _stored(tools, place)

    def dlt(way, place):
        yield (
            step,
            _script(tools, "dlt", place, "load", way, rows, "bench.duckdb"),
            summary("shop.events", place / "bench.duckdb"),
        )

    def floor(place):
        yield step, _script(tools, "floor", place, "load", rows, "out.parquet"), summary(f"'{place}/out.parquet'")

    return {f"dlt {way}": functools.partial(dlt, way) for way in ("default", "tuned", "arrow")} | {
        "Puppi": puppi,
        "floor": floor,
    }


def to_postgres(tools, admin, rows=MILLION):
    def contender(load, table):
        def run(place):
            with _database(admin) as db:
                yield f"{rows:,} dict rows to Postgres", load(place, db), _in_postgres(db, table, place)

        return run

    def dlt(way):
        return contender(lambda place, db: _script(tools, "dlt", place, "load", way, rows, db.url), "shop.events")

    return {f"dlt {way}": dlt(way) for way in ("default", "tuned", "arrow")} | {
        "Puppi": contender(lambda place, db: _puppi(tools, place, _DICTS, rows, warehouse=db), "dev_shop.events"),
        "floor": contender(lambda place, db: _script(tools, "floor", place, "load", rows, db.url), "events"),
    }


def to_parquet(tools, admin, rows=2 * MILLION):
    step, db = f"{rows:,} Postgres rows to Parquet", admin.sibling()
    for statement in (_FILL.format(rows), "vacuum (freeze, analyze) events", "checkpoint"):
        with psycopg.connect(db.url, autocommit=True) as connection:
            connection.execute(statement)

    def puppi(place):
        yield step, _puppi(tools, place, _TABLE, db=db), _stored(tools, place)

    def dlt(backend, place):
        yield (
            step,
            _script(tools, "dlt", place, "extract", backend, db.url),
            summary(f"'{place}/out/shop/events/*.parquet'"),
        )

    def floor(place):
        yield step, _script(tools, "floor", place, "extract", db.url), summary(f"'{place}/out.parquet'")

    return {f"dlt {each}": functools.partial(dlt, each) for each in ("pyarrow", "connectorx")} | {
        "Puppi": puppi,
        "floor": floor,
    }


def again(tools, admin):
    """A first copy is not hashed. The second run hashes both copies to find them equal, and later ones hash one."""

    def puppi(place):
        with _database(admin) as db:
            for name, connections in (("embedded storage", {}), ("Postgres", {"warehouse": db})):
                for nth in ("first", "second", "third"):
                    measure = _puppi(tools, place / name, _DICTS, MILLION, **connections)
                    rows = _in_postgres(db, "dev_shop.events", place) if connections else _stored(tools, place / name)
                    yield f"The same dict rows to {name}, {nth} run", measure, rows

    return {"Puppi": puppi}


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
