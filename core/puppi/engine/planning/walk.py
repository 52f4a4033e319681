"""Works out what a rollback does to each asset, from the manifest, the latests and the history."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs

from puppi.data.tables import add_commits
from puppi.data.versions import Consumed, same_inputs
from puppi.engine.planning.former import Restored, former_latests, matching_former
from puppi.engine.planning.history import cut_point
from puppi.engine.planning.requests import Request
from puppi.engine.planning.seen import replaced_by
from puppi.engine.planning.staleness import Planner, States, WorkUnit
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.modes import strategy_of
from puppi.state.records import AssetState, Latest, Materialization, PartitionSet, partition_set_of, scheme_of

# By partition label: where its latest goes. None removes a partition that had no earlier version.
# Versions of another scheme take the place of all the latests.
Moves = Mapping[str | None, Materialization | None]
HistoryOf = Callable[[str], Sequence[Materialization]]


@attrs.frozen
class Step:
    """What a rollback does to one downstream asset.

    `repoint` has the kept materializations that were made from the new inputs, and `rebuild` the units that have none.
    `restore` has such materializations from before a change of partitioning, which replace all its latests.
    """

    asset: AssetSpec
    repoint: Sequence[tuple[Materialization, Consumed]] = ()
    rebuild: Sequence[WorkUnit] = ()
    removed: Sequence[str] = ()
    note: str | None = None
    restore: Restored = ()

    @property
    def action(self) -> str:
        # A view holds no rows, so going back to an earlier one is creating it again.
        if self.rebuild or ((self.repoint or self.restore) and not strategy_of(self.asset).holds_rows):
            return "rebuilt"
        return "repointed" if self.repoint or self.restore or self.removed else "kept"


def leaving_latests(
    state: AssetState, history: Sequence[Materialization], to: str | None, label: str | None
) -> list[Materialization]:
    """List the latests that a rollback takes away. With partitions and no choice, those are the last run's."""
    if found := next((each for each in history if str(each.id) == to), None):
        return replaced_by(state, found)
    held = [each.materialization for each in state.latests.values()]
    if label is not None:
        return [found for found in held if found.label == label]
    return [found for found in held if state.newest and found.run == state.newest.run]


def first_moves(
    asset: AssetSpec, state: AssetState, history: Sequence[Materialization], to: str | None, label: str | None
) -> Moves:
    """Choose where the named asset goes."""
    if refusal := strategy_of(asset).rollback_refusal(asset):
        raise PuppiError(refusal)
    former = {found.label: found for found in former_latests(state, history)} if label is None else {}
    if state.newest is None and not former:
        raise PuppiError(f"{asset.key} has nothing published, so there is nothing to roll back.")
    if label is not None and label not in state.latests:
        raise PuppiError(f"{asset.key} has no partition {label!r}. `puppi assets {asset.key}` lists them.")
    by_id = {str(found.id): found for found in history}
    if any(str(found.id) == to for found in former.values()):
        return former
    if to is not None:
        return _move_to(asset, state, by_id.get(to), to, label)
    leaving = leaving_latests(state, history, None, label)
    if label is None and len(leaving) == len(state.latests) and all(found.parent is None for found in leaving):
        if former:
            return former
        remedy = " To remove a partition, name it with --partition." if state.scheme else ""
        raise PuppiError(f"The latest of {asset.key} is its first version, so there is none to go back to.{remedy}")
    if any(found.parent is not None and str(found.parent) not in by_id for found in leaving):
        raise PuppiError(
            f"Retention has removed the version that the latest of {asset.key} replaced. Choose another with --to."
        )
    return {found.label: by_id.get(str(found.parent)) for found in leaving}


def _move_to(asset: AssetSpec, state: AssetState, found: Materialization | None, to: str, label: str | None) -> Moves:
    if found is None or label not in (None, found.label):
        raise PuppiError(f"{asset.key} has no materialization {to!r}. `puppi history {asset.key}` lists them.")
    if found.sequence is None:
        raise PuppiError(
            f"{to} is quarantined, and was never published. To publish it: `puppi release {asset.key} {to}`."
        )
    latest = state.latests.get(found.label)
    if latest is None and found.scheme == state.scheme:
        raise PuppiError(f"{to} is of the partition {found.label!r}, which has been removed. Run that again.")
    if (former := state.metadata.former) and found.scheme == former.scheme != state.scheme:
        raise PuppiError(
            f"{to} is from when {asset.key} was partitioned differently. To go back to all that it last held then: "
            f"`puppi rollback {asset.key} --to {former.ids[-1]}`."
        )
    if latest is None or latest.materialization.partition != found.partition or found.content.role is Role.DESTINATION:
        raise PuppiError(
            f"{to} is from when {asset.key} was partitioned or declared differently, so it cannot be latest."
        )
    if found.sequence >= (latest.materialization.sequence or 0):
        raise PuppiError(f"{to} is not older than the latest of {asset.key}, which is {latest.materialization.id}.")
    return {found.label: found}


def can_return_to(
    asset: AssetSpec, state: AssetState, history: Sequence[Materialization], to: str | None, label: str | None
) -> bool:
    try:
        first_moves(asset, state, history, to, label)
    except PuppiError:
        return False
    return True


def expect_rolled_back(state: AssetState) -> None:
    """Raise unless the last change of an asset was a rollback, so that its downstream may still have to follow that."""
    newest = (state.newest.sequence or 0) if state.newest else 0
    if not any(high >= newest for _, high in state.metadata.undone):
        raise PuppiError(
            f"The last change of {state.key} was no rollback, so there is none to finish. To bring its downstream up "
            f"to date: `puppi run {state.key}+ --exclude {state.key}`."
        )


def crosses(state: AssetState, moves: Moves) -> bool:
    """Say whether the moves go back across a change of partitioning."""
    return any(found and found.scheme != state.scheme for found in moves.values())


def emptied(planner: Planner, moves: Moves) -> PartitionSet | None:
    """If the moves remove every partition, return the record that keeps the asset published, with no rows."""
    asset = planner.asset
    if not moves or any(moves.values()) or len(moves) < len(planner.state.latests):
        return None
    # It follows from no inputs, or failing those from no code, so that the next run builds a model's keys again.
    built = attrs.evolve(partition_set_of(asset, {}), scheme=planner.state.scheme or "")
    return built if asset.data_deps else attrs.evolve(built, code_version="")


def consumed_by(found: Materialization, inputs: Consumed) -> Consumed:
    """Return the current inputs if a materialization is known to follow from them, or else the last that it did."""
    return inputs if any(same_inputs(each, inputs) for each in found.input_sets) else found.input_sets[-1]


def step_for(
    planner: Planner,
    walked: Collection[str],
    history: HistoryOf,
    intact: Callable[[Materialization], bool],
) -> Step:
    """Work out the step of one asset, once the `walked` assets upstream of it have taken theirs."""
    if planner.is_left_behind(walked):
        if (former := matching_former(planner, history(planner.asset.key))) and all(intact(m) for m, _ in former):
            return Step(planner.asset, restore=former)
        return Step(planner.asset, note="It keeps rolled-back rows until a run builds it under one partitioning.")
    asset, request, orphans = planner.asset, Request(), planner.orphans()
    labels = (
        [None] if planner.splits and planner.latests else [label for label in planner.latests if label not in orphans]
    )
    units = [unit for label in labels if set((unit := planner.unit(label, request)).moved) & set(walked)]
    if asset.is_source or not units:
        return Step(asset, removed=orphans)
    only_checks = not any(key in walked and key in asset.data_deps for unit in units for key in unit.moved)
    if only_checks and (asset.role is Role.DESTINATION or asset.is_history_model):
        # Its rows stand. Its next run checks them again, and here it could deliver or add what no rollback asked for.
        return Step(asset)
    if asset.role is Role.DESTINATION:
        # No earlier version of a target is kept, so it can only be delivered again.
        strategy = strategy_of(asset)
        note = strategy.rollback_note(asset, planner.manifest)
        return Step(asset, rebuild=units if strategy.follows_rollback else (), note=note)
    if asset.is_history_model:
        inputs, cut = units[0].inputs, cut_point(planner, units[0].inputs, history(asset.key))
        if cut and same_inputs(cut[1], inputs) and intact(cut[0]):
            return Step(asset, [(cut[0], inputs)])
        note = "It keeps the rows that it had before the rolled-back versions, and goes on from those."
        return Step(asset, rebuild=[attrs.evolve(units[0], due=True)], note=note)
    candidates: dict[str | None, list[Materialization]] = {}

    def preference(found: Materialization) -> tuple[bool, bool, int]:
        is_redefined = found.content.code_version != asset.code_version or planner.changed_in(found.version)
        return bool(is_redefined), found.rolled_back, -found.id

    for found in sorted(history(asset.key), key=preference):
        if found.published and found.content.role == asset.role and found.scheme == planner.state.scheme:
            candidates.setdefault(found.label, []).append(found)

    def match(label: str | None, inputs: Consumed) -> Materialization | None:
        fitting = (m for m in candidates.get(label, ()) if any(same_inputs(each, inputs) for each in m.input_sets))
        return next(filter(intact, fitting), None)

    repoint, rebuild = [], []
    for unit in units:
        matches = [match(label, unit.inputs) for label in (planner.latests if planner.splits else [unit.label])]
        revived = planner.splits and any(
            match(label, unit.inputs) for label in candidates.keys() - planner.latests.keys()
        )
        if all(matches) and not revived:
            repoint += [(found, unit.inputs) for found in matches if found]
        else:
            rebuild.append(attrs.evolve(unit, due=True))
    return Step(asset, repoint, rebuild, orphans)


def predict(
    manifest: Manifest,
    key: str,
    moves: Moves,
    states: States,
    history: HistoryOf,
    intact: Callable[[Materialization], bool],
    overrides: Mapping[str, Any] | None = None,
) -> list[Step]:
    """Predict the whole walk, supposing that each rebuild gives new rows."""
    walked = manifest.reach([key], downstream=True)
    after = {**states, key: _moved(Planner(manifest, manifest.by_key[key], states), moves)}
    future = itertools.count(2**62)
    steps = []
    for each in walked[1:]:
        planner = Planner(manifest, manifest.by_key[each], after, overrides=overrides or {})
        steps.append(step := step_for(planner, walked, history, intact))
        changes: dict[str | None, Materialization | None] = dict.fromkeys(step.removed)
        changes |= {found.label: found for found, _ in (*step.repoint, *step.restore)}
        for label in planner.latests if step.rebuild and planner.splits else [unit.label for unit in step.rebuild]:
            number = next(future)
            changes[label] = attrs.evolve(planner.latests[label].materialization, id=number, sequence=number)
        after[each] = _moved(planner, changes)
    return steps


def next_run_warning(planner: Planner, moves: Moves) -> str | None:
    """Warn if the next run will undo a rollback of the planner's asset, or will leave a gap that it makes."""
    first = planner.first_period()
    removed = [label for label, found in moves.items() if label and not found and planner.ran_since_closing(label)]
    gaps = sorted(label for label in removed if planner.follows_clock and (first is None or label < first))
    undoing = _undoing(planner, {label: found for label, found in moves.items() if label not in gaps})
    if not gaps:
        return undoing
    span = f"--from {gaps[0]} --to {gaps[-1]}"
    gap = f"This removes {gaps[0]}{f' and {len(gaps) - 1:,} more' * bool(gaps[1:])} from {planner.asset.key}"
    return f"{gap}, and only a backfill fills the gap: `puppi run {planner.asset.key}+ {span}`. {undoing or ''}".strip()


def _undoing(planner: Planner, moves: Moves) -> str | None:
    asset = planner.asset
    if any(found and found.scheme != scheme_of(asset) for found in moves.values()):
        return (
            f"{asset.key} is not declared with the partitioning that it goes back to, so the next run will refuse "
            "it or undo this rollback. Revert the declaration too."
        )
    if asset.is_source:
        if any(found and found.version.storage != asset.storage for found in moves.values()):
            return (
                f"{asset.key} is not declared with the storage that it goes back to, so the next run will refuse "
                "it or undo this rollback. Revert the declaration too."
            )
        if all(found and planner.ran_since_closing(label) for label, found in moves.items()):
            return None
        return (
            f"The next run of {asset.key} reads its source again, and will undo this rollback if the source still "
            "holds the same rows. Correct the source first, or leave this asset out of runs."
        )
    for label, found in moves.items():
        inputs = planner.unit(label, Request()).inputs
        if found and planner.stamped(found.content.code_version) != asset.code_version:
            return f"The next run will undo this rollback, since the code of {asset.key} has changed. Revert that too."
        if found and (names := planner.changed_in(found.version)):
            return (
                f"The next run will undo this rollback, since the variable {names[0]} has changed. Put that back too."
            )
        if asset.always and not planner.ran_since_closing(label):
            return f"The next run may undo this rollback, since {asset.key} is declared with always=True."
        left_alone = planner.ran_since_closing(label) and planner.follows_clock
        if not found or (consumed_by(found, inputs) is not inputs and not left_alone):
            return (
                f"The next run will undo this rollback, since the inputs of {asset.key} have moved on. "
                "Roll back the upstream instead."
            )
    return None


def _moved(planner: Planner, moves: Moves) -> AssetState:
    state = planner.state
    latests, undone = dict(state.latests), state.metadata.undone
    if crosses(state, moves):
        former = [found for found in moves.values() if found]
        undone = add_commits(undone, ((max(found.sequence or 0 for found in former) + 1, 2**61),))
        restored = {found.label: Latest(found, found.input_sets[-1], found.verified_at) for found in former}
        return attrs.evolve(state, latests=restored, metadata=attrs.evolve(state.metadata, undone=undone, undone_at=()))
    for label, found in moves.items():
        left = latests.pop(label)
        if found:
            latests[label] = Latest(found, left.consumed, left.checked_at)
        first = min(left.materialization.sequence or 0, (found.sequence or 0) + 1 if found else 2**62)
        undone = add_commits(undone, ((first, 2**61),))
    built = emptied(planner, moves) or state.metadata.partition_set
    metadata = attrs.evolve(state.metadata, undone=undone, undone_at=(), partition_set=built)
    return attrs.evolve(state, latests=latests, metadata=metadata)
