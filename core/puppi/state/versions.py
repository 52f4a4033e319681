"""Reads and writes materializations, latests and checkpoints, inside the caller's transaction."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from puppi.contracts.attempts import Checkpoint
from puppi.contracts.records import dump, load
from puppi.state.records import AssetState, Consumed, Content, Facts, Latest, Materialization, Ref, same_inputs
from puppi.state.schema import assets, checkpoints, environments, latests, materializations
from puppi.state.statements import Statements, Where

T = TypeVar("T")
_MAX_INPUT_SETS = 30
_CHUNK = 500
_LATESTS = sa.select(materializations, latests.c.consumed, latests.c.checked_at).join(latests)
_TAKE_COMMITS = (
    assets.update().values(next_commit=assets.c.next_commit + sa.bindparam("count")).returning(assets.c.next_commit)
)
_NEXT_SEQUENCE = environments.update().values(sequence=environments.c.sequence + 1).returning(environments.c.sequence)
_BORROWERS = (
    sa.select(materializations, latests.c.checked_at)
    .outerjoin(latests)
    .where(materializations.c.borrows, sa.cast(materializations.c.content, sa.Text).contains(sa.bindparam("prefix")))
)


class Versions(Statements):
    def _of(self, key: str | list[str] | None = None, partition: str | None = None, **more: Any) -> Where:
        return {"environment": self._environment, "asset": key, "partition": partition, **more}

    def keys(self) -> list[str]:
        """Every asset that has ever had an attempt."""
        return sorted(row.asset for row in self._find(assets, self._of()))

    def asset(self, key: str, partition: str | None = None) -> AssetState:
        return self.assets([key], partition)[key]

    def assets(self, keys: Sequence[str], partition: str | None = None) -> dict[str, AssetState]:
        found: dict[str, dict[str | None, Latest]] = {key: {} for key in keys}
        facts: dict[str, Facts] = {}
        for chunk in _chunks(list(found)):
            for row in self._where(_LATESTS, latests, self._of(chunk, partition)):
                latest = Latest(_materialization(row), load(row.consumed, dict[str, Ref]), row.checked_at)
                found[row.asset][latest.materialization.label] = latest
            facts |= {row.asset: load(row.facts, Facts) for row in self._find(assets, self._of(chunk))}
        return {key: AssetState(key, held, facts.get(key, Facts())) for key, held in found.items()}

    def facts(self, key: str) -> Facts:
        return next((load(row.facts, Facts) for row in self._find(assets, self._of(key))), Facts())

    def pending_names(self) -> list[str]:
        return [row.asset for row in self._find(assets, self._of()) if row.facts.get("name_pending")]

    def set_facts(self, key: str, facts: Facts) -> None:
        if not self._set(assets, self._of(key), facts=dump(facts)):
            self._add(assets, environment=self._environment, asset=key, next_commit=1, facts=dump(facts))

    def take_commits(self, key: str, count: int) -> int:
        """Set aside `count` commit numbers, and give the first. Even a killed attempt's are never given again."""
        return int(self._where(_TAKE_COMMITS, assets, self._of(key), count=count).scalar_one()) - count

    def return_commits(self, key: str, first: int, count: int, used: int) -> None:
        """Give back unused numbers, if none were taken since, so that a table's ranges stay few."""
        self._set(assets, self._of(key, next_commit=first + count), next_commit=first + used)

    def history(self, key: str, partition: str | None = None) -> list[Materialization]:
        found = map(_materialization, self._find(materializations, self._of(key, partition)))
        return sorted(found, key=lambda each: -each.id)

    def materialization(self, key: str, number: int) -> Materialization | None:
        return next(map(_materialization, self._find(materializations, self._of(key, id=number))), None)

    def borrowers(self, prefix: str) -> list[tuple[Materialization, bool]]:
        """Each materialization that may read another asset's datasets with this prefix, and whether it is a latest."""
        rows = self._where(_BORROWERS, materializations, self._of(), prefix=prefix)
        return [(_materialization(row), row.checked_at is not None) for row in rows]

    def latest_ids(self, key: str, partition: str | None = None) -> dict[str, int]:
        return {row.partition: row.materialization for row in self._find(latests, self._of(key, partition))}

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
            borrows=content.role == "destination" or bool(table and table.view),
            content=dump(content),
            input_sets=[_dump_consumed(consumed)],
            rolled_back=False,
            created_at=now,
            verified_at=now,
        )

    def commit(self, number: int, parent: int | None) -> None:
        """Make it the newest in commit order."""
        sequence = self._where(_NEXT_SEQUENCE, environments, {"id": self._environment}).scalar_one()
        self._update([number], sequence=sequence, parent=parent)

    def confirm(self, found: Materialization, consumed: Consumed, content: Content) -> None:
        """Note that it also follows from these inputs."""
        sets = [*(each for each in found.input_sets if not same_inputs(each, consumed)), consumed][-_MAX_INPUT_SETS:]
        self._update(
            [found.id], input_sets=list(map(_dump_consumed, sets)), content=dump(content), verified_at=time.time()
        )

    def verify(self, found: Sequence[Materialization], checked_at: float) -> None:
        for chunk in _chunks(found):
            keys, numbers = list({each.asset for each in chunk}), [each.id for each in chunk]
            self._update(numbers, verified_at=time.time())
            self._set(latests, self._of(keys, materialization=numbers), checked_at=checked_at)

    def mark_rolled_back(self, numbers: Sequence[int], rolled_back: bool = True) -> None:
        self._update(numbers, rolled_back=rolled_back)

    def point(self, key: str, partition: str, number: int, consumed: Consumed, checked_at: float) -> None:
        self.unpoint(key, partition)
        values = {"materialization": number, "consumed": _dump_consumed(consumed), "checked_at": checked_at}
        self._add(latests, environment=self._environment, asset=key, partition=partition, **values)

    def unpoint(self, key: str, partition: str | None) -> None:
        """Remove one latest, or with None all of them."""
        self._delete(latests, self._of(key, partition))

    def remove(self, numbers: Sequence[int]) -> None:
        for chunk in _chunks(numbers):
            self._delete(materializations, {"id": chunk})

    def checkpoint(self, key: str, partition: str, token: str) -> Checkpoint | None:
        rows = self._find(checkpoints, self._of(key, partition, token=token))
        return load(rows[0].content, Checkpoint) if rows else None

    def checkpoints(self, key: str) -> list[tuple[str | None, Checkpoint]]:
        return [(row.storage, load(row.content, Checkpoint)) for row in self._find(checkpoints, self._of(key))]

    def save_checkpoint(self, key: str, partition: str, token: str, storage: str | None, content: Any) -> None:
        self.clear_checkpoint(key, partition)
        values = {"asset": key, "partition": partition, "token": token, "storage": storage, "content": content}
        self._add(checkpoints, environment=self._environment, **values)

    def clear_checkpoint(self, key: str, partition: str | None) -> None:
        self._delete(checkpoints, self._of(key, partition))

    def _update(self, numbers: Sequence[int], **values: Any) -> None:
        for chunk in _chunks(numbers):
            self._set(materializations, {"id": chunk}, **values)


def _chunks(items: Sequence[T]) -> Iterable[list[T]]:
    return (list(items[start : start + _CHUNK]) for start in range(0, len(items), _CHUNK))


def _dump_consumed(consumed: Consumed) -> dict[str, Any]:
    return {key: dump(ref) for key, ref in consumed.items()}


def _materialization(row: sa.Row[Any]) -> Materialization:
    return load(row._asdict(), Materialization)
