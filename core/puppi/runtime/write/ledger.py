"""Stores `ctx.ledger` as a few datasets, of which a later one overrides an earlier."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from puppi.data.arrow import normalized
from puppi.data.columns import Column, arrow_schema
from puppi.data.tables import Part, Table
from puppi.errors import PuppiError
from puppi.runtime.session import Session

_COLUMNS = (Column("entry", "string"), Column("content", "string"))
# A dataset with no more entries than this is merged into the next whatever that one's size.
_SMALL = 1000


class StoredLedger:
    """The `Ledger` of one attempt. Each dataset is over twice the size of the next, so they stay few."""

    def __init__(self, session: Session, parts: Sequence[Part]) -> None:
        self._session, self._parts = session, tuple(parts)
        self._updates: dict[str, str] = {}

    @property
    def has_updates(self) -> bool:
        return bool(self._updates)

    def lookup(self, keys: Iterable[str]) -> dict[str, str]:
        session, listed = self._session, _texts(keys)
        found: dict[str, str] = {}
        if listed and self._parts:
            with session.lock:
                wanted = session.relation(self._write([listed], temporary=True))
                layers = [
                    f"select {age} as age, p.entry, p.content from ({self._rows(part)}) p "
                    f"where p.entry in (select w.entry from {wanted} w)"
                    for age, part in enumerate(self._parts)
                ]
                for batch in normalized(session.storage.query(f"{' union all '.join(layers)} order by age")):
                    found.update(zip(batch.column(1).to_pylist(), batch.column(2).to_pylist(), strict=True))
        return found | {key: self._updates[key] for key in listed if key in self._updates}

    def update(self, entries: Mapping[str, str]) -> None:
        self._updates.update(zip(_texts(entries), _texts(entries.values()), strict=True))

    def save(self) -> tuple[Part, ...]:
        """Store the updates, and return the datasets of the whole ledger."""
        if not self._updates:
            return self._parts
        session, older, size = self._session, list(self._parts), len(self._updates)
        merged: list[Part] = []
        while older and (count := self._count(older[-1])) <= max(2 * size, _SMALL):
            merged.insert(0, older.pop())
            size += count
        table = self._write([list(self._updates), list(self._updates.values())], temporary=bool(merged))
        if merged:
            layers = [self._rows(part) for part in (*merged, *table.parts)]
            current = [
                f"select * from ({rows}) p where p.entry is not null"
                + "".join(
                    f" and not exists (select 1 from ({newer}) n where n.entry = p.entry)" for newer in layers[age:]
                )
                for age, rows in enumerate(layers, 1)
            ]
            table = session.copy(session.dataset(), " union all ".join(current), _COLUMNS)[0]
        return (*older, *table.parts)

    def _rows(self, part: Part) -> str:
        return self._session.parts_sql([part], _COLUMNS)

    def _count(self, part: Part) -> int:
        return self._session.count_rows(f"({self._rows(part)}) p")

    def _write(self, values: Sequence[Sequence[str]], *, temporary: bool) -> Table:
        columns = _COLUMNS[: len(values)]
        rows = pa.table(list(values), schema=arrow_schema(columns)).to_reader()
        return self._session.write(self._session.dataset(temporary=temporary), rows, columns)[0]


def _texts(values: Iterable[str]) -> list[str]:
    listed = [values] if isinstance(values, str) else list(values)
    for value in listed:
        if not isinstance(value, str) or not (value.isprintable() or _is_storable(value)):
            raise PuppiError(f"ctx.ledger holds only valid text with no NUL character, and was given {value!a:.80}.")
    return listed


def _is_storable(text: str) -> bool:
    return "\0" not in text and text.encode(errors="ignore").decode() == text
