"""Tells whether a new whole copy has the rows of the latest, by the cheapest test that is sure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from puppi.data.columns import by_name
from puppi.data.tables import Table
from puppi.data.versions import Version
from puppi.errors import PuppiError, TransientError
from puppi.spi.queries import digest
from puppi.spi.storage import Storage, dialect_of


def compare(storage: Storage, old: Version, new: Version) -> tuple[bool, Version]:
    """Say whether two versions have the same rows, in any order. Also return `new`, with any hash that this took."""
    assert old.table and new.table
    if old.row_count != new.row_count or by_name(old.table.columns) != by_name(new.table.columns):
        return False, new
    if (same := _at_a_glance(storage, old, new)) is not None:
        return same, attrs.evolve(new, content_hash=old.content_hash if same else None)
    hashed, before = digest(storage, new.table), old.content_hash
    with _unless_unreadable():
        before = before or digest(storage, old.table)
    return hashed == before, attrs.evolve(new, content_hash=hashed)


def same_tables(storage: Storage, old: Table, new: Table, count: int) -> bool:
    """Say whether two tables of `count` rows each have the same ones."""
    return compare(storage, *(Version(table=table, storage=None, row_count=count) for table in (old, new)))[0]


def by_write_hashes(old: str | None, new: str | None) -> bool | None:
    """Say what two results of `Storage.write_hash` prove: the same rows, other rows, or nothing."""
    if old is None or new is None:
        return None
    if old == new:
        return True
    return False if ":" in old and old.partition(":")[0] == new.partition(":")[0] else None


def _at_a_glance(storage: Storage, old: Version, new: Version) -> bool | None:
    assert old.table and new.table
    # A storage that has its own checksum may mean something else by "the same".
    if not isinstance(storage, Storage) or dialect_of(storage) is not storage.dialect:
        return None
    if (same := by_write_hashes(old.write_hash, new.write_hash)) is None:
        with _unless_unreadable():
            return storage.same_rows(old.table, new.table)
    return same


@contextlib.contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except TransientError:
        raise
    except PuppiError:
        pass
