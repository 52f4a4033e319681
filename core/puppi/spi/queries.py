"""Small queries that work on any storage: rows as Python values, and content hashes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from puppi.data.arrow import conform_reader, rows_of
from puppi.data.columns import Column, by_name, layout_of
from puppi.data.tables import Dataset, Table, table_of
from puppi.spi.storage import Storage, dialect_of


def all_rows(storage: Storage, sql: str) -> list[dict[str, Any]]:
    return list(rows_of(storage.query(sql)))


def first_row(storage: Storage, sql: str) -> list[Any]:
    """Return the values of a query's first row, or none if it has no rows."""
    rows = all_rows(storage, sql)
    return list(rows[0].values()) if rows else []


def content_hash(columns: Sequence[Column], count: int, checksum: str | None) -> str:
    """Combine a table's columns, its row count and its dialect's checksum in the hash that a version stores."""
    spelled = ascii((layout_of(by_name(columns)), count, checksum if count else None))
    return hashlib.sha256(spelled.encode()).hexdigest()[:32]


def digest(storage: Storage, table: Table) -> str:
    """Compute a table's content hash. On one storage it is equal for equal columns and rows, in any order."""
    checksum = dialect_of(storage).checksum(by_name(table.columns))
    sql = f"select count(*) as n, {checksum} as c from ({storage.select(table)}) t"
    return content_hash(table.columns, *first_row(storage, sql))


def copy_table(table: Table, source: Storage, to: Storage, dataset: Dataset) -> Table:
    """Copy a table's rows to a new dataset. They stay inside the SQL engine if both sessions are the same."""
    sql = source.select(table)
    if source is to:
        to.copy(dataset, sql, table.columns)
    else:
        to.write(dataset, conform_reader(source.query(sql), table.columns))
    return table_of(dataset, table.columns)
