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
from puppi.state.statements import Statements

T = TypeVar("T")
_MAX_INPUT_SETS = 30
_CHUNK = 500


class Versions(Statements):
    def _of(self, table: sa.Table, key: str | None = None, partition: str | None = None) -> sa.ColumnElement[bool]:
        given = {"environment": self._environment, "asset": key, "partition": partition}
        return sa.and_(*(table.c[name] == value for name, value in given.items() if value is not None))

    def keys(self) -> list[str]:
        """Every asset that has ever had an attempt."""
        return list(
            self._connection.scalars(sa.select(assets.c.asset).where(self._of(assets)).order_by(assets.c.asset))
        )

    def asset(self, key: str, partition: str | None = None) -> AssetState:
        return self.assets([key], partition)[key]

    def assets(self, keys: Sequence[str], partition: str | None = None) -> dict[str, AssetState]:
        found: dict[str, dict[str | None, Latest]] = {key: {} for key in keys}
        facts: dict[str, Facts] = {}
        query = sa.select(materializations, latests.c.consumed, latests.c.checked_at).join(latests)
        for chunk in _chunks(list(found)):
            for row in self._connection.execute(
                query.where(self._of(latests, None, partition), latests.c.asset.in_(chunk))
            ):
                latest = Latest(_materialization(row), load(row.consumed, dict[str, Ref]), row.checked_at)
                found[row.asset][latest.materialization.label] = latest
            rows = self._all(sa.select(assets).where(self._of(assets), assets.c.asset.in_(chunk)))
            facts |= {row["asset"]: load(row["facts"], Facts) for row in rows}
        return {key: AssetState(key, held, facts.get(key, Facts())) for key, held in found.items()}

    def facts(self, key: str) -> Facts:
        return load(self._connection.scalar(sa.select(assets.c.facts).where(self._of(assets, key))) or {}, Facts)

    def pending_names(self) -> list[str]:
        rows = self._connection.execute(sa.select(assets.c.asset, assets.c.facts).where(self._of(assets)))
        return [row.asset for row in rows if row.facts.get("name_pending")]

    def set_facts(self, key: str, facts: Facts) -> None:
        if not self._connection.execute(
            assets.update().where(self._of(assets, key)).values(facts=dump(facts))
        ).rowcount:
            values = {"environment": self._environment, "asset": key, "next_commit": 1, "facts": dump(facts)}
            self._connection.execute(assets.insert().values(values))

    def take_commits(self, key: str, count: int) -> int:
        """Set aside `count` commit numbers, and give the first. Even a killed attempt's are never given again."""
        update = assets.update().where(self._of(assets, key)).values(next_commit=assets.c.next_commit + count)
        return int(self._connection.execute(update.returning(assets.c.next_commit)).scalar_one()) - count

    def return_commits(self, key: str, first: int, count: int, used: int) -> None:
        """Give back unused numbers, if none were taken since, so that a table's ranges stay few."""
        untouched = sa.and_(self._of(assets, key), assets.c.next_commit == first + count)
        self._connection.execute(assets.update().where(untouched).values(next_commit=first + used))

    def history(self, key: str, partition: str | None = None) -> list[Materialization]:
        query = sa.select(materializations).where(self._of(materializations, key, partition))
        return [_materialization(row) for row in self._connection.execute(query.order_by(materializations.c.id.desc()))]

    def materialization(self, key: str, number: int) -> Materialization | None:
        query = sa.select(materializations).where(self._of(materializations, key), materializations.c.id == number)
        row = self._connection.execute(query).first()
        return _materialization(row) if row else None

    def borrowers(self) -> list[tuple[Materialization, bool]]:
        """Each materialization that reads another asset's datasets, and whether it is a latest."""
        query = sa.select(materializations, latests.c.checked_at).outerjoin(latests)
        rows = self._connection.execute(query.where(self._of(materializations), materializations.c.borrows))
        return [(_materialization(row), row.checked_at is not None) for row in rows]

    def latest_ids(self, key: str, partition: str | None = None) -> dict[str, int]:
        query = sa.select(latests.c.partition, latests.c.materialization).where(self._of(latests, key, partition))
        return {row.partition: row.materialization for row in self._connection.execute(query)}

    def add(self, key: str, partition: str, content: Content, consumed: Consumed, run: int, parent: int | None) -> int:
        """Record a materialization. It stays quarantined until `commit`."""
        now, table = time.time(), content.version.table
        insert = materializations.insert().values(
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
        return int(self._connection.execute(insert.returning(materializations.c.id)).scalar_one())

    def commit(self, number: int, parent: int | None) -> None:
        """Make it the newest in commit order."""
        update = environments.update().where(environments.c.id == self._environment)
        update = update.values(sequence=environments.c.sequence + 1)
        sequence = self._connection.execute(update.returning(environments.c.sequence)).scalar_one()
        self._update([number], sequence=sequence, parent=parent)

    def confirm(self, found: Materialization, consumed: Consumed, content: Content) -> None:
        """Note that it also follows from these inputs."""
        sets = [*(each for each in found.input_sets if not same_inputs(each, consumed)), consumed][-_MAX_INPUT_SETS:]
        self._update(
            [found.id], input_sets=list(map(_dump_consumed, sets)), content=dump(content), verified_at=time.time()
        )

    def verify(self, numbers: Sequence[int], checked_at: float) -> None:
        self._update(numbers, verified_at=time.time())
        for chunk in _chunks(numbers):
            self._connection.execute(
                latests.update().where(latests.c.materialization.in_(chunk)).values(checked_at=checked_at)
            )

    def mark_rolled_back(self, numbers: Sequence[int], rolled_back: bool = True) -> None:
        self._update(numbers, rolled_back=rolled_back)

    def point(self, key: str, partition: str, number: int, consumed: Consumed, checked_at: float) -> None:
        self.unpoint(key, partition)
        values = {"materialization": number, "consumed": _dump_consumed(consumed), "checked_at": checked_at}
        self._connection.execute(
            latests.insert().values(environment=self._environment, asset=key, partition=partition, **values)
        )

    def unpoint(self, key: str, partition: str | None) -> None:
        """Remove one latest, or with None all of them."""
        self._connection.execute(latests.delete().where(self._of(latests, key, partition)))

    def remove(self, numbers: Sequence[int]) -> None:
        for chunk in _chunks(numbers):
            self._connection.execute(materializations.delete().where(materializations.c.id.in_(chunk)))

    def checkpoint(self, key: str, partition: str, token: str) -> Checkpoint | None:
        query = sa.select(checkpoints.c.content).where(
            self._of(checkpoints, key, partition), checkpoints.c.token == token
        )
        content = self._connection.scalar(query)
        return load(content, Checkpoint) if content else None

    def checkpoints(self, key: str) -> list[tuple[str | None, Checkpoint]]:
        rows = self._connection.execute(sa.select(checkpoints).where(self._of(checkpoints, key)))
        return [(row.storage, load(row.content, Checkpoint)) for row in rows]

    def save_checkpoint(self, key: str, partition: str, token: str, storage: str | None, content: Any) -> None:
        self.clear_checkpoint(key, partition)
        values = {"asset": key, "partition": partition, "token": token, "storage": storage, "content": content}
        self._connection.execute(checkpoints.insert().values(environment=self._environment, **values))

    def clear_checkpoint(self, key: str, partition: str | None) -> None:
        self._connection.execute(checkpoints.delete().where(self._of(checkpoints, key, partition)))

    def _update(self, numbers: Sequence[int], **values: Any) -> None:
        for chunk in _chunks(numbers):
            self._connection.execute(materializations.update().where(materializations.c.id.in_(chunk)).values(values))


def _chunks(items: Sequence[T]) -> Iterable[Sequence[T]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))


def _dump_consumed(consumed: Consumed) -> dict[str, Any]:
    return {key: dump(ref) for key, ref in consumed.items()}


def _materialization(row: sa.Row[Any]) -> Materialization:
    return load(dict(row._mapping), Materialization)
