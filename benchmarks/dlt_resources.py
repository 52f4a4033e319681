"""One dlt resource through Puppi and through dlt's tuned pipeline: `python benchmarks/dlt_resources.py [NAME...]`.

Each figure is the median time of a whole command, from an empty folder. The sides take turns. dlt runs in each of its
ways, and the fastest counts.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

from run import MILLION, servers

from puppi.testing import Project

SCRIPTS = Path(__file__).parent / "peers" / "scripts"
ROUNDS = 3
RESOURCES = """
import dlt
from rows import pages

MERGE = {"write_disposition": "merge", "primary_key": "id"}

@dlt.resource
def pages_of_rows(count):
    yield from pages(count)

@dlt.resource
def single_rows(count):
    for page in pages(count):
        yield from page

@dlt.resource
def nested(count):
    for page in pages(count):
        yield [{**row, "user": {"id": row["account"], "plan": "gold"}, "tags": ["a", row["status"]]} for row in page]

@dlt.resource(**MERGE)
def incremental_with_key(count, created=dlt.sources.incremental("created")):
    yield from pages(count)

@dlt.resource(**MERGE, columns={"created": {"data_type": "timestamp", "dedup_sort": "desc"}})
def dedup_sort(count):
    yield from pages(count)

@dlt.resource
def arrow(count):
    import pyarrow as pa
    yield from map(pa.Table.from_pylist, pages(count))
"""
WITH_DLT = """
import os, sys
import dlt, resources
from with_dlt import TUNING

name, count, place, form, workers = sys.argv[1:]
os.environ.update(TUNING, NORMALIZE__WORKERS=workers)
destination = dlt.destinations.postgres(place) if "://" in place else dlt.destinations.duckdb(place)
pipeline = dlt.pipeline("bench", "pipelines", destination=destination, dataset_name="shop")
pipeline.run(getattr(resources, name)(int(count)), loader_file_format=form)
with pipeline.sql_client() as client:
    assert (found := client.execute_sql(f"select count(*) from {name}")[0][0]) == int(count), found
"""
# By name: the resource, its rows, and where they go.
CASES = {
    "pages": ("pages_of_rows", MILLION, "files"),
    "postgres": ("pages_of_rows", MILLION, "postgres"),
    "single": ("single_rows", MILLION, "files"),
    "nested": ("nested", 300_000, "files"),
    "incremental": ("incremental_with_key", MILLION, "files"),
    "dedup_sort": ("dedup_sort", MILLION, "files"),
    "arrow": ("arrow", MILLION, "files"),
    "medium": ("pages_of_rows", 100_000, "files"),
    "small": ("pages_of_rows", 1000, "files"),
}


def measure(folder, *arguments):
    """Return the seconds that a Python command takes, and the peak MB of its largest process."""
    variables = os.environ | {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder)}
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=variables, stdout=output, stderr=output
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        assert process.returncode == 0, output.read().decode()[-3000:]
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def new_project(folder):
    project = Project(Path(folder))
    project.write("src/resources.py", RESOURCES)
    shutil.copy(SCRIPTS / "rows.py", project.root / "src")
    return project


def with_puppi(name, count, db):
    with tempfile.TemporaryDirectory() as folder:
        project = new_project(folder)
        if db:
            project.connect("warehouse", "postgres", db.config, db.secrets)
        declaration = f'puppi_adapter_dlt.resource("shop/events", resources.{name}({count}))'
        project.write("src/pipeline.py", f"import puppi_adapter_dlt, resources\n{declaration}")
        found = measure(folder, "-m", "puppi_cli", "run")
        assert project.json("query", "select count(*) as n from shop.events") == [{"n": count}]
        return found


def url_of(db):
    parts = {name: quote(str(value), "") for name, value in (db.config | db.secrets).items()}
    return "postgresql://{user}:{password}@{host}:{port}/{database}".format(**parts)


def with_dlt(name, count, db, form, workers):
    with tempfile.TemporaryDirectory() as folder:
        project = new_project(folder)
        shutil.copy(SCRIPTS / "with_dlt.py", project.root / "src")
        place = url_of(db) if db else "shop_data.duckdb"
        return measure(folder, project.write("src/load.py", WITH_DLT), name, str(count), place, form, str(workers))


def compare(title, admin):
    name, count, kind = CASES[title]
    forms = ["parquet"] if name == "arrow" else ["csv" if kind == "postgres" else "jsonl", "parquet"]
    # A pool of processes costs more than it saves on Arrow data and on a small load.
    workers = 1 if name == "arrow" or count <= 100_000 else 2
    sides = {"Puppi": lambda db: with_puppi(name, count, db)}
    sides |= {f"dlt ({form})": lambda db, form=form: with_dlt(name, count, db, form, workers) for form in forms}
    runs = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, load in sides.items():
            runs[side].append(load(admin.sibling() if kind == "postgres" else None))
    medians = {side: [statistics.median(each) for each in zip(*found, strict=True)] for side, found in runs.items()}
    ours, *theirs = (seconds for seconds, _ in medians.values())
    listed = ", ".join(f"{side} {seconds:.2f} s and {peak:.0f} MB" for side, (seconds, peak) in medians.items())
    print(f"{title}, {count:,} rows to {kind}: {listed}, ratio {min(theirs) / ours:.2f}", flush=True)


def main(names):
    with servers.postgres() as admin:
        for title in names or CASES:
            compare(title, admin)


if __name__ == "__main__":
    main(sys.argv[1:])
