"""Moves an asset's latests, with its stable name. The caller holds the asset's lock."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs

from puppi.contracts.attempts import Version
from puppi.contracts.columns import PLACEHOLDER
from puppi.contracts.errors import PuppiError
from puppi.contracts.manifest import stable_name
from puppi.contracts.partitions import union
from puppi.contracts.tables import Table, add_commits, commits_after, commits_through
from puppi.contracts.targets import check_widening, widen_columns
from puppi.engine.workspace import Storages, Workspace
from puppi.state.records import AssetState, Consumed, Materialization, slot
from puppi.state.store import Transaction

_log = logging.getLogger("puppi")
# By partition label: the version that becomes latest, or None to remove that latest.
Changes = Mapping[str | None, Version | None]


class Publisher:
    def __init__(self, workspace: Workspace, storages: Storages, state: AssetState, role: str) -> None:
        self._store, self._storages, self._role = workspace.store, storages, role
        self.key, self.state = state.key, state
        # Also guards the storages, which partitions built in parallel share.
        self.lock = threading.RLock()

    @contextlib.contextmanager
    def moving(self, scheme: str, changes: Changes, touched: Iterable[str | None] = ()) -> Iterator[Transaction]:
        """One state transaction, in which the caller points latests as `changes` says.

        The stable name is readied first, so that a storage can refuse before anything moves, and switches last.
        `touched` has the labels of latests that the caller updates in place.
        """
        with self.lock:
            before, committed = self.state, False
            fresh_start = bool(changes) and before.scheme not in (scheme, None)
            naming, storage = (
                self._naming({} if fresh_start else self._versions(), changes) if changes else (None, None)
            )
            named = naming is not None and not isinstance(naming, contextlib.nullcontext)
            try:
                with naming or contextlib.nullcontext():
                    with self._store.writing() as state:
                        self._expect_unmoved(state, scheme, changes)
                        if fresh_start:
                            state.versions.unpoint(self.key, None)
                            self.set_facts(state, whole=None)
                        yield state
                        if named:
                            self.set_facts(state, name_pending=True)
                        after = self._reread(state, scheme, {*changes, *touched}, fresh_start)
                    self.state, committed = after, True
            except PuppiError as error:
                if not committed:
                    raise
                _log.warning("The stable name of %s will follow on the next run: %s", self.key, error)
                return
            if named:
                self._named()
            if storage and before.newest and before.newest.version.storage != storage:
                self._unname(before.newest.version.storage)

    def repair_name(self) -> None:
        """Make the stable name follow latest, as after a crash, or if someone dropped it."""
        with self.lock:
            if self.state.latests and (naming := self._naming(self._versions(), {})[0]):
                with naming:
                    pass
            if self.state.facts.name_pending:
                self._named()

    def set_facts(self, state: Transaction, **facts: Any) -> None:
        state.versions.set_facts(self.key, attrs.evolve(state.versions.facts(self.key), **facts))

    def go_back(self, state: Transaction, to: Materialization, consumed: Consumed) -> None:
        """Point a latest at a published materialization, and note the versions that this undoes."""
        leaving = self.state.latests.get(to.label)
        assert to.sequence
        if leaving and leaving.materialization.id != to.id:
            self.undo(state, min(to.sequence + 1, leaving.materialization.sequence or 0), sparing=to.sequence)
        state.versions.point(self.key, to.partition, to.id, consumed, leaving.checked_at if leaving else to.created_at)

    def undo(self, state: Transaction, first: int, sparing: int = 0) -> None:
        """Note that whoever read this asset from place `first` in commit order until now read rolled-back rows."""
        newest = (self.state.newest.sequence or 0) if self.state.newest else 0
        undone = add_commits(state.versions.facts(self.key).undone, ((first, max(first, newest)),))
        self.set_facts(state, undone=(*commits_through(undone, sparing - 1), *commits_after(undone, sparing)))

    def expect_readable_together(self, label: str, version: Version, code_version: str) -> None:
        """Refuse a partition that the same code wrote with types that the others' cannot widen to."""
        assert version.table
        remedy = "Partitions are read as one table, so give the column one type, with a `schema` or a cast."
        with self.lock:
            others = [each.materialization for key, each in self.state.latests.items() if key not in (label, None)]
            tables = [m.table for m in others if m.content.code_version == code_version and m.version.row_count]
            layouts = {table.columns for table in tables} - {version.table.columns, (PLACEHOLDER,)}
            for layout in layouts if version.row_count else ():
                wide = widen_columns(layout, version.table.columns, remedy)
                storage = self._storages.get(version.storage, self._role)
                for table in (version.table, union([table for table in tables if table.columns == layout])):
                    check_widening(storage, f"({storage.select(table)})", table.columns, wide, remedy)

    def _versions(self) -> dict[str | None, Version]:
        ordered = sorted(self.state.latests.items(), key=lambda item: item[1].materialization.sequence or 0)
        return {label: latest.materialization.version for label, latest in ordered}

    def _naming(
        self, versions: dict[str | None, Version], changes: Changes
    ) -> tuple[contextlib.AbstractContextManager[object] | None, str | None]:
        newest = next(filter(None, [*changes.values(), *reversed(versions.values())]), None)
        if self._role == "destination" or newest is None:
            return None, None
        after = {**versions, **changes}
        tables = [found.table for found in after.values() if found and found.table and found.storage == newest.storage]
        table: Table | None = (tables[0] if None in after else union(tables)) if tables else None
        return self._storages.get(newest.storage, self._role).publish(stable_name(self.key), table), newest.storage

    def _unname(self, storage: str | None) -> None:
        """Remove the name from a storage that the asset has left, where it would go on showing old rows."""
        try:
            with self._storages.get(storage, self._role).publish(stable_name(self.key), None):
                pass
        except PuppiError as error:
            _log.warning("The old stable name of %s on %r was left in place: %s", self.key, storage, error)

    def _named(self) -> None:
        with self._store.writing() as state:
            self.set_facts(state, name_pending=False)
        self.state = attrs.evolve(self.state, facts=attrs.evolve(self.state.facts, name_pending=False))

    def _expect_unmoved(self, state: Transaction, scheme: str, changes: Changes) -> None:
        expected = {
            latest.materialization.partition: latest.materialization.id for latest in self.state.latests.values()
        }
        for partition in (slot(scheme, label) for label in changes):
            if state.versions.latest_ids(self.key, partition).get(partition) != expected.get(partition):
                raise PuppiError("Its latest moved while this attempt ran, so nothing was published. Run it again.")

    def _reread(self, state: Transaction, scheme: str, labels: set[str | None], everything: bool) -> AssetState:
        if everything or len(labels) != 1:
            return state.versions.asset(self.key)
        found = state.versions.asset(self.key, slot(scheme, *labels))
        kept = {label: latest for label, latest in self.state.latests.items() if label not in labels}
        return attrs.evolve(found, latests=kept | found.latests)
