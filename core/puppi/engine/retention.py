"""Removes what nothing needs: old versions, orphaned data, small files and old runs."""

from __future__ import annotations

import bisect
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import attrs

from puppi.contracts.errors import PuppiError
from puppi.contracts.manifest import Manifest, Retention
from puppi.contracts.tables import Commits, Part, add_commits
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import Materialization, scheme_of
from puppi.state.store import Transaction

RUN_DAYS = 30
QUARANTINED_KEPT = 3
# A run merges small files once there are this many. `puppi gc` merges any two.
_ROUTINE_PIECES = 50
_DAY = 86_400


def expired(
    history: Sequence[Materialization],
    latests: Collection[int],
    retention: Retention | None,
    scheme: str | None,
    now: float,
) -> list[int]:
    """The ids to remove. A retired asset, which has no retention, keeps only its latests."""
    counts: Counter[tuple[str, bool]] = Counter((m.partition, True) for m in history if m.id in latests)
    doomed = []
    # First in line is where a rollback would go, and last is what one has left.
    replaced = {m.parent for m in history if m.id in latests}
    for found in sorted(
        history, key=lambda m: (m.id in replaced, not m.rolled_back, m.sequence or 0, m.id), reverse=True
    ):
        if found.id not in latests:
            counts[found.partition, found.published] += 1
            place = counts[found.partition, found.published]
            if retention is None or not _is_kept(found, place, retention, scheme, now):
                doomed.append(found.id)
    return doomed


def _is_kept(found: Materialization, place: int, retention: Retention, scheme: str | None, now: float) -> bool:
    if not found.published:
        return place <= QUARANTINED_KEPT
    young = retention.days is None or found.created_at >= now - retention.days * _DAY
    return young and place <= retention.versions and found.partition.partition("=")[0] == scheme


@attrs.define
class Collector:
    """An asset that someone is building or reading is passed over, and left for next time."""

    workspace: Workspace
    manifest: Manifest
    thorough: bool
    dry_run: bool = False
    reports: list[dict[str, Any]] = attrs.field(factory=list)
    _doomed: set[int] = attrs.field(factory=set)
    # Each storage's datasets, in order. One that comes later is left for next time.
    _listings: dict[str, list[str]] = attrs.field(factory=dict)

    def collect(self, keys: Iterable[str]) -> None:
        place = {key: index for index, key in enumerate(self.manifest.by_key)}
        with Storages(self.workspace, self.manifest) as storages:
            # Downstream first, since an expired view lets go of its inputs' data.
            for key in sorted(keys, key=lambda key: -place.get(key, len(place))):
                report = {
                    "asset": key,
                    "versions": 0,
                    "datasets": 0,
                    "pieces": 0,
                    "compacted": 0,
                    "busy": False,
                    "error": None,
                }
                self.reports.append(report)
                try:
                    with self.workspace.holding_if_free(key) as free:
                        report["busy"] = not (free and self._collect(key, storages, report))
                except PuppiError as error:
                    report["error"] = self.workspace.redactor.text(str(error))

    def expire_runs(self) -> int:
        with self.workspace.store.writing() as state:
            return state.journal.expire(time.time() - RUN_DAYS * _DAY, dry_run=self.dry_run)

    def _collect(self, key: str, storages: Storages, report: dict[str, Any]) -> bool:
        asset, prefix = self.manifest.by_key.get(key), self.workspace.data_prefix(key)
        with self.workspace.store.writing() as state:
            # A stable name that has yet to follow latest still reads an older version.
            if key in state.journal.pinned() or state.versions.facts(key).name_pending:
                return False
            history, latests = state.versions.history(key), state.versions.latest_ids(key)
            scheme = next((slot.partition("=")[0] for slot in latests), scheme_of(asset) if asset else None)
            doomed = expired(history, set(latests.values()), asset.retention if asset else None, scheme, time.time())
            self._doomed.update(doomed)
            if not self.dry_run:
                state.versions.remove(doomed)
                if asset is None:
                    state.versions.clear_checkpoint(key, None)
            needed, names = self._needed(state, key, history), state.versions.facts(key).storages
        report["versions"] = len(doomed)
        names = tuple(
            name for name in names if name in self.manifest.connections and name in self.workspace.bindings.bindings
        )
        for name in names:
            storage = storages.get(name, asset.role if asset else "model")
            if name not in self._listings:
                self._listings[name] = sorted(storage.datasets())
            listing = self._listings[name]
            found = listing[bisect.bisect_left(listing, prefix) : bisect.bisect_left(listing, f"{prefix}~")]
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

    def _needed(self, state: Transaction, key: str, history: Sequence[Materialization]) -> dict[str, Commits | None]:
        """By dataset name, whatever the connection is called now: two connections may lead to one place."""
        # What a destination once delivered is its upstream's to keep or remove.
        found = state.versions.borrowers(self.workspace.data_prefix(key))
        borrowers = [m for m, is_latest in found if is_latest or m.content.role != "destination"]
        parts: list[Part] = [part for _, checkpoint in state.versions.checkpoints(key) for part in checkpoint.parts]
        parts += [part for m in (*history, *borrowers) if m.id not in self._doomed for part in m.table.stored_parts()]
        spans: dict[str, list[tuple[int, int]]] = {}
        for part in parts:
            spans.setdefault(part.dataset, []).extend(part.commits or ())
        return {dataset: add_commits((), tuple(each)) or None for dataset, each in spans.items()}


def tidy_after_run(workspace: Workspace, manifest: Manifest, keys: Iterable[str]) -> list[str]:
    """The routine part. Gives a warning for each asset that it could not tidy."""
    collector = Collector(workspace, manifest, thorough=False)
    collector.collect(keys)
    collector.expire_runs()
    return [
        f"Old data of {report['asset']} was left in place: {report['error']}"
        for report in collector.reports
        if report["error"]
    ]
