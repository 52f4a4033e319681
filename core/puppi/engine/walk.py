"""What a rollback does to each asset, as a pure function of the manifest, the latests and the history."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from puppi.contracts.errors import PuppiError
from puppi.contracts.manifest import AssetSpec, Manifest
from puppi.contracts.tables import add_commits
from puppi.engine.requests import Request
from puppi.engine.staleness import Judge, States, Unit
from puppi.state.records import AssetState, Consumed, Latest, Materialization, same_inputs

# By partition label: where its latest goes. None removes a partition that had no earlier version.
Moves = Mapping[str | None, Materialization | None]
History = Callable[[str], Sequence[Materialization]]


@attrs.frozen
class Step:
    """`repoint` has the units that an existing materialization satisfies, and `rebuild` has the others."""

    asset: AssetSpec
    repoint: Sequence[tuple[Materialization, Consumed]] = ()
    rebuild: Sequence[Unit] = ()
    removed: Sequence[str] = ()
    note: str | None = None

    @property
    def action(self) -> str:
        # A view holds no rows, so going back to an earlier one is creating it again.
        if self.rebuild or (self.repoint and self.asset.mode == "view"):
            return "rebuilt"
        return "repointed" if self.repoint or self.removed else "kept"


def first_moves(
    asset: AssetSpec, state: AssetState, history: Sequence[Materialization], to: str | None, label: str | None
) -> Moves:
    """Where the named asset goes. With partitions and no choice, those that its last run changed go back."""
    if asset.mode == "view":
        raise PuppiError(
            f"{asset.key} is a view, and holds no rows of its own. Roll back one of its inputs: "
            f"{', '.join(asset.deps)}."
        )
    if asset.role == "destination":
        raise PuppiError(f"{asset.key} is a destination, and follows its upstream. Roll back {asset.upstream}.")
    if state.newest is None:
        raise PuppiError(f"{asset.key} has nothing published, so there is nothing to roll back.")
    if label is not None and label not in state.latests:
        raise PuppiError(f"{asset.key} has no partition {label!r}. `puppi assets {asset.key}` lists them.")
    by_id = {str(found.id): found for found in history}
    if to is not None:
        return _move_to(asset, state, by_id.get(to), to, label)
    leaving = [each.materialization for each in state.latests.values()]
    leaving = [m for m in leaving if (m.label == label if label is not None else m.run == state.newest.run)]
    if all(found.parent is None for found in leaving) and (label is not None or len(leaving) == len(state.latests)):
        raise PuppiError(f"The latest of {asset.key} is its first version, so there is none to go back to.")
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
    if latest is None or latest.materialization.partition != found.partition or found.content.role == "destination":
        raise PuppiError(
            f"{to} is from when {asset.key} was partitioned or declared differently, so it cannot be latest."
        )
    if found.sequence >= (latest.materialization.sequence or 0):
        raise PuppiError(f"{to} is not older than the latest of {asset.key}, which is {latest.materialization.id}.")
    return {found.label: found}


def consumed_by(found: Materialization, inputs: Consumed) -> Consumed:
    """The current inputs if it is known to follow from them, and else the last that it did follow from."""
    return inputs if any(same_inputs(each, inputs) for each in found.input_sets) else found.input_sets[-1]


def step_for(
    judge: Judge,
    walked: Collection[str],
    history: Callable[[], Sequence[Materialization]],
    intact: Callable[[Materialization], bool],
) -> Step:
    asset, request, orphans = judge.asset, Request(), judge.orphans()
    labels = [None] if judge.splits and judge.latests else [label for label in judge.latests if label not in orphans]
    units = [unit for label in labels if set((unit := judge.unit(label, request)).moved) & set(walked)]
    if asset.is_source or not units:
        return Step(asset, removed=orphans)
    if asset.write == "append":
        return Step(asset, note="Rows that it has appended stay in the target: a rollback cannot take them back.")
    if asset.role == "destination":
        keyed = asset.write == "merge" and (
            asset.primary_key or judge.manifest.by_key[asset.upstream or ""].primary_key
        )
        stays = "Rows whose keys only the rolled-back version had stay in the target. delete_missing=True removes them."
        return Step(asset, rebuild=units, note=stays if keyed and not asset.delete_missing else None)
    candidates: dict[str | None, list[Materialization]] = {}
    for found in sorted(history(), key=lambda m: (m.content.code_version != asset.code_version, m.rolled_back, -m.id)):
        if (
            found.published
            and found.content.role == asset.role
            and found.partition.partition("=")[0] == judge.states[asset.key].scheme
        ):
            candidates.setdefault(found.label, []).append(found)

    def match(label: str | None, inputs: Consumed) -> Materialization | None:
        fitting = (m for m in candidates.get(label, ()) if any(same_inputs(each, inputs) for each in m.input_sets))
        return next(filter(intact, fitting), None)

    repoint, rebuild = [], []
    for unit in units:
        matches = [match(label, unit.inputs) for label in (judge.latests if judge.splits else [unit.label])]
        revived = judge.splits and any(match(label, unit.inputs) for label in candidates.keys() - judge.latests.keys())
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
    history: History,
    intact: Callable[[Materialization], bool],
) -> list[Step]:
    """The whole walk, supposing that each rebuild gives new rows."""
    walked = manifest.reach([key], downstream=True)
    after = {**states, key: _moved(states[key], moves)}
    future = itertools.count(2**62)
    steps = []
    for each in walked[1:]:
        judge = Judge(manifest, manifest.by_key[each], after)
        steps.append(step := step_for(judge, walked, lambda each=each: history(each), intact))  # type: ignore[misc]
        changes: dict[str | None, Materialization | None] = dict.fromkeys(step.removed)
        changes |= {found.label: found for found, _ in step.repoint}
        for label in judge.latests if step.rebuild and judge.splits else [unit.label for unit in step.rebuild]:
            number = next(future)
            changes[label] = attrs.evolve(judge.latests[label].materialization, id=number, sequence=number)
        after[each] = _moved(after[each], changes)
    return steps


def _moved(state: AssetState, moves: Moves) -> AssetState:
    latests, undone = dict(state.latests), state.facts.undone
    for label, found in moves.items():
        left = latests.pop(label)
        if found:
            latests[label] = Latest(found, left.consumed, left.checked_at)
        first = min(left.materialization.sequence or 0, (found.sequence or 0) + 1 if found else 2**62)
        undone = add_commits(undone, ((first, 2**61),))
    return attrs.evolve(state, latests=latests, facts=attrs.evolve(state.facts, undone=undone))
