"""dlt's side. `tuned` follows the page "Optimizing dlt" of its manual, and in `arrow` the user converts each page."""

import os
import sys
from pathlib import Path

import dlt
from rows import pages

TUNING = {
    "DATA_WRITER__BUFFER_MAX_ITEMS": "50000",
    "DATA_WRITER__FILE_MAX_ITEMS": "250000",
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
    "NORMALIZE__WORKERS": "2",
}


def load(way, count, place):
    data, remote = pages(int(count)), "://" in place
    if way != "default":
        os.environ.update(TUNING)
    if way == "arrow":
        import pyarrow as pa

        os.environ["NORMALIZE__WORKERS"] = "1"
        data = (pa.Table.from_pylist(page) for page in data)
    destination = dlt.destinations.postgres(place) if remote else dlt.destinations.duckdb(place)
    # The fastest of the formats that each destination takes.
    form = None if way == "default" else "parquet" if remote or way == "arrow" else "jsonl"
    dlt.pipeline("bench", "pipelines", destination=destination, dataset_name="shop").run(
        data, table_name="events", loader_file_format=form
    )


def extract(backend, url):
    from dlt.sources.sql_database import sql_table

    options = {"conn": url, "return_type": "arrow_stream"} if backend == "connectorx" else {}
    source = url.replace("postgresql:", "postgresql+psycopg2:")
    table = sql_table(source, "events", backend=backend, chunk_size=100_000, backend_kwargs=options)
    destination = dlt.destinations.filesystem(str(Path("out").resolve()))
    dlt.pipeline("bench", "pipelines", destination=destination, dataset_name="shop").run(
        table, loader_file_format="parquet"
    )


if __name__ == "__main__":
    {"load": load, "extract": extract}[sys.argv[1]](*sys.argv[2:])
