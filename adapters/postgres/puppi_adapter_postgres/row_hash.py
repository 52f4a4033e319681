"""The hash that is taken of rows as they pass into a table. Versions store it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from xxhash import xxh3_128_intdigest

from puppi.plugin import Column


class RowHash:
    """The sum of each row's 128-bit XXH3, which ignores order and batching, and counts duplicates.

    `spelling` names the way that rows become bytes. In it, a value of one of the `loose` kinds has several forms.
    """

    def __init__(self, spelling: str, columns: Sequence[Column], loose: Sequence[str] = ()) -> None:
        layout = ascii((spelling, [(column.name, column.type, column.scale) for column in columns]))
        self._prefix = hashlib.sha256(layout.encode()).hexdigest()[:16]
        self._prefix += "-" if any(column.holds(*loose) for column in columns) else ":"
        self._sum = 0

    def add(self, rows: Iterable[bytes]) -> None:
        self._sum += sum(map(xxh3_128_intdigest, rows))

    def add_csv(self, text: bytes, count: int) -> None:
        """Add `count` rows of CSV, each of which ends in a line feed."""
        lines = text.split(b"\n")[:-1]
        self.add(lines if len(lines) == count else _rejoined(lines))

    def __str__(self) -> str:
        return f"{self._prefix}{self._sum % 2**128:032x}"


def _rejoined(lines: Iterable[bytes]) -> Iterable[bytes]:
    """Join the lines of each row. Summed apart, those of two rows could change places unseen."""
    held, quotes = [], 0
    for line in lines:
        held.append(line)
        if not (quotes := (quotes + line.count(b'"')) % 2):
            yield b"\n".join(held)
            held = []
