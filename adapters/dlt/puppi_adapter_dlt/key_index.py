"""A set of keys that spills to disk, so that a merge's memory does not grow with its rows."""

from __future__ import annotations

import datetime as dt
import sqlite3
import uuid
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from puppi.plugin import from_json, to_json

_INSERT = "insert or ignore into keys values (?, null)"


class KeyIndex:
    """The values that some `columns` have in the rows that were added. Close it to remove its file."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        # With no name, SQLite keeps a small cache, and a temporary file that goes with the process.
        self._database = sqlite3.connect("")
        self._database.execute("create table keys (key primary key, position) without rowid")

    def add(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self._database.executemany(_INSERT, ((self._key(row),) for row in rows))

    def add_if_new(self, row: Mapping[str, Any]) -> bool:
        """Add a row's key, and return whether it was absent."""
        return self._database.execute(_INSERT, (self._key(row),)).rowcount > 0

    def __contains__(self, row: Mapping[str, Any]) -> bool:
        return self._database.execute("select 1 from keys where key = ?", (self._key(row),)).fetchone() is not None

    def close(self) -> None:
        self._database.close()

    def _keys(self, rows: Sequence[Mapping[str, Any]]) -> list[int | str]:
        """Return the key of each row, which is quick if they are all plain integers."""
        values: list[Any] = [row.get(self._columns[0]) for row in rows]
        if len(self._columns) == 1 and set(map(type, values)) == {int} and _fits(min(values)) and _fits(max(values)):
            return values
        return list(map(self._key, rows))

    def _key(self, row: Mapping[str, Any]) -> int | str:
        values = [_comparable(row.get(name)) for name in self._columns]
        return values[0] if len(values) == 1 and type(values[0]) is int and _fits(values[0]) else ascii(values)


def _fits(number: int) -> bool:
    return number.bit_length() < 64


def _comparable(value: Any) -> Any:
    """Give one form to a value as it is yielded, and as it is read back from a storage."""
    if type(value) is int or type(value) is str:
        return value
    if isinstance(value, float | Decimal) and Decimal(value).is_finite():
        numerator, denominator = value.as_integer_ratio()
        return numerator if denominator == 1 else (numerator, denominator)
    if isinstance(value, dt.datetime):
        moment = dt.datetime.combine(value.date(), value.timetz())
        return (moment.astimezone(dt.UTC) if moment.tzinfo else moment).isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    # Enums and NumPy's scalars are stored as their plain values.
    text = to_json(value)
    return plain if isinstance(plain := from_json(text), int | str) else (text,)
