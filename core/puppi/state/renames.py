"""The statements that give an asset's records another key, or remove them for good."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import attrs
import sqlalchemy as sa

from puppi.state.records import AssetMetadata, PartitionSet
from puppi.state.schema import assets, attempts, checkpoints, latests, logs, materializations, moves, runs
from puppi.state.statements import Statements
from puppi.state.versions import Versions

T = TypeVar("T")


def with_keys(consumed: Mapping[str, T], new_keys: Mapping[str, str]) -> dict[str, T]:
    """Return what was read of each input, under the inputs' new keys."""
    renamed = {new_keys[key]: ref for key, ref in consumed.items() if key in new_keys}
    return {**{key: ref for key, ref in consumed.items() if key not in new_keys}, **renamed}


def with_input_keys(metadata: AssetMetadata, new_keys: Mapping[str, str]) -> AssetMetadata:
    """Return a reader's metadata, with the new keys of its inputs."""

    def partition_set(built: PartitionSet | None) -> PartitionSet | None:
        return built and attrs.evolve(built, consumed=with_keys(built.consumed, new_keys))

    former = metadata.former
    return attrs.evolve(
        metadata,
        partition_set=partition_set(metadata.partition_set),
        former=former and attrs.evolve(former, partition_set=partition_set(former.partition_set)),
        dropped_reads=tuple(
            (place, tuple(with_keys(each, new_keys) for each in sets)) for place, sets in metadata.dropped_reads
        ),
    )


class Renames(Statements):
    def rename(self, old: str, new: str) -> None:
        """Give all that is recorded of `old` to `new`, which has no versions. No data moves."""
        versions = Versions(self._connection, self._environment)
        was, blank = versions.metadata(old), versions.metadata(new)
        numbers = {new: versions.next_commit(old), old: versions.next_commit(new)}
        # The two records change places, so that no two keys ever have one stem.
        former_keys = tuple(key for key in (*was.former_keys, old) if key != new)
        names = tuple(key for key in (*was.former_names, old) if key != new)
        heir = attrs.evolve(was, stem=was.stem or old, former_keys=former_keys, former_names=names, name_pending=True)
        versions.set_metadata(new, heir)
        # If attempts under the new key have left data, gc must still find that.
        is_gone = blank.gone or not blank.storages
        versions.set_metadata(old, attrs.evolve(blank, stem=blank.stem or new, gone=is_gone, renamed_to=new))
        for key, number in numbers.items():
            self._set(assets, self._here(asset=key), next_commit=number)
        versions.clear_all_checkpoints(new)
        for table in (materializations, latests, checkpoints):
            self._set(table, self._here(asset=old), asset=new)
        ours = sa.select(runs.c.id).where(runs.c.environment == self._environment)
        for table in (attempts, logs, moves):
            self._connection.execute(
                table.update().where(table.c.asset == old, table.c.run.in_(ours)).values(asset=new)
            )
        self._rename_in_others(versions, old, new)

    def forget(self, key: str) -> None:
        """Remove an asset's versions. What keeps the names and numbers of its datasets unique stays."""
        versions = Versions(self._connection, self._environment)
        for table in (latests, materializations, checkpoints):
            self._delete(table, self._here(asset=key))
        for other, metadata in versions.all_metadata().items():
            if metadata.renamed_to == key:
                versions.update_metadata(other, renamed_to="")
        was = versions.metadata(key)
        kept = {name: getattr(was, name) for name in ("stem", "mark", "generation", "storages")}
        versions.set_metadata(key, AssetMetadata(**kept, rewinds=was.rewinds + 1, gone=True))

    def _rename_in_others(self, versions: Versions, old: str, new: str) -> None:
        new_keys = {old: new}
        for key, metadata in versions.all_metadata().items():
            renamed = with_input_keys(metadata, new_keys)
            if metadata.renamed_to == old:
                renamed = attrs.evolve(renamed, renamed_to=new)
            if renamed != metadata:
                versions.set_metadata(key, renamed)
        for row in self._find(latests, self._here()):
            if old in row.consumed:
                place = self._here(asset=row.asset, partition=row.partition)
                self._set(latests, place, consumed=with_keys(row.consumed, new_keys))
        for row in self._find(materializations, self._here()):
            changes: dict[str, Any] = {}
            if any(old in each for each in row.input_sets):
                changes["input_sets"] = [with_keys(each, new_keys) for each in row.input_sets]
            if old in (followers := row.content.get("followers", ())):
                changes["content"] = row.content | {"followers": [new_keys.get(key, key) for key in followers]}
            if changes:
                self._set(materializations, {"id": row.id}, **changes)
