"""Keeps a preview's latests in line with its origin and its code."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterable, Iterator

import attrs

from puppi.engine.planning.previews import Divergence, is_changed, renames_in
from puppi.engine.previews.places import clear_place
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.manifest import Manifest
from puppi.state.preview_store import PreviewRecord
from puppi.state.previews import Previews
from puppi.state.records import AssetState
from puppi.state.statuses import AttemptStatus
from puppi.state.store import Transaction
from puppi.state.versions import Versions

# The name of the lock that is held while a preview is moved as a whole. No asset can have it as its key.
_LOCK = "\0preview"


@attrs.frozen(eq=False)
class Preview:
    """A preview's workspace, with the code that it goes by."""

    workspace: Workspace
    manifest: Manifest
    cancel: threading.Event = attrs.field(factory=threading.Event)

    @property
    def name(self) -> str:
        return self.workspace.environment.name

    @property
    def base(self) -> Workspace:
        assert self.workspace.base
        return self.workspace.base

    def statements(self, state: Transaction) -> Previews:
        return Previews(state.connection, self.workspace.environment.id, self.base.environment.id)

    def in_base(self, state: Transaction) -> Transaction:
        """Return the same transaction, as the base sees the state."""
        return Transaction(state.connection, self.base.environment.id)

    def record(self) -> PreviewRecord:
        with self.workspace.store.reading() as state:
            return self.statements(state).record()

    def lock(self) -> contextlib.AbstractContextManager[object]:
        return self.workspace.lock(_LOCK, self.cancel)

    def expect_no_erasure(self, state: Transaction) -> None:
        if unfinished := self.in_base(state).erasures.unfinished():
            raise PuppiError(
                f"An erasure of {unfinished[0].asset} is unfinished in {self.base.environment.name}, and the preview "
                f"{self.name} waits for it. Put right what stops it, and then run `puppi gc` there."
            )

    def roots(self, among: Collection[str] | None = None) -> set[str]:
        """List the assets that the change begins at, if `among` these, and those that the preview has tried before."""
        workspace, assets = self.workspace, self.manifest.by_key
        with workspace.store.reading() as state:
            tried = self.statements(state).touched() | {row["asset"] for row in self.problems(state)}
        return {*self._changed(assets if among is None else among), *(tried & assets.keys())}

    def problems(self, state: Transaction) -> list[dict[str, str]]:
        """List the declared assets whose last attempt failed, or was quarantined and has not been released."""
        return [
            {"asset": row["asset"], "status": row["status"]}
            for row in state.activity.open_problems()
            if row["asset"] in self.manifest.by_key and row["status"] != AttemptStatus.RUNNING
        ]

    def follow_code(self) -> None:
        """Take back what other code has built here, so that the rows follow from the origin and today's code alone.

        Otherwise an append source or a snapshot would keep the rows of an edit that has since been corrected.
        """
        with self.lock():
            with self.workspace.store.reading() as state:
                self.expect_no_erasure(state)
                previews = self.statements(state)
                before, touched, moved = previews.record().renames, previews.touched(), previews.moved_in_preview()
                renames = renames_in(self.manifest, previews.origin.keys())
            renamed = {key for pair in before.items() ^ renames.items() for key in pair}
            declared = (touched & moved).intersection(self.manifest.by_key)
            outdated = {*renamed, *self._changed(declared), *(touched & moved).difference(self.manifest.by_key)}
            if keys := self.with_downstream(outdated):
                with self.putting_back(keys) as state:
                    previews = self.statements(state)
                    previews.save(attrs.evolve(previews.record(), renames=renames))
                    self.inherit(state, keys)

    def refresh(self, *, deployment: bool = True) -> None:
        """Make the base's latests the origin. An asset keeps its own version if neither it nor its inputs have moved.

        With `deployment`, the base's is noted as the one that a promotion replaces.
        """
        with self.lock():
            with self.workspace.store.reading() as state:
                touched = self.statements(state).touched()
            with self.putting_back(touched, clears=False) as state:
                divergence = self.divergence(state)
                kept = {key for key, why in divergence.verdicts(lambda key, fresh: None).items() if why is None}
                self.restart(state, kept, deployment=deployment)
            self.clear(touched - kept)

    def let_go(self, keys: Collection[str]) -> None:
        """Stop holding the base's versions of some assets that the preview does not declare."""
        with self.lock(), self.putting_back(keys) as state:
            self.statements(state).release_origin(keys)
            self.inherit(state, keys)

    def restart(self, state: Transaction, kept: Collection[str] = (), *, deployment: bool = True) -> None:
        """Move the origin to the base's latests, and put every asset but those `kept` back to it."""
        previews = self.statements(state)
        previews.move_origin()
        record = attrs.evolve(previews.record(), renames=renames_in(self.manifest, previews.origin.keys()))
        digest = self.in_base(state).settings.active_digest() if deployment else record.deployment
        previews.save(attrs.evolve(record, deployment=digest))
        keys = {*state.versions.all_metadata(), *previews.origin.keys(), *record.renames}
        self.inherit(state, keys.difference(kept))

    def inherit(self, state: Transaction, keys: Collection[str]) -> None:
        previews = self.statements(state)
        touched = previews.touched().intersection(keys)
        previews.inherit(keys, previews.record().renames)
        # Until `clear` has removed them, their names show the rows that they had.
        for key in touched:
            state.versions.update_metadata(key, name_pending=True)

    @contextlib.contextmanager
    def putting_back(self, keys: Collection[str], *, clears: bool = True) -> Iterator[Transaction]:
        """Give a transaction in which some assets lose their own versions, and then remove their data."""
        with contextlib.ExitStack() as stack:
            with self.workspace.store.reading() as state:
                touched = sorted(self.statements(state).touched().intersection(keys))
            for key in touched:
                stack.enter_context(self.workspace.lock(key, self.cancel))
            with self.workspace.store.writing() as state:
                yield state
        if clears:
            self.clear(touched)

    def clear(self, keys: Iterable[str]) -> None:
        """Remove the stable names and the data of assets that have no versions of their own. What fails is left."""
        with contextlib.suppress(PuppiError):
            clear_place(self.workspace, self.manifest, keys, self.cancel, spares_readers=True)

    def with_downstream(self, keys: Collection[str]) -> set[str]:
        return {*keys, *self.manifest.reach(self.manifest.by_key.keys() & keys, downstream=True)}

    def divergence(self, state: Transaction) -> Divergence:
        previews, assets = self.statements(state), self.manifest.by_key
        renames, touched = previews.record().renames, previews.touched() & assets.keys()
        new_keys = {old: new for new, old in renames.items()}

        def states_in(versions: Versions) -> dict[str, AssetState]:
            found = versions.assets([renames.get(key, key) for key in touched])
            return {key: found[renames.get(key, key)] for key in touched}

        moved = previews.moved_in_base()
        return Divergence(
            manifest=self.manifest,
            states=state.versions.assets(list({each for key in touched for each in (key, *assets[key].deps)})),
            origin=states_in(previews.origin),
            base=states_in(self.in_base(state).versions),
            touched=touched,
            moved_in_preview=previews.moved_in_preview(),
            moved_in_base=moved | {new_keys[key] for key in moved & new_keys.keys()},
            own_ids=previews.own_ids(),
        )

    def _changed(self, keys: Collection[str]) -> list[str]:
        workspace, assets = self.workspace, self.manifest.by_key
        states = workspace.store.states(keys, {key: () for key in keys if assets[key].partitioned})
        return [key for key in keys if is_changed(workspace.planner_over(self.manifest, assets[key], states))]
