"""Puppi's column types in other databases."""

from __future__ import annotations

import datetime as dt
import uuid
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from puppi.plugin import DECIMAL_DIGITS, Batch, Column, from_json, to_json
from puppi_adapter_sql.database import MYSQL
from puppi_adapter_sql.mysql import SpelledType, as_double, is_short_float
from puppi_adapter_sql.values import as_time, shortest_floats, spelled, unpadded

_MAX_KEY_LENGTH = 255
_MYSQL_DIGITS, _MYSQL_PLACES, _INTEGER_DIGITS = 65, 30, 19
_USUAL: dict[str, Any] = {"integer": sa.BigInteger(), "float": sa.Double(), "boolean": sa.Boolean(), "date": sa.Date()}
_USUAL |= {"numeric": sa.Numeric(), "uuid": sa.Uuid()}


def untyped(column: Any) -> Any:
    """Wrap a column so that its values are the driver's, and SQLAlchemy converts none."""
    return sa.type_coerce(column, sa.types.NullType())


def unrounded(column: Any) -> Any:
    """Wrap a column so that no number is rounded on its way here, and no TIME of MySQL's wraps around at midnight."""
    if is_short_float(column.type):
        return as_double(column)
    return untyped(column) if isinstance(column.type, sa.Numeric | sa.Float | mysql.TIME) else column


def as_stored(column: Any, dialect: str) -> Any:
    """Wrap a column so that its values are `unrounded`, and are not forced to a type that SQLite only suggests."""
    return untyped(column) if dialect == "sqlite" and not isinstance(column.type, sa.JSON) else unrounded(column)


def has_type(column: Column, dialect: sa.Dialect) -> bool:
    """Say whether a database has a column's own type. Intervals and nested values go as text and JSON."""
    found = {"numeric": dialect.name == "postgresql", "time": dialect.name != "sqlite"}
    return dialect.supports_native_uuid if column.type == "uuid" else found.get(column.type, False)


def wider_type(batch: Batch, column: Column, held: Any, dialect: str) -> Any | None:
    """Return a type for both the numbers that `held` can hold and the batch's, if those need more places."""
    if column.type != "decimal" or dialect == "sqlite" or kind_of(held) not in ("integer", "decimal"):
        return None
    digits, places = (held.precision, held.scale or 0) if kind_of(held) == "decimal" else (_INTEGER_DIGITS, 0)
    most = _MYSQL_DIGITS if dialect in MYSQL else DECIMAL_DIGITS
    if digits is None or not places < column.scale <= min(most - (digits - places), _MYSQL_PLACES):
        return None
    texts = (format(value, "f") for rows in batch.rows() for value in rows[column.name].drop_null().to_pylist())
    needed = any(text.partition(".")[2][places:].strip("0") for text in texts)
    return sa.Numeric(most, column.scale) if needed else None


def type_for(column: Column, dialect: str, *, key: bool) -> Any:
    if column.type == "time":
        return mysql.TIME(fsp=6) if dialect in MYSQL else sa.Time()
    if column.type in _USUAL:
        return _USUAL[column.type]
    if column.type.startswith("timestamp"):
        return mysql.DATETIME(fsp=6) if dialect in MYSQL else sa.DateTime(timezone=column.type == "timestamptz")
    if column.type == "binary":
        return (mysql.VARBINARY(_MAX_KEY_LENGTH) if key else mysql.LONGBLOB()) if dialect in MYSQL else sa.LargeBinary()
    # SQLite would turn a decimal into a float.
    if column.type == "decimal" and dialect != "sqlite":
        return sa.Numeric(DECIMAL_DIGITS, column.scale)
    if dialect in MYSQL:
        # Its usual collations take "a", "A" and "a " for one key.
        exact = {"charset": "utf8mb4", "collation": "utf8mb4_nopad_bin" if dialect == "mariadb" else "utf8mb4_0900_bin"}
        return mysql.VARCHAR(_MAX_KEY_LENGTH, **exact) if key else mysql.LONGTEXT(**exact)
    return sa.Unicode(_MAX_KEY_LENGTH) if key and dialect not in ("sqlite", "postgresql") else sa.UnicodeText()


def kind_of(held: Any) -> str:
    """Return the Puppi column type that matches a reflected type."""
    families = (
        (sa.Boolean, "boolean"),
        (sa.Integer | mysql.YEAR | mysql.BIT, "integer"),
        (sa.Float, "float"),
        (sa.Numeric, "decimal"),
        (sa.DateTime, "timestamp"),
        (sa.Date, "date"),
        (sa.Time, "time"),
        (sa.Uuid, "uuid"),
        (sa.JSON, "json"),
        (sa.types._Binary, "binary"),
    )
    return next((kind for family, kind in families if isinstance(held, family)), "string")


def suits(column: Column, held: Any, dialect: str) -> bool:
    """Return whether a column's values belong in the reflected type `held`.

    Staging checks that each arrives exactly.
    """
    kind, numbers = kind_of(held), ("integer", "float", "decimal", "numeric")
    others = {
        "string": ["time", "uuid"],
        "time": ["string"],
        "uuid": ["string"],
        "timestamptz": ["timestamp"],
        "json": ["string"],
        "boolean": ["integer"],
        "decimal": ["string"] * (dialect == "sqlite"),
    }
    return (
        column.type in (kind, "null")
        or isinstance(held, SpelledType)
        or kind in others.get(column.type, ())
        or (kind in numbers and column.type in numbers)
    )


def to_driver(value: Any, column: Column, held: Any) -> Any:
    """Convert a value from Arrow to what the driver should get. JSON comes in as its text."""
    if value is None:
        return sa.null() if isinstance(held, sa.JSON) else None
    if column.type == "json" and isinstance(held, sa.JSON):
        return from_json(value)
    if isinstance(held, mysql.SET) and isinstance(value, str):
        members = from_json(value) if column.type == "json" else value.split(",") * bool(value)
        is_set = isinstance(members, list) and len({each for each in members if isinstance(each, str)}) == len(members)
        return set(members) if is_set else value
    if isinstance(held, mysql.TIME) and isinstance(value, str):
        return as_time(value)
    if isinstance(value, uuid.UUID | dt.time) and kind_of(held) == "string":
        return str(value)
    if column.type == "numeric":
        value = Decimal(value)
    if isinstance(value, Decimal) and kind_of(held) == "integer":
        # A BIT would take the characters of a text.
        most = 2**64 if isinstance(held, mysql.BIT) else 2**63
        # SQLite's driver takes no decimal. Reading back shows whether the number arrived whole.
        return int(value) if value == value.to_integral_value() and abs(value) < most else format(value, "f")
    if isinstance(value, dt.datetime):
        return value.replace(
            tzinfo=dt.UTC
            if getattr(held, "timezone", False)
            and kind_of(held) == "timestamp"
            and not isinstance(held, mysql.TIMESTAMP)
            else None
        )
    return format(value, "f") if isinstance(value, Decimal) and kind_of(held) == "string" else value


def same(sent: Any, stored: Any, held: Any) -> bool:
    """Say whether a value is what was read back, `unrounded`, from a column of the type `held`."""
    if isinstance(stored, dt.timedelta) and isinstance(held, mysql.TIME):
        # A fraction of a second may have any number of zeros at its end.
        return unpadded(str(sent)) == unpadded(spelled(stored))
    if is_short_float(held) and stored is not None and sent != stored:
        (stored,) = shortest_floats([stored])
    if isinstance(held, sa.JSON):
        return to_json(None if isinstance(sent, sa.sql.elements.Null) else sent) == to_json(stored)
    if isinstance(sent, dt.datetime) and isinstance(stored, dt.datetime):
        return sent.replace(tzinfo=sent.tzinfo or dt.UTC) == stored.replace(tzinfo=stored.tzinfo or dt.UTC)
    if isinstance(sent, str) and isinstance(held, sa.Integer):
        return Decimal(str(stored)) == Decimal(sent)
    if {type(sent), type(stored)} == {float, Decimal}:
        return Decimal(str(sent)) == Decimal(str(stored))
    return bool(sent == stored or (sent != sent and stored != stored) or (sent is not None and str(stored) == sent))
