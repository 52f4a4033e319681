"""Each built-in and catalog target, through `target_suite`."""

import contextlib
import datetime as dt
import json
import shutil
from decimal import Decimal
from pathlib import Path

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


def executing(adapter, statement):
    def execute(connection, address, environment):
        with contextlib.closing(adapter.Client(connection.config, connection.secrets)) as client:
            client.execute(statement.format(table=address.table, environment=environment.name))

    return execute


def root_of(connection):
    return Path(connection.config["root"])


def drop_file_column(connection, address, environment):
    file = root_of(connection) / address.path
    pq.write_table(pq.read_table(file).drop_columns("note"), file)


def temporary(request):
    return request.getfixturevalue("tmp_path")


TestFiles = target_suite(
    "filesystem",
    lambda request: {"root": str(temporary(request))},
    path="a b/{name}.parquet",
    read=file_reader(puppi_adapter_filesystem),
    drop=lambda connection, address, _: (root_of(connection) / address.path).unlink(),
    forget=lambda connection, *_: shutil.rmtree(root_of(connection) / ".puppi-targets"),
    drop_column=drop_file_column,
)


def delete_objects(connection, start):
    bucket = servers.S3(int(connection.config["endpoint_url"].rpartition(":")[2])).api
    for found in bucket.list_objects(Bucket="lake", Prefix=f"{connection.config['prefix']}/{start}")["Contents"]:
        bucket.delete_object(Bucket="lake", Key=found["Key"])


TestMoto = target_suite(
    "s3",
    lambda request: request.getfixturevalue("moto").new_config(),
    servers.KEYS,
    path="{name}.parquet",
    read=file_reader(puppi_adapter_s3),
    drop=lambda connection, address, _: delete_objects(connection, address.path),
    forget=lambda connection, *_: delete_objects(connection, ".puppi-targets/"),
)
TestPostgres = target_suite(
    "postgres",
    lambda request: request.getfixturevalue("postgres").config,
    {"password": servers.PASSWORD},
    table="{name}",
    read=table_reader(puppi_adapter_postgres),
    drop=executing(puppi_adapter_postgres, "drop table {table}"),
    forget=executing(puppi_adapter_postgres, "drop table {environment}_suite._puppi_deliveries"),
    drop_column=executing(puppi_adapter_postgres, "alter table {table} drop column note"),
)
TestSqlite = target_suite(
    "sql",
    {},
    lambda request: {"url": f"sqlite:///{temporary(request)}/out.db"},
    table="{name}",
    read=read_sqlite,
    drop=executing(puppi_adapter_sql, "drop table {table}"),
    forget=executing(puppi_adapter_sql, "drop table _puppi_receipts"),
    drop_column=executing(puppi_adapter_sql, "alter table {table} drop column note"),
)


def test_the_suite_needs_a_place_that_is_new_in_each_test():
    with pytest.raises(PuppiError, match="needs one of `table` and `path`"):
        target_suite("postgres", {}, table="orders", read=list)
