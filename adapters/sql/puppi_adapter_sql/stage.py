"""Staging a batch in a table with the target's types, and reading it back, since many databases round silently."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from puppi import PuppiError
from puppi.plugin import Batch, Column
from puppi_adapter_sql.database import MYSQL
from puppi_adapter_sql.types import same, to_driver

_NUMBER = "_puppi_row"
_ROWS_AT_ONCE = 2000


def staging_table(target: sa.Table, columns: Sequence[Column], dialect: str) -> sa.Table:
    temporary = dialect in ("sqlite", "postgresql", *MYSQL)
    return sa.Table(
        f"_puppi_{uuid.uuid4().hex[:16]}",
        sa.MetaData(),
        sa.Column(_NUMBER, sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(column.name, target.c[column.name].type) for column in columns),
        prefixes=["temporary"] * temporary,
        schema=None if temporary else target.schema,
    )


def stage(connection: sa.Connection, staged: sa.Table, batch: Batch, target: str) -> None:
    count, number = 0, staged.c[_NUMBER]
    # Without SQLAlchemy's own rounding of numbers, on the way back.
    stored = [
        sa.type_coerce(c, sa.types.NullType()) if isinstance(c.type, sa.Numeric | sa.Float) else c
        for c in staged.c
        if c is not number
    ]
    for chunk in (
        whole.slice(start, _ROWS_AT_ONCE) for whole in batch.rows() for start in range(0, whole.num_rows, _ROWS_AT_ONCE)
    ):
        sent = {
            c.name: [to_driver(value, c, staged.c[c.name].type) for value in _values(chunk[c.name])]
            for c in batch.columns
        }
        rows = [
            dict(zip([_NUMBER, *sent], row, strict=True))
            for row in zip(range(count, count + chunk.num_rows), *sent.values(), strict=True)
        ]
        with warnings.catch_warnings(action="ignore"):
            connection.execute(staged.insert(), rows)
        found = connection.execute(sa.select(*stored).where(number >= count).order_by(number)).all()
        for (name, values), back in zip(sent.items(), zip(*found, strict=True), strict=True):
            held = staged.c[name].type
            for value, kept in zip(values, back, strict=True):
                if not same(value, kept, held):
                    raise PuppiError(
                        f"Column {name!r} is {held} in {target}, which cannot hold "
                        f"{value if len(str(value)) < 200 else '...'!r} "
                        "exactly. Convert it upstream, or change the column's type."
                    )
        count += chunk.num_rows
    key = [staged.c[name] for name in batch.key if name in staged.c]
    if key and (twice := connection.execute(sa.select(*key).group_by(*key).having(sa.func.count() > 1)).first()):
        raise PuppiError(
            f"{target} cannot tell apart several keys like {tuple(twice)}. Give its key a binary collation."
        )


def _values(array: Any) -> list[Any]:
    if pa.types.is_timestamp(array.type):
        return list(array.cast(pa.timestamp("us")).to_pylist())
    return list((array.storage if isinstance(array.type, pa.JsonType | pa.OpaqueType) else array).to_pylist())
