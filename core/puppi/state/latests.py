"""The statements that add materializations and move latests. Only `Publisher` and previews may import them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from puppi.data.records import dump
from puppi.data.versions import Consumed, same_inputs
from puppi.project.enums import Role
from puppi.state.outlines import outline
from puppi.state.records import Content, Materialization
from puppi.state.schema import environments, latests, materializations
from puppi.state.statements import Statements, chunks

_MAX_INPUT_SETS = 30
_IDS = sa.select(latests.c.asset, latests.c.partition, latests.c.materialization)
_OWN = environments.alias("own")
# A preview shares its base's commit order.
_COUNTER = sa.select(sa.func.coalesce(_OWN.c.base, _OWN.c.id)).where(_OWN.c.id == sa.bindparam("environment"))
_NEXT_SEQUENCE = (
    environments.update()
    .where(environments.c.id == _COUNTER.scalar_subquery())
    .values(sequence=environments.c.sequence + 1)
    .returning(environments.c.sequence)
)


class Latests(Statements):
    def current(self, places: Sequence[tuple[str, str]]) -> dict[tuple[str, str], int]:
        """Return the id of the latest at each of these places, an asset and a slot, that has one."""
        found = {}
        for chunk in chunks(places):
            keys, slots = ([*dict.fromkeys(values)] for values in zip(*chunk, strict=True))
            for row in self._where(_IDS, latests, self._here(asset=keys, partition=slots)):
                found[row.asset, row.partition] = row.materialization
        return {place: found[place] for place in places if place in found}

    def add(self, key: str, partition: str, content: Content, consumed: Consumed, run: int, parent: int | None) -> int:
        """Record a materialization. It stays quarantined until `commit`."""
        now, table = time.time(), content.version.table
        return self._insert(
            materializations,
            environment=self._environment,
            asset=key,
            partition=partition,
            parent=parent,
            run=run,
            borrows=content.role is Role.DESTINATION or bool(table and table.view),
            content=dump(content),
            input_sets=[_dump_consumed(consumed)],
            rolled_back=False,
            created_at=now,
            verified_at=now,
        )

    def commit(self, number: int, parent: int | None) -> None:
        """Make a materialization the newest in commit order."""
        sequence = self._connection.execute(_NEXT_SEQUENCE, {"environment": self._environment}).scalar_one()
        self._update([number], sequence=sequence, parent=parent)

    def add_input_set(self, found: Materialization, consumed: Consumed, content: Content) -> int:
        """Note that a materialization also follows from these inputs, and return the id of the one that now says so.

        That is a new one if the content differs, and a preview cannot change it, since it is its base's.
        """
        sets = [*(each for each in found.input_sets if not same_inputs(each, consumed)), consumed][-_MAX_INPUT_SETS:]
        values = {"input_sets": list(map(_dump_consumed, sets)), "content": dump(content), "verified_at": time.time()}
        is_same = content.version.with_hashes_of(found.version) == found.version
        if self._set(materializations, self._here(id=found.id), **values) or is_same:
            return found.id
        self.commit(number := self.add(found.asset, found.partition, content, consumed, found.run, found.id), found.id)
        return number

    def rewrite(self, found: Materialization) -> None:
        """Store a materialization's content and inputs again, after an erasure has changed them."""
        self._update([found.id], content=dump(found.content), input_sets=list(map(_dump_consumed, found.input_sets)))

    def stamp(self, found: Sequence[Materialization], checked_at: float) -> None:
        """Note that these latests were found to be current."""
        for chunk in chunks(found):
            keys, numbers = list({each.asset for each in chunk}), [each.id for each in chunk]
            self._update(numbers, verified_at=time.time())
            self._set(latests, self._here(asset=keys, materialization=numbers), checked_at=checked_at)

    def mark_rolled_back(self, numbers: Sequence[int], rolled_back: bool) -> None:
        self._update(numbers, rolled_back=rolled_back)

    def point(self, key: str, partition: str, number: int, consumed: Consumed, checked_at: float) -> None:
        self.remove(key, partition)
        values = {"materialization": number, "consumed": _dump_consumed(consumed), "checked_at": checked_at}
        if partition:
            (found,) = self._find(materializations, {"id": number})
            values |= {"sequence": found.sequence, **outline(found.content)}
        self._add(latests, environment=self._environment, asset=key, partition=partition, **values)

    def remove(self, key: str, partition: str) -> None:
        self._delete(latests, self._here(asset=key, partition=partition))

    def remove_all(self, key: str) -> None:
        self._delete(latests, self._here(asset=key))

    def _update(self, numbers: Sequence[int], **values: Any) -> None:
        for chunk in chunks(numbers):
            self._set(materializations, self._here(id=chunk), **values)


def _dump_consumed(consumed: Consumed) -> dict[str, Any]:
    return {key: dump(ref) for key, ref in consumed.items()}
