"""A storage on MariaDB, written on the public surface alone. It holds only what the suite's pipelines need.

Its SQL is unlike DuckDB's and Postgres's in nearly all that a `Dialect` covers: double quotes make text, a backslash
escapes, the usual collation ignores case, and `text`, `bigint`, `~` and `not materialized` are errors.
"""

import contextlib
import re

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE

from puppi import PuppiError, hookimpl
from puppi.plugin import COMMIT, Column, Dialect, Storage, columns_of, subquery

STORED = {"integer": "bigint", "boolean": "boolean", "timestamptz": "datetime(6)"}
FOUND = {FIELD_TYPE.TINY: "integer", FIELD_TYPE.LONG: "integer", FIELD_TYPE.LONGLONG: "integer"}
FOUND |= {FIELD_TYPE.DATETIME: "timestamptz", FIELD_TYPE.NULL: "null"}
# An engine that folds names to capitals would not find a stored column that is not quoted.
UNQUOTED = re.compile(r"(?<!`)\b_puppi_(commit|replaces|position|order)\b")


class MariaDialect(Dialect):
    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def literal(self, text):
        return super().literal(text.replace("\\", "\\\\"))

    def sql_type(self, column):
        return {"integer": "signed", "boolean": "signed", "timestamptz": "datetime(6)"}.get(column.type, "char")

    def in_byte_order(self, expression):
        return f"({expression} collate utf8mb4_bin)"

    def matches(self, expression, pattern):
        return f"{expression} regexp {pattern}"

    def instant(self, expression, column):
        return f"cast(replace({expression}, 'Z', '') as datetime(6))"

    def limit(self, query, count):
        return f"{query} fetch first {count} rows only"

    def no_rows(self, select_list):
        return f"select {select_list} from dual where false"

    def with_queries(self, named, query):
        return f"with {', '.join(f'{self.quote(name)} as ({sql})' for name, sql in named.items())} {query}"

    def fingerprint(self, columns):
        return f"md5(json_array({self.quote_all(column.name for column in columns)}))"

    def checksum(self, columns):
        return f"cast(sum(cast(conv(left({self.fingerprint(columns)}, 15), 16, 10) as unsigned)) as char)"


class MariaStorage(Storage):
    dialect = MariaDialect()

    def __init__(self, connection, environment):
        self._db = pymysql.connect(**connection.config, user="root", autocommit=True)
        self._run(f"create database if not exists {environment.name} character set utf8mb4")
        self._run(f"use {environment.name}")
        self._run("create table if not exists ledger (dataset text, low bigint, high bigint)")

    def _run(self, sql, params=()):
        assert not UNQUOTED.search(sql) and not re.search(r"\blimit \d", sql), sql
        cursor = self._db.cursor()
        try:
            cursor.execute(re.sub(r"\$(\d+)", lambda found: self._db.escape(params[int(found[1]) - 1]), sql))
        except pymysql.Error as error:
            raise PuppiError(f"The SQL failed. {error} in {sql}") from error
        return cursor

    def _fill(self, dataset, columns, source):
        quote = self.dialect.quote
        listed = ", ".join(f"{quote(column.name)} {STORED.get(column.type, 'text')}" for column in columns)
        self._run(f"create {'temporary' * dataset.temporary} table if not exists {quote(dataset.name)} ({listed})")
        count = self._run(f"insert into {quote(dataset.name)} {source}").rowcount if source else 0
        if not dataset.temporary:
            self._run("insert into ledger values ($1, $2, $3)", [dataset.name, *(dataset.commits or (0, 0))])
        return count

    def write(self, dataset, rows):
        values = [self._db.escape(tuple(row.values())) for batch in rows for row in batch.to_pylist()]
        return self._fill(dataset, columns_of(rows.schema), values and f"values {', '.join(values)}")

    def copy(self, dataset, sql, columns):
        return self._fill(dataset, columns, sql)

    def is_select(self, sql, params=()):
        return sql.split()[0] in ("select", "with")

    def query(self, sql, params=()):
        cursor = self._run(sql, params)
        columns, rows = self._columns(cursor), cursor.fetchall()
        arrays = [pa.array([row[n] for row in rows], column.arrow_type()) for n, column in enumerate(columns)]
        return pa.table(arrays, names=[column.name for column in columns]).to_reader()

    def _columns(self, cursor):
        return tuple(Column(name, FOUND.get(kind, "string")) for name, kind, *_ in cursor.description)

    def normalize(self, sql):
        wrapped = f"select * from {subquery(sql)} q"
        return wrapped, self._columns(self._run(f"{wrapped} where false"))

    def scan(self, part):
        return self.dialect.quote(part.dataset)

    def exists(self, parts):
        sql = "select 1 from ledger where dataset = $1 and $2 between low and high"
        return all(
            self._run(sql, [part.dataset, end]).rowcount
            for part in parts
            for span in part.commits or [[0]]
            for end in span
        )

    def datasets(self):
        return [name for (name,) in self._run("select distinct dataset from ledger")]

    def drop(self, dataset):
        self._run("delete from ledger where dataset = $1", [dataset])
        self._run(f"drop table if exists {self.dialect.quote(dataset)}")

    def prune(self, dataset, keep, *, dry_run=False):
        kept = " or ".join(f"`{COMMIT.name}` between {low} and {high}" for low, high in keep)
        return 0 if dry_run else self._run(f"delete from `{dataset}` where not ({kept})").rowcount

    def expose(self, name, sql):
        # MariaDB has no temporary views.
        self._run(f"create or replace temporary table {self.dialect.quote(name)} as {sql}")

    def close(self):
        with contextlib.suppress(pymysql.Error):
            self._db.close()


@hookimpl
def puppi_storage(connection, environment):
    return MariaStorage(connection, environment) if connection.type == "warehouse" else None
