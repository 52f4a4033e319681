"""The one place where a latest or a stable name moves."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from puppi.data.tables import StableName, Table, add_commits, commits_after, commits_through, union
from puppi.data.versions import Consumed, Version
from puppi.engine.versions.candidates import Candidate, Confirmation
from puppi.engine.versions.marks import StoredMark, advanced
from puppi.engine.versions.names import Changes, NameSwitch, StableNameOf
from puppi.engine.versions.partitions import expect_exact_together, expect_one_type
from puppi.engine.versions.publications import Publication, Publications
from puppi.engine.versions.workspace import AssetLock, Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.spi.sessions import Storages
from puppi.state.latests import Latests
from puppi.state.records import AssetState, FormerLatests, Materialization, PartitionSet, slot, storages_of
from puppi.state.store import Transaction

_log = logging.getLogger("puppi")
# Past this many, a rollback counts as one of all partitions, so that the record stays small.
_MAX_UNDONE_PARTITIONS = 200
# Writes what must commit together with a change, such as an attempt's result. If it raises, nothing moves.
Also = Callable[[Transaction], None]


class Publisher:
    """The mover of one asset's latests, for as long as its lock is held.

    Each of `publish`, `confirm`, `repoint`, `remove` and `rewrite` is one state transaction, and a compare-and-swap: it
    changes nothing unless the latests that it touches are still those of `state`. If `moves_of` is the id of a run,
    that transaction also records each move as the run's.
    """

    def __init__(
        self,
        workspace: Workspace,
        lock: AssetLock,
        storages: Storages,
        state: AssetState,
        role: Role,
        *,
        moves_of: int | None = None,
    ) -> None:
        assert lock.key == state.key
        self._store, self._lock, self._storages, self._role = workspace.store, lock, storages, role
        self._workspace, self._moves_of = workspace, moves_of
        # The marks that have been claimed, by connection.
        self._marks: dict[str, StoredMark] = {}
        self._name = StableNameOf(state.key, role, storages)
        self.key, self.state = state.key, state
        # Partitions that are built in parallel share this object and its storages.
        self.mutex = threading.RLock()
        self._publications = Publications(self.mutex)

    def claim(self, storage: str) -> str | None:
        """Make sure that the asset's datasets on a storage are this state's to change. Warn if they were not."""
        self._expect_lock()
        if storage in self._marks or self._role is Role.DESTINATION:
            return None
        mark, before = (
            StoredMark(self._workspace, self.key, storage, self._storages.get(storage, self._role)),
            self.state,
        )
        metadata = mark.claim(before.metadata, before.samples)
        self._marks[storage] = mark
        if metadata.generation == before.metadata.generation:
            return None
        self.state = attrs.evolve(before, metadata=metadata)
        return mark.warning()

    def publish(
        self,
        scheme: str,
        candidates: Sequence[Candidate],
        *,
        unchanged: Sequence[Confirmation] = (),
        partition_set: PartitionSet | None = None,
        also: Callable[[Transaction, Mapping[str | None, int]], None] = lambda state, ids: None,
    ) -> None:
        """Record new versions, and make each that is not quarantined a latest.

        An attempt that made all the partitions gives its `partition_set`, and confirms those that were `unchanged`.
        `also` is given the id of each candidate, by label. It is called again if its transaction is taken back.
        """
        own = Publication(
            scheme=scheme, candidates=candidates, unchanged=unchanged, partition_set=partition_set, also=also
        )
        self._publications.make(own, self._publish, lambda: self.state.metadata.mark.count)

    def _publish(self, batch: Sequence[Publication]) -> None:
        scheme, partition_set = batch[0].scheme, batch[0].partition_set
        candidates = [candidate for each in batch for candidate in each.candidates]
        unchanged = [confirmation for each in batch for confirmation in each.unchanged]
        changes = {each.label: each.content.version for each in candidates if not each.quarantined}
        complete = partition_set if len(changes) == len(candidates) else None

        def apply(state: Transaction, latests: Latests) -> None:
            for each in unchanged:
                found = self.state.latests[each.label].materialization
                number = latests.add_input_set(found, each.consumed, attrs.evolve(found.content, version=each.version))
                latests.point(self.key, found.partition, number, each.consumed, each.checked_at)
            ids = {each.label: self._add(state, latests, scheme, each) for each in candidates}
            if partition_set:
                state.versions.update_metadata(self.key, partition_set=complete)
            for publication in batch:
                publication.also(state, ids)

        for each in candidates:
            if each.built_alone and not each.quarantined and self.state.scheme == scheme:
                expect_one_type(self.state, each.label, each.content)
        touched = [each.label for each in unchanged]
        held = [each.content.version for each in candidates if each.quarantined]
        self._swap(scheme, changes, apply, touched=touched, held=held, settles_scheme=complete is not None)

    def confirm(self, labels: Sequence[str | None], checked_at: float, also: Also) -> None:
        """Note that these latests were found to be current, with no producer run."""
        Publisher.confirm_all([(self, labels)], checked_at, also)

    @staticmethod
    def confirm_all(assets: Sequence[tuple[Publisher, Sequence[str | None]]], checked_at: float, also: Also) -> None:
        """Confirm the latests of several assets in one transaction."""
        for publisher, _ in assets:
            publisher._expect_lock()
        found = [publisher.state.latests[label].materialization for publisher, labels in assets for label in labels]
        with assets[0][0]._store.writing() as state:
            latests = Latests(state.connection, state.environment)
            _compare(latests, {(each.asset, each.partition): each.id for each in found})
            latests.stamp(found, checked_at)
            also(state)

    def repoint(
        self,
        moves: Mapping[str | None, tuple[Materialization, Consumed] | None],
        *,
        rolled_back: bool = False,
        partition_set: PartitionSet | None = None,
    ) -> None:
        """Point latests at versions that were published before, each with the inputs that it now stands for.

        None removes a partition that has no such version. `rolled_back` marks the newer versions as rejected by a user.
        """

        def apply(state: Transaction, latests: Latests) -> None:
            history = state.versions.history(self.key) if rolled_back else []
            for label, move in moves.items():
                leaving = self.state.latests[label]
                place = (move[0].sequence or 0) if move else 0
                partition = leaving.materialization.partition
                latests.mark_rolled_back(
                    [each.id for each in history if each.partition == partition and (each.sequence or 0) > place], True
                )
                if move is None:
                    self._remove(state, latests, label)
                    state.versions.update_metadata(self.key, partition_set=None)
                    continue
                found, consumed = move
                latests.mark_rolled_back([found.id] if rolled_back else [], False)
                if leaving.materialization.id != found.id:
                    self._undo(state, label, min(place + 1, leaving.materialization.sequence or 0), sparing=place)
                latests.point(self.key, partition, found.id, consumed, leaving.checked_at)
            if partition_set:
                state.versions.update_metadata(self.key, partition_set=partition_set)

        with self.mutex:
            self._swap(
                self.state.scheme or "", {label: move and move[0].version for label, move in moves.items()}, apply
            )

    def remove(self, labels: Sequence[str], partition_set: PartitionSet) -> None:
        """Remove the latests of partitions that the asset should no longer have. Those left are `partition_set`."""

        def apply(state: Transaction, latests: Latests) -> None:
            for label in labels:
                self._remove(state, latests, label)
            state.versions.update_metadata(self.key, partition_set=partition_set)

        with self.mutex:
            self._swap(partition_set.scheme, dict.fromkeys(labels), apply, settles_scheme=True)

    def restore_former(self, former: Sequence[tuple[Materialization, Consumed]]) -> None:
        """Undo the last change of scheme, and mark the versions since as rolled back.

        `former` has each version that `metadata.former` names, with the inputs that it now stands for.
        """
        record = self.state.metadata.former
        assert record and set(record.ids) == {found.id for found, _ in former}

        def apply(state: Transaction, latests: Latests) -> None:
            place = max(found.sequence or 0 for found, _ in former)
            since = [m.id for m in state.versions.history(self.key) if (m.sequence or 0) > place]
            latests.mark_rolled_back(since, True)
            self._undo(state, None, place + 1)
            for found, consumed in former:
                latests.point(self.key, found.partition, found.id, consumed, found.verified_at)
            state.versions.update_metadata(self.key, partition_set=record.partition_set, former=None)

        with self.mutex:
            self._swap(record.scheme, {found.label: found.version for found, _ in former}, apply)

    def rewrite(
        self,
        rewritten: Sequence[Materialization] = (),
        dropped: Collection[int] = (),
        *,
        consumed: Callable[[Consumed], Consumed] = dict,
        also: Also = lambda state: None,
    ) -> None:
        """Carry out an erasure: give some versions other contents under their own ids, and delete others.

        A latest may be of either kind. `consumed` amends what the latests that stay have read.
        """
        by_id, before = {found.id: found for found in rewritten}, self.state
        ids = {label: latest.materialization.id for label, latest in before.latests.items()}
        gone = {label for label, number in ids.items() if number in dropped}
        changes = {label: by_id[number].version for label, number in ids.items() if number in by_id}
        # When partitions go, the newest that stays takes a new place, so that readers see a change and no rollback.
        staying = [each.materialization for label, each in before.latests.items() if gone and label not in gone]
        renewed = max(staying, key=lambda found: found.sequence or 0, default=None)

        def apply(state: Transaction, latests: Latests) -> None:
            for found in rewritten:
                latests.rewrite(found)
            if renewed:
                latests.commit(renewed.id, renewed.parent)
            for label, latest in before.latests.items():
                partition = latest.materialization.partition
                if label in gone:
                    latests.remove(self.key, partition)
                elif (
                    label in changes
                    or latest.materialization is renewed
                    or consumed(latest.consumed) != latest.consumed
                ):
                    latests.point(self.key, partition, ids[label], consumed(latest.consumed), latest.checked_at)
            state.versions.delete(list(dropped))
            metadata = state.versions.metadata(self.key)
            former, built = metadata.former, metadata.partition_set
            state.versions.update_metadata(
                self.key,
                former=former if former and set(former.ids).isdisjoint(dropped) else None,
                partition_set=built and attrs.evolve(built, consumed=consumed(built.consumed)),
                rewinds=metadata.rewinds + bool(gone),
                settled=None,
            )
            also(state)

        with self.mutex:
            held = [found.version for found in rewritten if not found.table.view]
            self._swap(before.scheme or "", {**changes, **dict.fromkeys(gone)}, apply, touched=list(ids), held=held)

    def repair_name(self) -> None:
        """Make the stable name follow the latests, as after a crash, or if someone dropped it."""
        self._expect_lock()
        with self.mutex:
            versions, built = self._versions(), self.state.metadata.partition_set
            if not versions and built and built.columns:
                versions = {None: self.state.input().version}
            for storage in storages_of(versions.values()):
                self._claim_or_warn(storage)
            with (switch := self._name.switch(versions, None)).context:
                pass
            if self.state.metadata.name_pending and not switch.waits:
                self._name_has_followed()

    def follow_rename(self, in_use: Collection[StableName]) -> None:
        """Set the stable name of an asset that was renamed, and remove its former ones, but for those `in_use`."""
        self.repair_name()
        self._name.remove_former(self.state, in_use)
        with self._store.writing() as state:
            state.versions.update_metadata(self.key, former_names=())

    def _swap(
        self,
        scheme: str,
        changes: Changes,
        apply: Callable[[Transaction, Latests], None],
        *,
        touched: Sequence[str | None] = (),
        held: Sequence[Version] = (),
        settles_scheme: bool = False,
    ) -> None:
        """Run `apply` if no latest has moved. It makes `changes`, updates `touched` in place, and quarantines `held`.

        The stable name is readied first, so that a storage can refuse before anything moves, and switches last.
        Latests of another scheme go as soon as there is a change, or the caller `settles_scheme`.
        """
        self._expect_lock()
        labels, committed = {*changes, *touched}, False
        starts_over = (bool(changes) or settles_scheme) and self.state.scheme not in (scheme, None)
        removed = [self.state.contents[label].version for label, version in changes.items() if version is None]
        marked = storages_of([*filter(None, changes.values()), *removed, *held])
        for storage in marked:
            self._claim_or_warn(storage)
        before = self.state
        seen = {latest.materialization.partition: latest.materialization.id for latest in before.latests.values()}
        slots = {slot(scheme, label) for label in labels} | (seen.keys() if starts_over else set())
        empty = None if starts_over else self._emptied(changes)
        shown = {**changes, None: empty} if empty else changes
        switch = self._ready(shown, starts_over=starts_over) if changes or starts_over else NameSwitch()
        try:
            with switch.context:
                with self._store.writing() as state:
                    latests = Latests(state.connection, state.environment)
                    _compare(latests, {(self.key, each): seen.get(each) for each in slots})
                    if starts_over:
                        self._displace(state, latests)
                    apply(state, latests)
                    metadata = state.versions.metadata(self.key)
                    if empty and empty.table and (built := metadata.partition_set):
                        metadata = attrs.evolve(
                            metadata, partition_set=attrs.evolve(built, columns=empty.table.columns)
                        )
                    if marked or switch.is_stored:
                        pending = metadata.name_pending or switch.is_stored or switch.waits
                        metadata = attrs.evolve(metadata, mark=advanced(metadata.mark), name_pending=pending)
                        state.versions.set_metadata(self.key, metadata)
                    found = state.versions.latests_at(self.key, [slot(scheme, label) for label in labels])
                    if self._moves_of:
                        now = {each.materialization.partition: each.materialization.id for each in found.values()}
                        state.moves.add(self._moves_of, self.key, {s: seen[s] for s in slots & seen.keys()}, now)
                kept = (
                    {}
                    if starts_over
                    else {label: each for label, each in before.latests.items() if label not in labels}
                )
                self.state = AssetState(self.key, kept | found, metadata, () if starts_over else before.folds)
                committed = True
        except PuppiError as error:
            if not committed:
                raise
            _log.warning("The stable name of %s will follow on the next run: %s", self.key, error)
            return
        finally:
            for storage in self._marks.keys() & marked if committed else ():
                self._marks[storage].write(self.state.metadata)
        if switch.storage:
            for storage in set(storages_of(each.version for each in before.samples)) - {switch.storage}:
                self._name.remove_from(storage)
            if self.state.metadata.name_pending:
                self._name_has_followed()

    def _emptied(self, changes: Changes) -> Version | None:
        """If the changes remove the last partitions, return a version with their columns and no rows."""
        newest = self.state.newest
        if newest is None or any(changes.values()) or not changes.keys() >= self.state.contents.keys():
            return None
        whole = union([version.table for version in self._versions().values() if version.table])
        return Version(table=Table(whole.columns), storage=newest.version.storage, row_count=0)

    def _ready(self, changes: Changes, *, starts_over: bool) -> NameSwitch:
        """Check that the latests can be read together after these changes, and prepare the stable name for them."""
        before, newest = {} if starts_over else self._versions(), self.state.newest
        after = {label: version for label, version in {**before, **changes}.items() if version}
        if len(after) > 1 and len(names := storages_of(after.values())) == 1:
            # Partitions that have just come together on one storage have never been compared.
            compared = before if storages_of(before.values()) == names else {}
            expect_exact_together(self._storages.get(names[0], self._role), compared, after)
        return self._name.switch(after, newest.version.storage if newest else None)

    def _versions(self) -> dict[str | None, Version]:
        return {label: content.version for label, content in self.state.contents.items()}

    def _claim_or_warn(self, storage: str) -> None:
        if warning := self.claim(storage):
            _log.warning("%s", warning)

    def _displace(self, state: Transaction, latests: Latests) -> None:
        """Remove all the latests, and remember them for a rollback."""
        ids = tuple(sorted(state.versions.latest_ids(self.key).values()))
        former = FormerLatests(scheme=self.state.scheme or "", ids=ids, partition_set=self.state.metadata.partition_set)
        latests.remove_all(self.key)
        rewinds = state.versions.metadata(self.key).rewinds + 1
        state.versions.update_metadata(self.key, partition_set=None, former=former if ids else None, rewinds=rewinds)

    def _add(self, state: Transaction, latests: Latests, scheme: str, candidate: Candidate) -> int:
        partition, consumed = slot(scheme, candidate.label), candidate.consumed
        latest = self.state.latests.get(candidate.label) if self.state.scheme == scheme else None
        parent = latest.materialization.id if latest else None
        number = candidate.recorded_as or latests.add(
            self.key, partition, candidate.content, consumed, candidate.run, parent
        )
        if not candidate.quarantined:
            if candidate.undoes_from is not None:
                self._undo(state, candidate.label, candidate.undoes_from)
            latests.commit(number, parent)
            latests.point(self.key, partition, number, consumed, candidate.checked_at)
        return number

    def _remove(self, state: Transaction, latests: Latests, label: str | None) -> None:
        leaving = self.state.latests[label].materialization
        self._undo(state, label, leaving.sequence or 0)
        latests.remove(self.key, leaving.partition)

    def _undo(self, state: Transaction, label: str | None, first: int, sparing: int = 0) -> None:
        """Note that whoever read a partition from place `first` in commit order until now read rolled-back rows.

        With no `label`, that holds for the whole asset.
        """
        newest = (self.state.newest.sequence or 0) if self.state.newest else 0
        metadata = state.versions.metadata(self.key)
        undone = add_commits(metadata.undone, ((first, max(first, newest)),))
        spared = (*commits_through(undone, sparing - 1), *commits_after(undone, sparing))
        rewinds, counts = metadata.rewinds + 1, dict(metadata.undone_at)
        if metadata.undone and not counts:
            # 0.1.0 did not record which partitions it rolled back.
            counts[None] = rewinds
        counts[label] = rewinds
        undone_at = tuple(counts.items()) if len(counts) <= _MAX_UNDONE_PARTITIONS else ((None, rewinds),)
        state.versions.update_metadata(self.key, undone=spared, undone_at=undone_at, rewinds=rewinds)

    def _name_has_followed(self) -> None:
        with self._store.writing() as state:
            state.versions.update_metadata(self.key, name_pending=False)
        self.state = attrs.evolve(self.state, metadata=attrs.evolve(self.state.metadata, name_pending=False))

    def _expect_lock(self) -> None:
        if not self._lock.held:
            raise RuntimeError(f"The lock of {self.key} was released before its latest was to move.")


def _compare(latests: Latests, expected: Mapping[tuple[str, str], int | None]) -> None:
    """Raise unless each place, an asset and a slot, has the expected latest, or with None has none."""
    if latests.current(list(expected)) != {place: number for place, number in expected.items() if number is not None}:
        raise PuppiError("Its latest moved while this attempt ran, so nothing was published. Run it again.")
