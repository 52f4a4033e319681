"""Checks primary keys and merge keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from puppi.data.columns import Column
from puppi.errors import PuppiError, suggest
from puppi.spi.queries import first_row
from puppi.spi.storage import Storage, dialect_of


def check_key(storage: Storage, relation: str, key: Sequence[str], columns: Sequence[Column], what: str) -> None:
    """Fail by name if `key` is missing, null or repeated in a relation that has rows."""
    names = [column.name for column in columns]
    for name in key:
        if name not in names:
            raise PuppiError(f"The {what} names the column {name!r}, which the rows lack.{suggest(name, names)}")
    if found := faulty_key(storage, relation, key):
        count, values = found[0], dict(zip(key, found[1:], strict=True))
        fault = "is null" if None in values.values() else "is repeated"
        raise PuppiError(
            f"The {what} ({', '.join(key)}) {fault}: {count:,} row{'s have' if count > 1 else ' has'} {values}. "
            "Each row needs its own key, with no null. Correct the rows, or choose another key."
        )


def faulty_key(storage: Storage, relation: str, key: Sequence[str]) -> list[Any]:
    """Return the count of rows and the values of a key that is null or repeated, or nothing if there is none."""
    dialect = dialect_of(storage)
    null = " or ".join(f"{dialect.quote(name)} is null" for name in key)
    listed = dialect.quote_all(key)
    # Ordered, or Postgres walks a whole index in the hope of an early hit.
    sql = (
        f"select count(*) as _puppi_rows, {listed} from {relation} t group by {listed} having count(*) > 1 or "
        f"{null} order by _puppi_rows desc"
    )
    return first_row(storage, dialect.limit(sql, 1))
