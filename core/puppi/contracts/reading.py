"""Small answers from a storage: rows as Python values, and content hashes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from puppi.contracts.arrow import normalized
from puppi.contracts.columns import Column
from puppi.contracts.storage import Storage
from puppi.contracts.tables import Table
from puppi.contracts.values import to_rows


def rows_of(reader: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    for batch in normalized(reader):
        for start in range(0, batch.num_rows, 2000):
            yield from to_rows(batch.slice(start, 2000))


def all_rows(storage: Storage, sql: str) -> list[dict[str, Any]]:
    return list(rows_of(storage.query(sql)))


def first_row(storage: Storage, sql: str) -> list[Any]:
    rows = all_rows(storage, sql)
    return list(rows[0].values()) if rows else []


def by_name(columns: Sequence[Column]) -> list[Column]:
    return sorted(columns, key=lambda column: column.name)


def content_hash(columns: Sequence[Column], count: int, checksum: str | None) -> str:
    layout = [(column.name, column.type, column.scale) for column in by_name(columns)]
    return hashlib.sha256(ascii((layout, count, checksum if count else None)).encode()).hexdigest()[:32]


def digest(storage: Storage, table: Table) -> str:
    """Equal for two tables on one storage when their columns and rows are, in any order."""
    sql = f"select count(*) as n, {storage.checksum(by_name(table.columns))} as c from ({storage.select(table)}) t"
    return content_hash(table.columns, *first_row(storage, sql))
