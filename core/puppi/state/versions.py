"""Reads materializations and latests, and keeps each asset's metadata, commit numbers and checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import sqlalchemy as sa

from puppi.data.records import dump, load
from puppi.data.versions import Ref
from puppi.protocol.assignments import Checkpoint
from puppi.state.records import AssetMetadata, AssetState, Latest, Materialization
from puppi.state.schema import assets, checkpoints, latests, materializations
from puppi.state.statements import Statements, Where, chunks

_LATESTS = sa.select(materializations, latests.c.consumed, latests.c.checked_at).join(latests)
_TAKE_COMMITS = (
    assets.update().values(next_commit=assets.c.next_commit + sa.bindparam("count")).returning(assets.c.next_commit)
)
_BORROWERS = (
    sa.select(materializations, latests.c.checked_at)
    .outerjoin(latests)
    .where(materializations.c.borrows, sa.cast(materializations.c.content, sa.Text).contains(sa.bindparam("prefix")))
)
# The key under which `AssetMetadata.partition_set` is stored.
_PARTITION_SET = "whole"


class Versions(Statements):
    def keys(self) -> list[str]:
        """List every asset that has ever had an attempt."""
        return sorted(row.asset for row in self._find(assets, self._here()))

    def assets(self, keys: Sequence[str]) -> dict[str, AssetState]:
        return self._states(keys)

    def one_partition(self, key: str, partition: str) -> AssetState:
        """Read an asset's state with only the latest of one slot."""
        return self._states([key], partition=partition)[key]

    def _states(self, keys: Sequence[str], **where: str) -> dict[str, AssetState]:
        found: dict[str, dict[str | None, Latest]] = {key: {} for key in keys}
        metadata: dict[str, AssetMetadata] = {}
        for chunk in chunks(list(found)):
            for row in self._where(_LATESTS, latests, self._here(asset=chunk, **where)):
                latest = Latest(_materialization(row), load(row.consumed, dict[str, Ref]), row.checked_at)
                found[row.asset][latest.materialization.label] = latest
            metadata |= {row.asset: _metadata(row) for row in self._find(assets, self._here(asset=chunk))}
        return {key: AssetState(key, held, metadata.get(key, AssetMetadata())) for key, held in found.items()}

    def metadata(self, key: str) -> AssetMetadata:
        return next(map(_metadata, self._find(assets, self._here(asset=key))), AssetMetadata())

    def set_metadata(self, key: str, metadata: AssetMetadata) -> None:
        stored = dump(metadata)
        stored[_PARTITION_SET] = stored.pop("partition_set")
        if not self._set(assets, self._here(asset=key), facts=stored):
            self._add(assets, environment=self._environment, asset=key, next_commit=1, facts=stored)

    def update_metadata(self, key: str, **fields: Any) -> None:
        self.set_metadata(key, attrs.evolve(self.metadata(key), **fields))

    def pending_names(self) -> list[str]:
        """List the assets whose stable name may not have followed their latest."""
        return [row.asset for row in self._find(assets, self._here()) if row.facts.get("name_pending")]

    def take_commits(self, key: str, count: int) -> int:
        """Set aside `count` commit numbers, and return the first. Even a killed attempt's are never given again."""
        return int(self._where(_TAKE_COMMITS, assets, self._here(asset=key), count=count).scalar_one()) - count

    def return_commits(self, key: str, first: int, count: int, used: int) -> None:
        """Give back unused numbers, if none were taken since, so that a table's ranges stay few."""
        self._set(assets, self._here(asset=key, next_commit=first + count), next_commit=first + used)

    def history(self, key: str) -> list[Materialization]:
        """List an asset's materializations, newest first."""
        return self._newest_first(self._here(asset=key))

    def partition_history(self, key: str, partition: str) -> list[Materialization]:
        """List the materializations of one slot, newest first."""
        return self._newest_first(self._here(asset=key, partition=partition))

    def materialization(self, key: str, number: int) -> Materialization | None:
        return next(iter(self._newest_first(self._here(asset=key, id=number))), None)

    def _newest_first(self, where: Where) -> list[Materialization]:
        return sorted(map(_materialization, self._find(materializations, where)), key=lambda each: -each.id)

    def borrowers(self, prefix: str) -> list[tuple[Materialization, bool]]:
        """List each view or delivery that may read datasets with this prefix, and whether it is a latest."""
        rows = self._where(_BORROWERS, materializations, self._here(), prefix=prefix)
        return [(_materialization(row), row.checked_at is not None) for row in rows]

    def latest_ids(self, key: str) -> dict[str, int]:
        """Return the id of each of an asset's latests, by slot."""
        return {row.partition: row.materialization for row in self._find(latests, self._here(asset=key))}

    def delete(self, numbers: Sequence[int]) -> None:
        """Delete materializations. The schema refuses one that is a latest."""
        for chunk in chunks(numbers):
            self._delete(materializations, {"id": chunk})

    def checkpoint(self, key: str, partition: str, token: str) -> Checkpoint | None:
        rows = self._find(checkpoints, self._here(asset=key, partition=partition, token=token))
        return load(rows[0].content, Checkpoint) if rows else None

    def checkpoints(self, key: str) -> list[Checkpoint]:
        return [load(row.content, Checkpoint) for row in self._find(checkpoints, self._here(asset=key))]

    def save_checkpoint(self, key: str, partition: str, token: str, storage: str | None, content: Any) -> None:
        self.clear_checkpoint(key, partition)
        values = {"asset": key, "partition": partition, "token": token, "storage": storage, "content": content}
        self._add(checkpoints, environment=self._environment, **values)

    def clear_checkpoint(self, key: str, partition: str) -> None:
        self._delete(checkpoints, self._here(asset=key, partition=partition))

    def clear_all_checkpoints(self, key: str) -> None:
        self._delete(checkpoints, self._here(asset=key))


def _metadata(row: sa.Row[Any]) -> AssetMetadata:
    return load({**row.facts, "partition_set": row.facts.get(_PARTITION_SET)}, AssetMetadata)


def _materialization(row: sa.Row[Any]) -> Materialization:
    return load(row._asdict(), Materialization)
