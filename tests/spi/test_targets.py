"""Each built-in and catalog target, through `target_suite`."""

import contextlib
import datetime as dt
import json
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

import puppi_adapter_filesystem
import puppi_adapter_postgres
import puppi_adapter_s3
import puppi_adapter_sql
from puppi import PuppiError
from puppi.plugin import Rows
from puppi.testing import target_suite
from support import servers


def file_reader(adapter):
    def read(connection, address, columns):
        with adapter.Client(connection.config, connection.secrets).open(address.path) as file:
            return Rows(pq.read_table(file).to_reader()).rows

    return read


def table_reader(adapter):
    def read(connection, address, columns):
        with contextlib.closing(adapter.Client(connection.config, connection.secrets)) as client:
            return client.query(f"select * from {address.table}").rows

    return read


def read_sqlite(connection, address, columns):
    """SQLite has few types, so the others come back as text or as numbers."""
    parse = {
        "boolean": bool,
        "json": json.loads,
        "decimal": Decimal,
        "date": dt.date.fromisoformat,
        "timestamp": dt.datetime.fromisoformat,
        "timestamptz": lambda text: dt.datetime.fromisoformat(f"{text}Z"),
    }
    return [
        row | {c.name: parse[c.type](row[c.name]) for c in columns if c.type in parse and row[c.name] is not None}
        for row in table_reader(puppi_adapter_sql)(connection, address, columns)
    ]


def temporary(request):
    return request.getfixturevalue("tmp_path")


TestFiles = target_suite(
    "filesystem",
    lambda request: {"root": str(temporary(request))},
    path="a b/{name}.parquet",
    read=file_reader(puppi_adapter_filesystem),
)
TestMoto = target_suite(
    "s3",
    lambda request: request.getfixturevalue("moto").new_config(),
    servers.KEYS,
    path="{name}.parquet",
    read=file_reader(puppi_adapter_s3),
)
TestPostgres = target_suite(
    "postgres",
    lambda request: request.getfixturevalue("postgres").config,
    {"password": servers.PASSWORD},
    table="{name}",
    read=table_reader(puppi_adapter_postgres),
)
TestSqlite = target_suite(
    "sql",
    {},
    lambda request: {"url": f"sqlite:///{temporary(request)}/out.db"},
    table="{name}",
    read=read_sqlite,
)


def test_the_suite_needs_a_place_that_is_new_in_each_test():
    with pytest.raises(PuppiError, match="needs one of `table` and `path`"):
        target_suite("postgres", {}, table="orders", read=list)
