"""Small queries that work on any storage: rows as Python values, and content hashes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from puppi.data.arrow import conform_reader, rows_of
from puppi.data.columns import Column, by_name, layout_of
from puppi.data.fitting import Numbers, Supports, fit, has_any_digits, needs_values
from puppi.data.policy import policy_for, using_policy
from puppi.data.tables import Dataset, Table, table_of
from puppi.spi.storage import RemoteQuery, Storage, dialect_of, projection, supported_by


def read_rows(storage: Storage, sql: str, columns: Sequence[Column]) -> pa.RecordBatchReader:
    """Stream a query whose columns are known, in exactly those types, whatever the session's choice of `types`."""
    with using_policy(storage, policy_for(columns)):
        return conform_reader(storage.query(sql), columns)


def fit_query(
    storage: Storage, sql: str, columns: Sequence[Column], supports: Supports
) -> tuple[str, tuple[Column, ...]]:
    """Convert a query's columns to types that another place `supports`, and return it with those columns."""
    # Between two places that need a scale, the one that a column has is right.
    scaled = not has_any_digits(supported_by(storage))
    settled = {column for column in columns if scaled and supports(column)}
    numbers = {column.name: Numbers() for column in columns}
    if unknown := [column for column in columns if column not in settled and needs_values(column, supports)]:
        listed = dialect_of(storage).quote_all(column.name for column in unknown)
        for batch in read_rows(storage, f"select {listed} from ({sql}) t", unknown):
            for column, array in zip(unknown, batch.columns, strict=True):
                numbers[column.name].note(array)
    fitted = tuple(column if column in settled else fit(column, supports, numbers[column.name]) for column in columns)
    if fitted == tuple(columns):
        return sql, fitted
    return f"select {projection(storage, columns, fitted)} from ({sql}) t", fitted


def prepare_search(storage: Storage, table: Table, names: Sequence[str]) -> None:
    """Tell a storage that a table of deltas will be searched by these columns, unless its key starts with them."""
    if table.history and set(table.key[: len(names)]) != set(names):
        for part in table.parts:
            if not part.temporary and set(names) <= {column.name for column in part.columns}:
                storage.index(part, names)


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
    return _digest(storage, storage.select(table), table.columns)


def value_digest(storage: Storage, table: Table) -> str:
    """Compute the content hash that a table has with each `numeric` in the plain type that holds its values.

    So a column that is corrected from `integer` to `numeric` does not make the same rows look new to a target.
    """
    sql = storage.select(table)
    columns = fit_query(storage, sql, table.columns, lambda column: column.type != "numeric")[1]
    # A number too long for a decimal was a JSON string.
    through = [
        Column(old.name, "string") if (old.type, new.type) == ("numeric", "json") else new
        for old, new in zip(table.columns, columns, strict=True)
    ]
    for have, want in ((table.columns, through), (through, columns)):
        sql = f"select {projection(storage, have, want)} from ({sql}) t"
    return _digest(storage, sql, columns)


def _digest(storage: Storage, rows: str, columns: Sequence[Column]) -> str:
    return content_hash(columns, *first_row(storage, dialect_of(storage).checksums(f"({rows})", by_name(columns))))


def copy_table(table: Table, source: Storage, to: Storage, dataset: Dataset) -> Table:
    """Copy a table's rows to a new dataset, in types that its storage has. In one session, they stay in its engine."""
    sql, columns = source.select(table), table.columns
    if source is to:
        to.copy(dataset, sql, columns)
    else:
        sql, columns = fit_query(source, sql, columns, supported_by(to))
        query = RemoteQuery(source, sql, columns)
        if not isinstance(to, Storage) or to.copy_from(dataset, query, lambda rows: None) is None:
            to.write(dataset, read_rows(source, sql, columns))
    return table_of(dataset, columns)
