"""Removes what still holds erased rows once no latest shows them: old versions, quotes in the state, and data."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from puppi.data.columns import COMMIT
from puppi.data.json_text import to_json
from puppi.data.tables import Part, add_commits
from puppi.data.versions import Consumed, Ref
from puppi.engine.erasure.gaps import other_state_gap, unremovable_gap
from puppi.engine.erasure.holdings import count_rows, unkept_rows
from puppi.engine.erasure.kept_rows import judge_kept_rows
from puppi.engine.erasure.progress import Progress
from puppi.engine.erasure.traces import is_cleaned_in_place, match_of
from puppi.engine.erasure.watermarks import Lowering, heirs_of
from puppi.engine.versions.marks import StoredMark, generation_of
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import AssetLock, Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.spi.executor import Cancelled
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage, dialect_of
from puppi.sql.relations import parts_sql
from puppi.state.records import Materialization
from puppi.state.store import Transaction

# How long to wait for those who began to read before the old versions went.
READER_SECONDS = 10.0
_READS_KEPT = 30


@attrs.frozen(eq=False)
class Leftovers:
    """The last steps of an erasure. Each is safe to repeat."""

    workspace: Workspace
    manifest: Manifest
    storages: Storages
    progress: Progress
    cancel: threading.Event

    def remove(self) -> None:
        keys = self.progress.keys
        self._drop_borrowers()
        for key in reversed(keys):
            with self.workspace.lock(key, self.cancel) as lock:
                self._drop_versions(lock)
        self._wait_for_readers()
        held = []
        for key in reversed(keys):
            with self.workspace.lock(key, self.cancel) as lock:
                self._clear_quotes(key)
                held += self._sweep(lock)
        if held:
            raise PuppiError(
                f"The old data in {', '.join(held)} could not be dropped. Something is reading it, or depends on it, "
                "as a view of your own would. End or drop that."
            )

    def _publisher(self, lock: AssetLock) -> Publisher:
        state, asset = self.workspace.store.states([lock.key])[lock.key], self.manifest.by_key.get(lock.key)
        role = state.newest.content.role if state.newest else asset.role if asset else Role.MODEL
        return Publisher(self.workspace, lock, self.storages, state, role)

    def _drop_borrowers(self) -> None:
        """Drop the views and deliveries over these assets' data that are no longer downstream, or are retired."""
        keys, found = self.progress.keys, dict[str, set[int]]()
        with self.workspace.store.reading() as state:
            for key in keys:
                for borrower, _ in state.versions.borrowers(self.workspace.data_prefix(key)):
                    found.setdefault(borrower.asset, set()).add(borrower.id)
        for key in sorted(found.keys() - keys):
            with self.workspace.lock(key, self.cancel) as lock:
                self._publisher(lock).rewrite(dropped=found[key])
                with self.workspace.store.writing() as state:
                    state.quotes.clear(key, lambda row: False)

    def _drop_versions(self, lock: AssetLock) -> None:
        erasure, publisher, history = self.progress.erasure, self._publisher(lock), self.workspace.history(lock.key)
        if any(map(self.progress.must_go, publisher.state.samples)):
            raise PuppiError(f"The latest of {lock.key} has gone back to a version from before the erasure.")
        lowering = Lowering(dict(erasure.watermarks), heirs_of(self.manifest, erasure.asset))
        dropped = {found.id for found in history if self.progress.must_go(found)}
        # The asset's own versions have theirs already, and a later one may have come by the same value anew.
        kept = [
            found
            for found in history
            if found.id not in dropped and (found.id <= erasure.floor or found.run in erasure.runs)
        ]
        changed = [new for old in kept if old.asset != erasure.asset and (new := lowering.of_version(old)) != old]
        gone = [found for found in history if found.id in dropped and not found.partition]
        reads = [(m.sequence, tuple(map(_places, m.input_sets))) for m in gone if m.sequence]

        def note_reads(state: Transaction) -> None:
            known = sorted([*state.versions.metadata(lock.key).dropped_reads, *reads], key=lambda each: each[0])
            state.versions.update_metadata(lock.key, dropped_reads=tuple(known[-_READS_KEPT:]))

        if dropped or changed:
            publisher.rewrite(changed, dropped, consumed=lowering.of_consumed, also=note_reads)

    def _wait_for_readers(self) -> None:
        def pins() -> set[int]:
            with self.workspace.store.reading() as state:
                return state.journal.pins_on(self.progress.keys)

        earlier, deadline = pins(), time.monotonic() + READER_SECONDS
        while earlier & pins():
            if time.monotonic() > deadline:
                raise PuppiError("A run or a query that began earlier may still be reading the old data. Let it end.")
            if self.cancel.wait(0.1):
                raise Cancelled("The run was cancelled.")

    def _clear_quotes(self, key: str) -> None:
        history = self.workspace.history(key)
        stays = self._stays(history) if key == self.progress.erasure.asset else lambda row: False
        # A history model that was late may have read the rows even in the erasure's own run.
        is_rebuilt = key in self.progress.keys[1:] and not is_cleaned_in_place(self.manifest.by_key[key])
        built = {found.id for found in history if is_rebuilt and self.progress.has_built(found)}
        with self.workspace.store.writing() as state:
            state.quotes.clear(key, stays, built)
            state.quotes.forget_keys(key)

    def _stays(self, history: Sequence[Materialization]) -> Callable[[dict[str, Any]], bool]:
        """Return the test of whether a row that one of the asset's checks kept is known not to match."""
        with self.workspace.store.reading() as state:
            rows = state.quotes.kept_rows(self.progress.erasure.asset)
        bound, verdicts = self.workspace.bound_connections(self.manifest), {}
        if found := next((each for each in history if each.version.storage in bound), None):
            storage = self.storages.get(found.version.storage, found.content.role)
            verdicts = judge_kept_rows(storage, match_of(self.progress.erasure), rows)
        return lambda row: verdicts.get(to_json(row)) is False

    def _sweep(self, lock: AssetLock) -> list[str]:
        """Remove all of an asset's data that no version needs, and list the datasets that would not go."""
        key, workspace, publisher = lock.key, self.workspace, self._publisher(lock)
        if publisher.state.metadata.name_pending:
            publisher.repair_name()
        prefix, history = workspace.data_prefix(key), workspace.history(key)
        kept, metadata = self._kept_parts(key), publisher.state.metadata
        asset, bound = self.manifest.by_key.get(key), workspace.bound_connections(self.manifest)
        roles = dict.fromkeys([*([asset.role] if asset else []), *(found.content.role for found in history)] or Role)
        names = [name for name in metadata.storages if name in bound]
        sessions = {
            id(each): (name, each) for name in names for role in roles if (each := self.storages.get(name, role))
        }
        held = []
        for name, storage in sessions.values():
            found = [dataset for dataset in storage.datasets() if dataset.startswith(prefix)]
            if not found:
                continue
            metadata = StoredMark(workspace, key, name, storage).claim(metadata, history)
            ours = {dataset for dataset in found if generation_of(dataset, prefix) == metadata.generation}
            if len(ours) < len(found):
                self.progress.note([other_state_gap(key, len(found) - len(ours))])
            for dataset in sorted(ours):
                if dataset not in kept:
                    storage.drop(dataset)
                elif not _trim(storage, kept[dataset]):
                    self.progress.note([unremovable_gap(key, name)])
            held += [f"{dataset} on {name!r}" for dataset in storage.datasets() if dataset in ours - kept.keys()]
        return held

    def _kept_parts(self, key: str) -> dict[str, Part]:
        """Return, for each dataset that a version or a checkpoint needs, one part with all the commits that they do."""
        with self.workspace.store.reading() as state:
            borrowers = [found for found, _ in state.versions.borrowers(self.workspace.data_prefix(key))]
            versions, checkpoints = [*state.versions.history(key), *borrowers], state.versions.checkpoints(key)
        parts = [part for found in versions for part in (*found.table.stored_parts(), *found.version.ledger)]
        groups: dict[str, list[Part]] = {}
        for part in (*parts, *(part for checkpoint in checkpoints for part in checkpoint.parts)):
            groups.setdefault(part.dataset, []).append(part)
        spans = {name: tuple(span for part in group for span in part.commits or ()) for name, group in groups.items()}
        return {
            name: attrs.evolve(group[0], commits=add_commits((), spans[name]) or None) for name, group in groups.items()
        }


def _places(consumed: Consumed) -> Consumed:
    return {key: Ref(ref.id, ref.sequence) for key, ref in consumed.items()}


def _trim(storage: Storage, part: Part) -> bool:
    """Leave in a shared dataset only a part's commits, even where others share their file. Say whether it could."""
    if not part.commits:
        return True
    storage.prune(part.dataset, part.commits)
    # A dataset of partitions has the same name on each storage that the asset has had.
    singles = [attrs.evolve(part, commits=(span,)) for span in part.commits]
    held = [part] if storage.exists([part]) else [each for each in singles if storage.exists([each])]
    if not any(count_rows(storage, unkept_rows(storage, each, part.commits)) for each in held):
        return True
    storage.remove_rows(part, parts_sql(dialect_of(storage), storage, (), [COMMIT]), [COMMIT.name])
    storage.prune(part.dataset, part.commits)
    return not any(count_rows(storage, unkept_rows(storage, each, part.commits)) for each in held)
