"""Removes what nothing needs: old versions, orphaned data, small files and old runs."""

from __future__ import annotations

import bisect
import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import attrs

from puppi.data.tables import Commits, Part, add_commits
from puppi.engine.versions.marks import StoredMark, generation_of
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest, Retention
from puppi.spi.sessions import Storages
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


@attrs.define
class GarbageCollector:
    """One pass of garbage collection. An asset that someone is building or reading is left for the next."""

    workspace: Workspace
    manifest: Manifest
    thorough: bool
    dry_run: bool = False
    # Whether to remove the data of other states too, which are then taken to be gone.
    reclaim: bool = False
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
            return state.journal.expire(time.time() - RUN_DAYS * _DAY, dry_run=self.dry_run)

    def _collect(self, key: str, storages: Storages, report: dict[str, Any]) -> bool:
        asset, prefix = self.manifest.by_key.get(key), self.workspace.data_prefix(key)
        with self.workspace.store.writing() as state:
            # A stable name that has yet to follow latest still reads an older version.
            if key in state.journal.pinned() or state.versions.metadata(key).name_pending:
                return False
            history, latests = state.versions.history(key), state.versions.latest_ids(key)
            scheme = next((scheme_in(stored) for stored in latests), scheme_of(asset) if asset else None)
            expired_ids = expired(
                history, set(latests.values()), asset.retention if asset else None, scheme, time.time()
            )
            self._expired_ids.update(expired_ids)
            if not self.dry_run:
                state.versions.delete(expired_ids)
                if (former := state.versions.metadata(key).former) and self._expired_ids.intersection(former.ids):
                    state.versions.update_metadata(key, former=None)
                if asset is None:
                    state.versions.clear_all_checkpoints(key)
            needed, names = self._needed(state, key, history), state.versions.metadata(key).storages
        report["versions"] = len(expired_ids)
        names = tuple(
            name for name in names if name in self.manifest.connections and name in self.workspace.bindings.bindings
        )
        # A storage may keep each role apart, and the asset may have had another.
        roles = dict.fromkeys([*([asset.role] if asset else []), *(m.content.role for m in history)] or Role)
        sessions = {id(each): (name, each) for name in names for role in roles if (each := storages.get(name, role))}
        for session, (name, storage) in sessions.items():
            if session not in self._listings:
                self._listings[session] = sorted(storage.datasets())
            listing = self._listings[session]
            found = listing[bisect.bisect_left(listing, prefix) : bisect.bisect_left(listing, f"{prefix}~")]
            ours = self._claim(StoredMark(self.workspace, key, name, storage), found, history)
            report["left_alone"] += len(set(found) - set(ours) - needed.keys())
            found = ours
            shared = {dataset: commits for dataset in found if (commits := needed.get(dataset))}
            for dataset, commits in shared.items():
                if self.thorough or storage.compact(dataset, commits, dry_run=True) >= _ROUTINE_PIECES:
                    report["compacted"] += storage.compact(dataset, commits, dry_run=self.dry_run)
            if not shared and needed.keys() >= set(found):
                continue
            # Asked again: a reader that came meanwhile may be using the files that were just merged.
            with self.workspace.store.reading() as state:
                if key in state.journal.pinned():
                    return False
            for dataset, commits in shared.items():
                report["pieces"] += storage.prune(dataset, commits, dry_run=self.dry_run)
            for dataset in (dataset for dataset in found if dataset not in needed):
                report["datasets"] += 1
                if not self.dry_run:
                    storage.drop(dataset)
        return True

    def _claim(self, mark: StoredMark, datasets: Sequence[str], history: Sequence[Materialization]) -> list[str]:
        """Return those of an asset's datasets that no other state may be using."""
        with self.workspace.store.reading() as state:
            metadata = state.versions.metadata(mark.key)
        if self.dry_run:
            generation = None if mark.has_moved_on(metadata, history) else metadata.generation
        elif (generation := mark.claim(metadata, history).generation) != metadata.generation and not self.reclaim:
            _log.warning("%s", mark.warning())
        prefix = self.workspace.data_prefix(mark.key)
        return [name for name in datasets if self.reclaim or generation_of(name, prefix) == generation]

    def _needed(self, state: Transaction, key: str, history: Sequence[Materialization]) -> dict[str, Commits | None]:
        """Return the commits to keep, by the dataset's name alone, since two connections may lead to one place."""
        # What a destination once delivered is its upstream's to keep or remove.
        found = state.versions.borrowers(self.workspace.data_prefix(key))
        borrowers = [m for m, is_latest in found if is_latest or m.content.role is not Role.DESTINATION]
        parts: list[Part] = [part for checkpoint in state.versions.checkpoints(key) for part in checkpoint.parts]
        parts += [
            part for m in (*history, *borrowers) if m.id not in self._expired_ids for part in m.table.stored_parts()
        ]
        parts += [part for m in history if m.id not in self._expired_ids for part in m.version.ledger]
        spans: dict[str, list[tuple[int, int]]] = {}
        for part in parts:
            spans.setdefault(part.dataset, []).extend(part.commits or ())
        return {dataset: add_commits((), tuple(each)) or None for dataset, each in spans.items()}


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
