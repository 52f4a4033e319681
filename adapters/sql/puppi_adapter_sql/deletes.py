"""Removing a batch's deleted keys from a target. One that the key's columns cannot hold is in no row."""

from __future__ import annotations

import contextlib
import math
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from puppi.plugin import Batch, Column, from_json
from puppi_adapter_sql.database import MYSQL, undoing
from puppi_adapter_sql.keys import Keys
from puppi_adapter_sql.stage import NUMBER, chunks, insert_and_read
from puppi_adapter_sql.types import kind_of, same, suits, to_driver
from puppi_adapter_sql.values import unpadded

_EXACT_NUMBERS = ("integer", "decimal", "numeric")
# MySQL's code for a date, a UUID or the like that does not parse, which its drivers do not count as a data error.
_WRONG_VALUE = 1292


def fill_keys(db: sa.Connection, staged: sa.Table, deleted: Batch, target: sa.Table) -> None:
    """Stage the keys that the target's columns hold exactly."""
    first, dialect = 0, db.dialect.name
    for chunk in chunks(deleted):
        columns = ([_sent(v, c, staged.c[c.name].type, dialect) for v in chunk[c.name]] for c in deleted.columns)
        keys = [key for key in zip(*columns, strict=True) if None not in key]
        _fill(db, staged, keys, first)
        first += len(keys)


def delete_keys(db: sa.Connection, table: sa.Table, staged: sa.Table, deleted: Batch) -> None:
    """Delete the rows that have a staged key, in the open transaction."""
    names, dialect = [column.name for column in deleted.columns], db.dialect.name
    # SQLite keeps a decimal as text, with the places that it had when it came.
    spelled = [c.name for c in deleted.columns if dialect == "sqlite" and _is_spelled(c, table.c[c.name].type)]
    keys = Keys(db, table, staged, plain := [name for name in names if name not in spelled])
    if not keys.exact:
        keys.expect_distinct()
    matches = sa.and_(
        keys.same() if plain else sa.true(), *(_unpadded_sql(table.c[name]) == staged.c[name] for name in spelled)
    )
    if dialect in ("postgresql", *MYSQL):
        db.execute(table.delete().where(matches))
        return
    statement = table.delete().where(sa.exists().where(matches).correlate(table))
    if dialect == "sqlite" and plain:
        # This lets the table's index serve.
        listed = sa.select(*(staged.c[name] for name in plain))
        statement = statement.where(sa.tuple_(*(table.c[name] for name in plain)).in_(listed))
    db.execute(statement)


def _fill(db: sa.Connection, staged: sa.Table, keys: list[tuple[Any, ...]], first: int) -> None:
    """Stage keys, numbered from `first`. If the database refuses some, find those by halves."""
    if not keys:
        return
    number, types = staged.c[NUMBER], [column.type for column in staged.c if column.name != NUMBER]
    try:
        with undoing(db):
            found = insert_and_read(db, staged, keys, first)
    except sa.exc.StatementError as error:
        if not _blames_a_value(error):
            raise
        db.execute(staged.delete().where(number >= first))
        if half := len(keys) // 2:
            _fill(db, staged, keys[:half], first)
            _fill(db, staged, keys[half:], first + half)
        return
    for place, (key, kept) in enumerate(zip(keys, found, strict=True), first):
        if not all(map(same, key, kept, types)):
            db.execute(staged.delete().where(number == place))


def _blames_a_value(error: sa.exc.StatementError) -> bool:
    if not isinstance(error, sa.exc.DBAPIError):
        # SQLAlchemy's own type refused it.
        return True
    return isinstance(error, sa.exc.DataError | sa.exc.IntegrityError) or _WRONG_VALUE in getattr(
        error.orig, "args", ()
    )


def _sent(value: Any, column: Column, held: Any, dialect: str) -> Any:
    """Convert a key's value for the driver, or return None if no column of this type could have been given it."""
    # A `numeric` comes in the type that each batch's values need, which for the longest is JSON.
    if column.type == "json" and kind_of(held) in _EXACT_NUMBERS:
        with contextlib.suppress(ArithmeticError):
            return to_driver(Decimal(str(from_json(value))), Column(column.name, "decimal"), held)
        return None
    if _is_spelled(column, held):
        return unpadded(format(Decimal(value), "f"))
    if dialect in MYSQL and isinstance(value, float) and not math.isfinite(value):
        return None
    return to_driver(value, column, held) if suits(column, held, dialect) else None


def _is_spelled(column: Column, held: Any) -> bool:
    return column.type in _EXACT_NUMBERS and isinstance(held, sa.String)


def _unpadded_sql(text: sa.Column[Any]) -> sa.ColumnElement[Any]:
    return sa.case((text.contains("."), sa.func.rtrim(sa.func.rtrim(text, "0"), ".")), else_=text)
