"""Notices that a storage has moved on without this state, as after a restore from a backup, or in a copied project.

Each change to an asset advances a `Mark`, in the state and then in the storage. A state that finds a later mark than
its own starts a new generation of the asset's datasets, and never again writes to or removes those of an earlier one.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from puppi.data.tables import Part
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError, refuse_newer
from puppi.spi.storage import Storage
from puppi.state.records import AssetMetadata, Mark, Materialization

FORMAT = 1
# No dataset of the first generation has this letter after its asset's prefix.
_GENERATION, _GENERATION_LENGTH = "g", 6


def advanced(mark: Mark) -> Mark:
    return Mark(mark.count + 1, uuid.uuid4().hex[:12])


def generation_of(dataset: str, prefix: str) -> str:
    """Return the generation of a dataset whose name starts with its asset's prefix."""
    rest = dataset.removeprefix(prefix)
    return rest[:_GENERATION_LENGTH] if rest.startswith(_GENERATION) else ""


@attrs.frozen(eq=False)
class StoredMark:
    """An asset's mark on the storage of the connection `name`. Only the holder of the asset's lock may claim it."""

    workspace: Workspace
    key: str
    name: str
    storage: Storage

    def claim(self, metadata: AssetMetadata, latests: Iterable[Materialization]) -> AssetMetadata:
        """Make sure that the generation which the metadata names is this state's alone, and return the metadata."""
        found = self._read(metadata)
        if self._has_moved_on(found, metadata, latests):
            generation = (_GENERATION + uuid.uuid4().hex)[:_GENERATION_LENGTH]
            with self.workspace.store.writing() as state:
                if state.versions.metadata(self.key).mark != metadata.mark:
                    # It is the caller that is out of date, as after its lock lapsed, and so it can move nothing.
                    return metadata
                state.versions.update_metadata(self.key, generation=generation)
            metadata = attrs.evolve(metadata, generation=generation)
        elif found == self._of(metadata) or (found is None and self.name not in metadata.storages):
            return metadata
        self.write(metadata)
        return metadata

    def has_moved_on(self, metadata: AssetMetadata, latests: Iterable[Materialization]) -> bool:
        """Say whether `claim` would start a new generation."""
        return self._has_moved_on(self._read(metadata), metadata, latests)

    def expect_no_copy(self, metadata: AssetMetadata) -> None:
        """Raise if the mark shows this project to be a copy of one that still uses the storage."""
        self._read(metadata)

    def write(self, metadata: AssetMetadata) -> None:
        # A mark that lags is safe, and the next claim writes it again.
        with contextlib.suppress(PuppiError):
            self.storage.write_mark(self._prefix(metadata), json.dumps(self._of(metadata)))

    def warning(self) -> str:
        return (
            f"The storage {self.name!r} has changes to {self.key} that this state does not know: the state is from a "
            f"backup, or a copy of the project has run. Their data is left alone, and {self.key} goes on without it. "
            "If the other state is the right one, put it back. If it is gone, `puppi gc --reclaim` frees its data."
        )

    def _prefix(self, metadata: AssetMetadata) -> str:
        return self.workspace.data_prefix(self.key, metadata) + metadata.generation

    def _of(self, metadata: AssetMetadata) -> dict[str, Any]:
        file = self.workspace.store.file
        where = {"state": file and str(file.absolute()), "place": self.workspace.place_of(self.name)}
        return {"format": FORMAT, "count": metadata.mark.count, "token": metadata.mark.token, **where}

    def _read(self, metadata: AssetMetadata) -> dict[str, Any] | None:
        try:
            found = dict(json.loads(self.storage.read_mark(self._prefix(metadata)) or ""))
        except ValueError:
            # There is none, or a power cut left it empty.
            return None
        refuse_newer(f"The mark of {self.key} on {self.name!r}", found.get("format"), FORMAT)
        ours = self._of(metadata)
        # With another place, the storage was copied too, and so is not shared.
        if found["state"] != ours["state"] and found["place"] == ours["place"] and self._is_in_use(found["state"]):
            raise PuppiError(
                f"This project is a copy of the one whose state is {found['state']}, and both use the storage "
                f"{self.name!r}, so nothing was changed. To use both, bind this one to another place, or name another "
                "environment in its bindings. If this one replaces the other, remove or rename that state."
            )
        return found

    def _has_moved_on(
        self, found: dict[str, Any] | None, metadata: AssetMetadata, latests: Iterable[Materialization]
    ) -> bool:
        if found:
            mark = metadata.mark
            return bool(found["count"] > mark.count or (found["count"] == mark.count and found["token"] != mark.token))
        # With no mark, the sign is a commit number that this state has not given out.
        prefix = self.workspace.data_prefix(self.key, metadata)
        parts = (part for each in latests if each.version.storage == self.name for part in each.table.parts)
        # A destination's versions name its upstream's datasets.
        own = {part.dataset for part in parts if part.commits and part.dataset.startswith(prefix)}
        shared = {dataset for dataset in own if generation_of(dataset, prefix) == metadata.generation}
        if not shared:
            return False
        with self.workspace.store.reading() as state:
            number = state.versions.next_commit(self.key)
        return any(self.storage.exists([Part(dataset, (), ((number, number),))]) for dataset in shared)

    def _is_in_use(self, other: str | None) -> bool:
        """Say whether another file than this state's holds this same environment."""
        ours = self.workspace.store.file
        with contextlib.suppress(OSError, sqlite3.Error):
            if other and not (ours and ours.samefile(other)):
                with contextlib.closing(sqlite3.connect(f"{Path(other).as_uri()}?mode=ro", uri=True)) as database:
                    query = "select 1 from environments where id = ?"
                    return bool(database.execute(query, [self.workspace.environment.id]).fetchone())
        return False
