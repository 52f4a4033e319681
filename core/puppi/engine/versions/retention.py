"""Removes what nothing needs: old versions, orphaned data, replaced rows, small files and old runs."""

from __future__ import annotations

import bisect
import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import attrs

from puppi.data.tables import Commits, Table, add_commits
from puppi.engine.versions.holds import held_ids
from puppi.engine.versions.marks import StoredMark, generation_of
from puppi.engine.versions.renames import pending_renames
from puppi.engine.versions.replaced_rows import needs_every_delta, remove_replaced_rows
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest, Retention
from puppi.spi.sessions import Storages
from puppi.spi.storage import Storage
from puppi.state.database import StateFull
from puppi.state.records import Materialization, scheme_in, scheme_of
from puppi.state.store import Transaction

RUN_DAYS = 30
QUARANTINED_KEPT = 3
# A run merges small files once there are this many. `puppi gc` merges any two.
_ROUTINE_PIECES = 50
_DAY = 86_400
_log = logging.getLogger("puppi")


def expired(
    history: Sequence[Materialization],
    latests: Collection[int],
    retention: Retention | None,
    scheme: str | None,
    now: float,
) -> list[int]:
    """List the ids of the materializations to remove. A retired asset has no retention, and keeps only its latests."""
    counts: Counter[tuple[str, bool]] = Counter((m.partition, True) for m in history if m.id in latests)
    # A version from before a change of scheme comes after those of the partition that has had the most since.
    since = max(
        Counter(m.partition for m in history if m.published and m.scheme == scheme and not m.rolled_back).values(),
        default=0,
    )
    expired_ids = []
    # First in line is where a rollback would go, and last is what one has left.
    replaced = {m.parent for m in history if m.id in latests}
    for found in sorted(
        history, key=lambda m: (m.id in replaced, not m.rolled_back, m.sequence or 0, m.id), reverse=True
    ):
        if found.id not in latests:
            counts[found.partition, found.published] += 1
            place = counts[found.partition, found.published] + (
                since if found.published and found.scheme != scheme else 0
            )
            if retention is None or not _is_kept(found, place, retention, now):
                expired_ids.append(found.id)
    return expired_ids


def _is_kept(found: Materialization, place: int, retention: Retention, now: float) -> bool:
    if not found.published:
        return place <= QUARANTINED_KEPT
    young = retention.days is None or found.created_at >= now - retention.days * _DAY
    return young and place <= retention.versions


@attrs.frozen
class _Kept:
    """What is left of an asset once its expired versions have gone."""

    history: Sequence[Materialization]
    expired_ids: Sequence[int]
    # Its kept versions, and the views and deliveries that read it.
    tables: Sequence[Table]
    # By the dataset's name alone, since two connections may lead to one place.
    commits: dict[str, Commits | None]
    storages: Sequence[str]


@attrs.define
class GarbageCollector:
    """One pass of garbage collection. An asset that someone is building or reading is left for the next."""

    workspace: Workspace
    manifest: Manifest
    thorough: bool
    dry_run: bool = False
    # Whether to remove the data of other states too, which are then taken to be gone.
    reclaim: bool = False
    # The engines that have gone, whose pins a full disk may have left in the state.
    dead_owners: Collection[str] = ()
    reports: list[dict[str, Any]] = attrs.field(factory=list)
    _expired_ids: set[int] = attrs.field(factory=set)
    # The datasets of each session, by its `id`, in order. One that comes later is left for next time.
    _listings: dict[int, list[str]] = attrs.field(factory=dict)

    def collect(self, keys: Iterable[str]) -> None:
        self._listings.clear()
        place = {key: index for index, key in enumerate(self.manifest.by_key)}
        with self.workspace.storages(self.manifest) as storages:
            # Downstream first, since an expired view lets go of its inputs' data.
            for key in sorted(keys, key=lambda key: -place.get(key, len(place))):
                report = {
                    "asset": key,
                    "versions": 0,
                    "datasets": 0,
                    "pieces": 0,
                    "compacted": 0,
                    "replaced_rows": 0,
                    "left_alone": 0,
                    "busy": False,
                    "error": None,
                }
                self.reports.append(report)
                try:
                    with self.workspace.try_lock(key) as lock:
                        report["busy"] = not (lock and self._collect(key, storages, report))
                except PuppiError as error:
                    report["error"] = self.workspace.redactor.text(str(error))

    def expire_runs(self) -> int:
        with self.workspace.store.writing() as state:
            count = state.journal.expire(before := time.time() - RUN_DAYS * _DAY, dry_run=self.dry_run)
            if count and not self.dry_run:
                state.settings.expire_deployments(before)
            return count

    def _collect(self, key: str, storages: Storages, report: dict[str, Any]) -> bool:
        asset, prefix = self.manifest.by_key.get(key), self.workspace.data_prefix(key)
        if (kept := self._expire(key, report)) is None:
            return False
        bound = self.workspace.bound_connections(self.manifest)
        names = [name for name in kept.storages if name in bound]
        # A storage may keep each role apart, and the asset may have had another.
        roles = dict.fromkeys([*([asset.role] if asset else []), *(m.content.role for m in kept.history)] or Role)
        sessions = {id(each): (name, each) for name in names for role in roles if (each := storages.get(name, role))}
        for session, (name, storage) in sessions.items():
            if session not in self._listings:
                self._listings[session] = sorted(storage.datasets())
            listing = self._listings[session]
            found = listing[bisect.bisect_left(listing, prefix) : bisect.bisect_left(listing, f"{prefix}~")]
            ours = self._claim(StoredMark(self.workspace, key, name, storage), found, kept.history)
            report["left_alone"] += len(set(found) - set(ours) - kept.commits.keys())
            # Removing comes before rewriting, which needs room.
            for dataset in ours:
                if commits := kept.commits.get(dataset):
                    report["pieces"] += storage.prune(dataset, commits, dry_run=self.dry_run)
                elif dataset not in kept.commits:
                    report["datasets"] += 1
                    if not self.dry_run:
                        storage.drop(dataset)
            if not report["error"] and not all(self._rewrite(key, storage, each, kept, report) for each in ours):
                return False
        return True

    def _expire(self, key: str, report: dict[str, Any]) -> _Kept | None:
        """Remove an asset's expired versions from the state, and return what is left, or None if it is in use."""
        try:
            with self.workspace.store.writing() as state:
                if (kept := self._kept(state, key)) and not self.dry_run:
                    state.versions.delete(kept.expired_ids)
                    if (former := state.versions.metadata(key).former) and self._expired_ids.intersection(former.ids):
                        state.versions.update_metadata(key, former=None)
                    if key not in self.manifest.by_key:
                        state.versions.clear_all_checkpoints(key)
        except StateFull as error:
            if not self.thorough:
                raise
            # Their data goes first, then, to make room. Until the next pass, they are versions whose data is missing.
            report["error"] = str(error)
            with self.workspace.store.reading() as state:
                return self._kept(state, key)
        report["versions"] = len(kept.expired_ids) if kept else 0
        return kept

    def _rewrite(self, key: str, storage: Storage, dataset: str, kept: _Kept, report: dict[str, Any]) -> bool:
        """Merge a shared dataset's small files, and remove its replaced rows. Return False if a reader has come."""
        if not (commits := kept.commits.get(dataset)):
            return True
        if not self.thorough and storage.compact(dataset, commits, dry_run=True) < _ROUTINE_PIECES:
            return True
        report["compacted"] += storage.compact(dataset, commits, dry_run=self.dry_run)
        if self.thorough and not needs_every_delta(self.manifest, key):
            report["replaced_rows"] += remove_replaced_rows(
                storage, dataset, commits, kept.tables, dry_run=self.dry_run
            )
        if self.dry_run:
            return True
        # Asked again: a reader that came meanwhile may be using the files that were just superseded.
        with self.workspace.store.reading() as state:
            if self._is_pinned(state, key):
                return False
        report["pieces"] += storage.prune(dataset, commits)
        return True

    def _claim(self, mark: StoredMark, datasets: Sequence[str], history: Sequence[Materialization]) -> list[str]:
        """Return those of an asset's datasets that no other state may be using."""
        with self.workspace.store.reading() as state:
            metadata = state.versions.metadata(mark.key)
        if self.dry_run:
            generation = None if mark.has_moved_on(metadata, history) else metadata.generation
        elif (generation := mark.claim(metadata, history).generation) != metadata.generation and not self.reclaim:
            _log.warning("%s", mark.warning())
        prefix = self.workspace.data_prefix(mark.key, metadata)
        return [name for name in datasets if self.reclaim or generation_of(name, prefix) == generation]

    def _is_pinned(self, state: Transaction, key: str) -> bool:
        # A reader may have come before a rename.
        keys = [key, *state.versions.metadata(key).former_keys]
        return not state.journal.pinned(self.dead_owners).isdisjoint(keys)

    def _kept(self, state: Transaction, key: str) -> _Kept | None:
        asset, metadata = self.manifest.by_key.get(key), state.versions.metadata(key)
        # A stable name that has yet to follow latest still reads an older version.
        if self._is_pinned(state, key) or metadata.name_pending:
            return None
        # It is not retired, and gets its retention with its new key.
        if asset is None and key in pending_renames(state, self.manifest):
            return None
        history, latests = state.versions.history(key), state.versions.latest_ids(key)
        scheme = next((scheme_in(stored) for stored in latests), scheme_of(asset) if asset else None)
        expired_ids = expired(history, set(latests.values()), asset.retention if asset else None, scheme, time.time())
        if expired_ids:
            held = held_ids(state, self.manifest, key, history) | state.versions.held_elsewhere(key)
            expired_ids = [number for number in expired_ids if number not in held]
        self._expired_ids.update(expired_ids)
        # What a destination once delivered is its upstream's to keep or remove.
        found = state.versions.borrowers(self.workspace.data_prefix(key, metadata))
        borrowers = [m for m, is_latest in found if is_latest or m.content.role is not Role.DESTINATION]
        kept = [m for m in (*history, *borrowers) if m.id not in self._expired_ids]
        parts = [part for m in kept for part in (*m.table.stored_parts(), *m.version.ledger)]
        parts += [part for checkpoint in state.versions.checkpoints(key) for part in checkpoint.parts if asset]
        spans: dict[str, list[tuple[int, int]]] = {}
        for part in parts:
            spans.setdefault(part.dataset, []).extend(part.commits or ())
        commits = {dataset: add_commits((), tuple(each)) or None for dataset, each in spans.items()}
        return _Kept(history, expired_ids, [m.table for m in kept], commits, metadata.storages)


def collect_after_run(workspace: Workspace, manifest: Manifest, keys: Iterable[str]) -> list[str]:
    """Collect the routine garbage of some assets, and return a warning for each where that failed."""
    collector = GarbageCollector(workspace, manifest, thorough=False)
    collector.collect(keys)
    collector.expire_runs()
    return [
        f"Old data of {report['asset']} was left in place: {report['error']}"
        for report in collector.reports
        if report["error"]
    ]
