"""Makes a preview's code its base's, and has the base adopt the versions that it would have built itself.

The adopted datasets are copied first, under names that no version has. One state transaction then does all the rest.
"""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence

import attrs

from puppi.data.records import dump
from puppi.data.tables import Part
from puppi.data.versions import Version
from puppi.engine.planning.previews import Divergence
from puppi.engine.planning.requests import Request, RunKind
from puppi.engine.previews.copies import copy_dataset, parts_of, with_copies
from puppi.engine.previews.preview import Preview
from puppi.engine.versions.marks import StoredMark, advanced
from puppi.engine.versions.names import NameSwitch, StableNameOf
from puppi.engine.versions.presence import is_intact
from puppi.engine.versions.renames import follow_renames, rename_in_state
from puppi.errors import PuppiError, TransientError
from puppi.spi.previews import borrow, dataset_tag
from puppi.spi.sessions import Storages
from puppi.state.records import AssetMetadata, Content, Latest, storages_of
from puppi.state.statuses import AttemptStatus, RunStatus
from puppi.state.store import Transaction

_TRIES = 5
_log = logging.getLogger("puppi")


class _Moved(Exception):
    """A latest moved while the datasets were copied."""


@attrs.frozen(eq=False)
class Promotion:
    """What a promotion does: by key, why each asset that the preview changed is left, or None if it is adopted."""

    divergence: Divergence
    verdicts: Mapping[str, str | None]
    # The base's run that records it, unless it is only a plan.
    run: int | None = None

    @property
    def adopted(self) -> list[str]:
        return [key for key, why in self.verdicts.items() if why is None]


@attrs.frozen(kw_only=True, eq=False)
class Promoter:
    """The promotion of a preview whose deployment has the digest `digest`."""

    preview: Preview
    digest: str
    # Makes that deployment the active one in the base's transaction, and returns its id there.
    activate: Callable[[Transaction], int]
    asked_by: str | None

    def plan(self) -> Promotion:
        """Decide what is adopted, or raise if the preview cannot be promoted."""
        workspace, manifest = self.preview.workspace, self.preview.manifest
        with workspace.store.reading() as state:
            self._expect_ready(state)
            divergence = self.preview.divergence(state)
        with workspace.storages(manifest) as storages:
            verdicts = divergence.verdicts(lambda key, fresh: self._objection(storages, divergence, key, fresh))
        return Promotion(divergence, verdicts)

    def promote(self) -> Promotion:
        with self.preview.lock():
            for _ in range(_TRIES):
                with contextlib.suppress(_Moved):
                    done = self._carry_out(self.plan())
                    break
            else:
                raise TransientError("The base's latests kept moving, so nothing was promoted. Try again.")
            self.preview.clear(done.divergence.touched)
        base = self.preview.base
        with base.store.reading() as state:
            known = state.versions.all_metadata()
        for warning in follow_renames(base, self.preview.manifest, known):
            _log.warning("%s", warning)
        return done

    def _expect_ready(self, state: Transaction) -> None:
        preview, name, base = self.preview, self.preview.name, self.preview.base.environment.name
        preview.expect_no_erasure(state)
        if active := state.journal.active_runs():
            raise PuppiError(f"Run {active[0]['id']} of {name} has not ended, so nothing was promoted. Let it end.")
        replaceable = preview.statements(state).record().deployment, self.digest
        if preview.in_base(state).settings.active_digest() not in replaceable:
            raise PuppiError(
                f"The deployment of {base} has changed since {name} began, and a promotion would undo that. Bring its "
                f"changes into your code, and then use `puppi preview {name} --refresh`."
            )
        if problems := preview.problems(state):
            key, is_held = problems[0]["asset"], problems[0]["status"] == AttemptStatus.QUARANTINED
            raise PuppiError(
                f"{f'A check of {key}' if is_held else key} failed in {name}, so nothing was promoted. Put that right, "
                f"and use `puppi preview {name}` again. `puppi status --env {name}` says more."
            )

    def _objection(self, storages: Storages, divergence: Divergence, key: str, fresh: Sequence[Latest]) -> str | None:
        """Say why the base would not have built these versions itself."""
        preview, manifest = self.preview, self.preview.manifest
        planner = preview.base.planner_over(manifest, manifest.by_key[key], divergence.states)
        built = planner.state.metadata.partition_set
        if (built and built.read_environment) or any(each.materialization.version.read_environment for each in fresh):
            return "it read ctx.environment"
        names = [name for each in fresh for name in planner.changed_in(each.materialization.version)]
        if names := names or planner.vars.changed(built.vars if built else {}):
            return f"the variable {names[0]} has another value in the base"
        for found in (latest.materialization for latest in fresh):
            is_old = planner.stamped(found.content.code_version) != planner.asset.code_version
            if is_old or planner.unit(None if planner.splits else found.label, Request()).reasons:
                return "it is stale in the preview"
            if not is_intact(storages, found):
                return "its stored data is missing"
        return None

    def _carry_out(self, promotion: Promotion) -> Promotion:
        preview, base, manifest = self.preview, self.preview.base, self.preview.manifest
        renames = preview.record().renames
        readers = (child for key in renames for child in manifest.children.get(key, ()))
        keys = {*promotion.adopted, *renames, *renames.values(), *readers}
        with contextlib.ExitStack() as stack:
            for key in sorted(keys):
                stack.enter_context(base.lock(key, preview.cancel))
            stack.enter_context(preview.workspace.pin(promotion.adopted))
            storages = stack.enter_context(base.storages(manifest))
            adoptions = [_Adoption(preview, storages, promotion.divergence, key) for key in promotion.adopted]
            copies: dict[str, str] = {}
            for adoption in adoptions:
                copies |= adoption.copy_data(renames.get(adoption.key, adoption.key))
            # The names are readied first, so that a storage can refuse before anything moves, and switch last.
            run = None
            try:
                with contextlib.ExitStack() as names:
                    for adoption in adoptions:
                        names.enter_context(adoption.ready_name(copies).context)
                    with preview.putting_back(promotion.divergence.touched, clears=False) as state:
                        number = self._commit(state, promotion, adoptions, copies)
                    run = number
            except PuppiError as error:
                if run is None:
                    raise
                _log.warning("The stable names will follow on the next run: %s", error)
            else:
                for adoption in adoptions:
                    adoption.finish()
        return attrs.evolve(promotion, run=run)

    def _commit(
        self, state: Transaction, promotion: Promotion, adoptions: Sequence[_Adoption], copies: Mapping[str, str]
    ) -> int:
        preview, before = self.preview, promotion.divergence
        self._expect_ready(state)
        now, base = preview.divergence(state), preview.in_base(state)
        verdicts = now.verdicts(lambda key, fresh: promotion.verdicts.get(key))
        if any(verdicts.get(key, "gone") or now.fresh(key) != before.fresh(key) for key in promotion.adopted):
            raise _Moved
        request, keys = dump(Request(kind=RunKind.PROMOTE)), promotion.adopted
        run = base.journal.add_run(self.activate(base), request, keys, preview.workspace.owner, self.asked_by)
        rename_in_state(base, preview.manifest, preview.statements(state).record().renames.values())
        for adoption in adoptions:
            adoption.commit(state, copies, run)
        base.journal.finish_run(run, RunStatus.SUCCEEDED)
        preview.restart(state)
        return run


class _Adoption:
    """The adoption of one asset's latests, for as long as its lock in the base is held."""

    def __init__(self, preview: Preview, storages: Storages, divergence: Divergence, key: str) -> None:
        self.key, self._preview, self._storages, self._divergence = key, preview, storages, divergence
        self._role, self._fresh = preview.manifest.by_key[key].role, divergence.fresh(key)
        self._own = [each.materialization for each in self._fresh if each.materialization.id in divergence.own_ids]
        self._name, self._switch = StableNameOf(key, self._role, storages), NameSwitch()
        self._marks: list[StoredMark] = []
        self._metadata = AssetMetadata()

    def copy_data(self, base_key: str) -> dict[str, str]:
        """Copy the asset's own datasets to the base, and return the name of each copy by that of its dataset."""
        preview, base, copies = self._preview, self._preview.base, {}
        tag, own_prefix = dataset_tag(preview.workspace.environment), preview.workspace.data_prefix(self.key)
        with base.store.reading() as state:
            metadata = state.versions.metadata(base_key)
        for name in storages_of(found.version for found in self._own):
            storage = self._storages.get(name, self._role)
            borrow(storage, preview.workspace.environment, lambda dataset: dataset.startswith(tag))
            self._marks.append(mark := StoredMark(base, base_key, name, storage))
            metadata = mark.claim(metadata, self._divergence.base[self.key].samples)
            prefix = base.data_prefix(base_key, metadata) + metadata.generation
            groups: dict[str, tuple[Content, list[Part]]] = {}
            for found in (each for each in self._own if each.version.storage == name):
                for part in (part for part in parts_of(found.version) if part.dataset.startswith(own_prefix)):
                    groups.setdefault(part.dataset, (found.content, []))[1].append(part)
            for dataset, (content, parts) in groups.items():
                copies[dataset] = copy_dataset(storage, parts, prefix, content)
        return copies

    def ready_name(self, copies: Mapping[str, str]) -> NameSwitch:
        state, before = self._divergence.states[self.key], self._divergence.base[self.key].newest
        versions: dict[str | None, Version] = {
            label: with_copies(content.version, copies) for label, content in state.contents.items()
        }
        if self.key in self._divergence.moved_in_preview:
            self._switch = self._name.switch(versions, before.version.storage if before else None)
        return self._switch

    def commit(self, state: Transaction, copies: Mapping[str, str], run: int) -> None:
        key, base = self.key, self._preview.in_base(state)
        moving = {m.id: attrs.evolve(m.content, version=with_copies(m.version, copies)) for m in self._own}
        tag = dataset_tag(self._preview.workspace.environment)
        assert not any(part.dataset.startswith(tag) for each in moving.values() for part in parts_of(each.version))
        self._metadata = self._merged(base.versions.metadata(key))
        base.versions.set_metadata(key, self._metadata)
        self._preview.statements(state).hand_over(key, self._fresh, moving, run)
        now, note = time.time(), f"adopted from {self._preview.name}"
        rows = [
            {
                "asset": key,
                "partition": found.partition,
                "status": AttemptStatus.MATERIALIZED if found.id in moving else AttemptStatus.UNCHANGED,
                "row_count": found.version.row_count,
                "materialization": found.id,
            }
            for found in (latest.materialization for latest in self._fresh)
        ]
        shared = {"reasons": [], "note": note, "started_at": now, "finished_at": now}
        base.journal.add_attempts(run, [row | shared for row in rows])

    def finish(self) -> None:
        for mark in self._marks:
            mark.write(self._metadata)
        if storage := self._switch.storage:
            before = self._divergence.base[self.key].samples
            for name in set(storages_of(found.version for found in before)) - {storage}:
                self._name.remove_from(name)
        if self._switch.is_stored:
            with self._preview.base.store.writing() as state:
                state.versions.update_metadata(self.key, name_pending=False)

    def _merged(self, metadata: AssetMetadata) -> AssetMetadata:
        """Add to the base's record of the asset what the preview knows of its versions."""
        divergence = self._divergence
        state, theirs = divergence.states[self.key], divergence.states[self.key].metadata
        if state.scheme != divergence.base[self.key].scheme:
            is_whole = theirs.former and not set(theirs.former.ids).intersection(divergence.own_ids)
            metadata = attrs.evolve(metadata, former=theirs.former if is_whole else None)
        return attrs.evolve(
            metadata,
            partition_set=theirs.partition_set,
            first_period=theirs.first_period or metadata.first_period,
            # The versions may be older in commit order than what a reader has settled, so it must look again.
            rewinds=max(metadata.rewinds, theirs.rewinds) + bool(state.scheme),
            storages=tuple(sorted({*metadata.storages, *(mark.name for mark in self._marks)})),
            mark=advanced(metadata.mark),
            name_pending=metadata.name_pending or self._switch.is_stored or self._switch.waits,
            unstamped=metadata.unstamped or theirs.unstamped,
            gone=False,
        )
