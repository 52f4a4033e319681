"""Reads materializations and latests, and keeps each asset's metadata, commit numbers and checkpoints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import sqlalchemy as sa

from puppi.data.records import dump, load
from puppi.data.versions import Ref
from puppi.protocol.assignments import Checkpoint
from puppi.state.records import AssetMetadata, AssetState, Fold, Latest, Materialization, SavedCheckpoint, label_of
from puppi.state.schema import assets, checkpoints, latests, materializations
from puppi.state.statements import Statements, Where, chunks

# The key is the latest's, since a preview may have another one for a version of its base.
_LATESTS = sa.select(
    *(each for each in materializations.c if each.name != "asset"),
    *(latests.c[name] for name in ("asset", "consumed", "checked_at")),
).select_from(materializations.join(latests))
_ANY = sa.select(materializations.c.id).limit(1)
_HELD = sa.select(materializations.c.id).join(latests).where(latests.c.environment != materializations.c.environment)
_TAKE_COMMITS = (
    assets.update().values(next_commit=assets.c.next_commit + sa.bindparam("count")).returning(assets.c.next_commit)
)
_BORROWERS = (
    sa.select(materializations, latests.c.checked_at)
    .outerjoin(latests)
    .where(materializations.c.borrows, sa.cast(materializations.c.content, sa.Text).contains(sa.bindparam("prefix")))
)
_FOLDS = (
    sa.select(
        sa.func.max(latests.c.sequence).label("newest"),
        sa.func.count().label("partitions"),
        sa.func.sum(latests.c.row_count).label("row_count"),
        sa.func.min(latests.c.partition).label("first_slot"),
        sa.func.min(latests.c.sequence).label("first_sequence"),
        sa.func.aggregate_strings(sa.cast(latests.c.materialization, sa.Text), ",").label("ids"),
        sa.func.aggregate_strings(sa.cast(latests.c.commit_number, sa.Text), ",").label("commits"),
    )
    .where(latests.c.partition.not_in(sa.bindparam("slots", expanding=True)))
    .group_by(latests.c.shape)
)
_SLOTS = sa.select(latests.c.partition).where(latests.c.sequence > sa.bindparam("after"))
_COUNTS = sa.select(latests.c.asset, sa.func.count().label("latests")).group_by(latests.c.asset)
# The key under which `AssetMetadata.partition_set` is stored.
_PARTITION_SET = "whole"


class Versions(Statements):
    def keys(self) -> list[str]:
        """List every asset that has ever had an attempt, but for those that were dropped or renamed since."""
        return sorted(row.asset for row in self._find(assets, self._here()) if not row.facts.get("gone"))

    def assets(self, keys: Sequence[str], windows: Mapping[str, Sequence[str]] | None = None) -> dict[str, AssetState]:
        """Read the state of some assets. One that is in `windows` has only those slots' partitions, and folds."""
        windows = windows or {}
        found: dict[str, dict[str | None, Latest]] = {key: {} for key in keys}
        for chunk in chunks([key for key in found if key not in windows]):
            for latest in self._latests(asset=chunk):
                found[latest.materialization.asset][latest.materialization.label] = latest
        found |= {key: self.latests_at(key, ["", *slots]) for key, slots in windows.items()}
        folds = {key: self._folds(key, ["", *slots]) for key, slots in windows.items()}
        rows = (row for chunk in chunks(list(found)) for row in self._find(assets, self._here(asset=chunk)))
        metadata = {row.asset: _metadata(row) for row in rows}
        return {
            key: AssetState(key, held, metadata.get(key, AssetMetadata()), folds.get(key, ()))
            for key, held in found.items()
        }

    def latests_at(self, key: str, slots: Sequence[str]) -> dict[str | None, Latest]:
        """Read an asset's latests in some slots, by label."""
        found = (latest for chunk in chunks(slots) for latest in self._latests(asset=key, partition=chunk))
        return {latest.materialization.label: latest for latest in found}

    def _latests(self, **where: str | list[str]) -> list[Latest]:
        rows = self._where(_LATESTS, latests, self._here(**where))
        return [Latest(_materialization(row), load(row.consumed, dict[str, Ref]), row.checked_at) for row in rows]

    def _folds(self, key: str, slots: Sequence[str]) -> tuple[Fold, ...]:
        rows = {row.newest: row for row in self._where(_FOLDS, latests, self._here(asset=key), slots=list(slots))}
        samples = (
            each.materialization for chunk in chunks(list(rows)) for each in self._latests(asset=key, sequence=chunk)
        )
        return tuple(
            Fold(
                sample=sample,
                count=(row := rows[sample.sequence]).partitions,
                row_count=int(row.row_count),
                first_label=label_of(row.first_slot) or "",
                first_sequence=row.first_sequence,
                listed_ids=row.ids,
                listed_commits=row.commits,
            )
            for sample in samples
        )

    def slots(self, key: str, after: int = 0) -> list[str]:
        """List the slots of an asset's partitions whose latests come after a place in commit order."""
        return list(self._where(_SLOTS, latests, self._here(asset=key), after=after).scalars())

    def counts(self, keys: Sequence[str]) -> dict[str, int]:
        """Count the latests of each of these assets that has any."""
        rows = (row for chunk in chunks(keys) for row in self._where(_COUNTS, latests, self._here(asset=chunk)))
        return {row.asset: row.latests for row in rows}

    def metadata(self, key: str) -> AssetMetadata:
        return next(map(_metadata, self._find(assets, self._here(asset=key))), AssetMetadata())

    def set_metadata(self, key: str, metadata: AssetMetadata) -> None:
        stored = dump(metadata)
        stored[_PARTITION_SET] = stored.pop("partition_set")
        if not self._set(assets, self._here(asset=key), facts=stored):
            self._add(assets, environment=self._environment, asset=key, next_commit=1, facts=stored)

    def update_metadata(self, key: str, **fields: Any) -> None:
        self.set_metadata(key, attrs.evolve(self.metadata(key), **fields))

    def all_metadata(self) -> dict[str, AssetMetadata]:
        return {row.asset: _metadata(row) for row in self._find(assets, self._here())}

    def restamp(self, key: str, former: str, code_version: str) -> None:
        """Give a new code version to those of an asset's materializations that have the `former` one."""
        for row in self._find(materializations, self._here(asset=key)):
            if row.content["code_version"] == former:
                self._set(materializations, {"id": row.id}, content={**row.content, "code_version": code_version})

    def next_commit(self, key: str) -> int:
        """Return the first commit number that this state has not given out."""
        return next((row.next_commit for row in self._find(assets, self._here(asset=key))), 1)

    def take_commits(self, key: str, count: int) -> int:
        """Set aside `count` commit numbers, and return the first. Even a killed attempt's are never given again."""
        return int(self._where(_TAKE_COMMITS, assets, self._here(asset=key), count=count).scalar_one()) - count

    def return_commits(self, key: str, first: int, count: int, used: int) -> None:
        """Give back unused numbers, if none were taken since, so that a table's ranges stay few."""
        self._set(assets, self._here(asset=key, next_commit=first + count), next_commit=first + used)

    def history(self, key: str) -> list[Materialization]:
        """List an asset's materializations, newest first."""
        return self._newest_first(self._here(asset=key))

    def has_versions(self, key: str) -> bool:
        return self._where(_ANY, materializations, self._here(asset=key)).first() is not None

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

    def held_elsewhere(self, key: str) -> set[int]:
        """Return the ids in an asset's history that are not this environment's alone to remove: those of previews."""
        return set(self._where(_HELD, materializations, self._here(asset=key)).scalars())

    def delete(self, numbers: Sequence[int]) -> None:
        """Delete materializations. The schema refuses one that is a latest."""
        for chunk in chunks(numbers):
            self._delete(materializations, self._here(id=chunk))

    def checkpoint(self, key: str, partition: str, token: str) -> Checkpoint | None:
        rows = self._find(checkpoints, self._here(asset=key, partition=partition, token=token))
        return load(rows[0].content, Checkpoint) if rows else None

    def checkpoints(self, key: str) -> list[Checkpoint]:
        return [load(row.content, Checkpoint) for row in self._find(checkpoints, self._here(asset=key))]

    def saved_checkpoints(self, key: str) -> list[SavedCheckpoint]:
        rows = self._find(checkpoints, self._here(asset=key))
        return [SavedCheckpoint(row.partition, row.token, row.storage, load(row.content, Checkpoint)) for row in rows]

    def save_checkpoint(self, key: str, partition: str, token: str, storage: str | None, content: Any) -> None:
        self.clear_checkpoint(key, partition)
        values = {"asset": key, "partition": partition, "token": token, "storage": storage, "content": content}
        self._add(checkpoints, environment=self._environment, **values)

    def clear_checkpoint(self, key: str, partition: str) -> None:
        self._delete(checkpoints, self._here(asset=key, partition=partition))

    def clear_all_checkpoints(self, key: str) -> None:
        self._delete(checkpoints, self._here(asset=key))


def _metadata(row: sa.Row[Any]) -> AssetMetadata:
    # Only what 0.1.0 stored lacks the key `unstamped`.
    return load({"unstamped": True, **row.facts, "partition_set": row.facts.get(_PARTITION_SET)}, AssetMetadata)


def _materialization(row: sa.Row[Any]) -> Materialization:
    return load(row._asdict(), Materialization)
