"""Chooses among the records of one load that share a key."""

from __future__ import annotations

import functools
import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dlt.common.jsonpath import compile_path, find_values
from dlt.common.schema.detections import is_iso_timestamp
from dlt.common.time import ensure_datetime_in_tz
from dlt.extract import Incremental

from puppi import PuppiError
from puppi_adapter_dlt.key_index import KeyIndex

Outranks = Callable[[Any, Any], bool]
# Ranks are read only for a key that repeats, so they are stored in bunches, which is far quicker.
_BUNCH = 64
_log = logging.getLogger("puppi.dlt")


class Ranking(KeyIndex):
    """The rank of the best record so far of each key. `outranks(earlier, later)` says whether the earlier one stays."""

    def __init__(self, columns: Sequence[str], outranks: Outranks) -> None:
        super().__init__(columns)
        self._outranks, self._count = outranks, 0
        self._database.execute("create table ranks (start integer primary key, bunch blob)")

    def contenders(self, rows: Sequence[Mapping[str, Any]], ranks: list[Any]) -> list[bool] | None:
        """Say of each row whether no earlier one outranks it, or return None if no key has repeated."""
        database, first, keys = self._database, self._count, self._keys(rows)
        self._count += len(keys)
        bunches = ((first + at, pickle.dumps(ranks[at : at + _BUNCH])) for at in range(0, len(ranks), _BUNCH))
        database.executemany("insert into ranks values (?, ?)", bunches)
        numbered = list(zip(keys, range(first, self._count), strict=True))
        if database.executemany("insert or ignore into keys values (?, ?)", numbered).rowcount == len(keys):
            return None
        return [self._contends(key, position, ranks[position - first]) for key, position in numbered]

    def _contends(self, key: Any, position: int, rank: Any) -> bool:
        database = self._database
        (best,) = database.execute("select position from keys where key = ?", (key,)).fetchone()
        if best != position:
            query = "select start, bunch from ranks where start <= ? order by start desc limit 1"
            start, bunch = database.execute(query, (best,)).fetchone()
            if self._outranks(pickle.loads(bunch)[best - start], rank):
                return False
            database.execute("update keys set position = ? where key = ?", (position, key))
        return True


def by_sort(column: str, descending: bool) -> Outranks:
    """Rank values as `dedup_sort` does. A null ranks last."""

    def outranks(earlier: Any, later: Any) -> bool:
        if earlier is None or later is None:
            return earlier is not None
        # dlt would sort such texts as timestamps.
        if is_iso_timestamp(type(earlier), earlier) and is_iso_timestamp(type(later), later):
            earlier, later = ensure_datetime_in_tz(earlier), ensure_datetime_in_tz(later)
        try:
            return bool(earlier > later if descending else earlier < later)
        except TypeError:
            raise PuppiError(
                f"The `dedup_sort` column {column!r} holds {earlier!r:.80} and {later!r:.80}, which have no order. "
                "Give it a `data_type`."
            ) from None

    return outranks


def by_cursor(incremental: Incremental[Any]) -> Outranks:
    """Rank cursor values by how far they would take an `incremental`. A null ranks last."""
    furthest = incremental.last_value_func or max

    @functools.cache
    def warn() -> None:
        _log.warning(
            "Records with one key have no %r to rank them by, so the last to come wins. Keep that field in the "
            "records, or give a `dedup_sort`.",
            incremental.cursor_path,
        )

    def outranks(earlier: Any, later: Any) -> bool:
        if earlier is None and later is None:
            warn()
        if earlier is None or later is None:
            return earlier is not None
        return bool(furthest((later, earlier)) == furthest((earlier,)) != furthest((later,)))

    return outranks


def cursor_values(incremental: Incremental[Any], records: Sequence[Mapping[str, Any]]) -> list[Any]:
    if name := incremental.get_cursor_column_name():
        return [record.get(name) for record in records]
    path = compile_path(incremental.cursor_path)
    return [next(iter(find_values(path, dict(record))), None) for record in records]
