"""The floor: what a script that only moves the rows costs."""

import json
import sys
from pathlib import Path


def _to_parquet(reader, file):
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)


def load(count, place):
    import pyarrow as pa
    from rows import pages

    schema = pa.RecordBatch.from_pylist(next(pages(1))).schema
    batches = (pa.RecordBatch.from_pylist(page, schema) for page in pages(int(count)))
    reader = pa.RecordBatchReader.from_batches(schema, batches)
    if "://" not in place:
        return _to_parquet(reader, place)
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(place) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("events", reader)
        return connection.commit()


def extract(url):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("select * from events")
        _to_parquet(cursor.fetch_record_batch(), "out.parquet")


def copy(source, target):
    """A binary COPY, piped from one psql to another."""
    import subprocess

    columns = "id bigint, account bigint, name text, email text, status text, amount float8, active boolean"
    out = subprocess.Popen(["psql", source, "-c", "copy events to stdout (format binary)"], stdout=subprocess.PIPE)
    commands = [f"create table events ({columns}, created timestamptz)", "copy events from stdin (format binary)"]
    subprocess.run(["psql", target, "-1", "-c", commands[0], "-c", commands[1]], stdin=out.stdout, check=True)


def write(models):
    import duckdb

    for name, sql in json.loads(models).items():
        duckdb.execute(f"copy ({sql}) to '{name}.parquet'")


def build():
    """The models whose text changed, in the order of their names, which is that of their layers."""
    seen = Path("seen.json")
    before = json.loads(seen.read_text()) if seen.exists() else {}
    now = {file.stem: file.read_text() for file in sorted(Path("sql").glob("*.sql"))}
    if changed := [name for name in now if before.get(name) != now[name]]:
        import duckdb

        with duckdb.connect("bench.duckdb") as db:
            db.execute("create schema if not exists shop")
            for name in changed:
                db.execute(f"create or replace table shop.{name} as {now[name]}")
        seen.write_text(json.dumps(now))


{"load": load, "extract": extract, "copy": copy, "write": write, "build": build}[sys.argv[1]](*sys.argv[2:])
