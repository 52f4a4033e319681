"""Reads and writes the moves of latests that rollbacks, releases and promotions have made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from puppi.state.schema import moves
from puppi.state.statements import Record, Statements


class Moves(Statements):
    def add(self, run: int, key: str, before: Mapping[str, int], after: Mapping[str, int]) -> None:
        """Record each slot in which an asset's latest differs. Both mappings give the ids of latests by slot."""
        rows = [
            {"run": run, "asset": key, "partition": slot, "old": before.get(slot), "new": after.get(slot)}
            for slot in sorted({*before, *after})
            if before.get(slot) != after.get(slot)
        ]
        if rows:
            self._connection.execute(moves.insert(), rows)

    def of_run(self, run: int) -> Sequence[Record]:
        return self._all(sa.select(moves).where(moves.c.run == run).order_by(moves.c.id))
