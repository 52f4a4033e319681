"""Says what an erasure does not reach, and what to do about each."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from puppi.engine.erasure.conditions import Match
from puppi.engine.erasure.holdings import Holdings
from puppi.engine.erasure.traces import Tracer, affected_by, is_cleaned_in_place
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Mode, Role, WriteMode
from puppi.project.manifest import AssetSpec, Manifest
from puppi.spi.target import Target
from puppi.state.erasures import Gap

_ALWAYS = (
    Gap("logs", "What producers logged below the level of a warning stays, as does all that observers were sent."),
    Gap("backups", "Backups, copies, other environments and a bucket's earlier object versions are left as they are."),
    Gap(
        "postgres",
        "On Postgres, removed rows stay on disk as dead tuples until `vacuum full`, and in its WAL. "
        "That goes for a storage, a target and the state.",
    ),
)


def standing_gaps(workspace: Workspace, manifest: Manifest, key: str) -> list[Gap]:
    """List the gaps that follow from the graph and the state, whichever rows match."""
    keys, bound = affected_by(manifest, key), workspace.bound_connections(manifest)
    feeding = manifest.reach([key], downstream=False) if key in manifest.by_key else []
    gaps = [
        Gap("upstream", f"It keeps its rows, and a rebuild of {key} brings them back. Erase them there too.", each)
        for each in feeding
        if each != key and manifest.by_key[each].mode is not Mode.VIEW
    ]
    gaps += [
        Gap("source", "Its next run brings the rows again if its source still has them. Remove them there.", each)
        for each in feeding
        if manifest.by_key[each].is_source
    ]
    with workspace.store.reading() as state:
        histories = {each: state.versions.history(each) for each in state.versions.keys()}  # noqa: SIM118 - not a dict
        stateful = {each for each in keys if state.versions.checkpoints(each)}
        storages = {each: state.versions.metadata(each).storages for each in keys}
    for each in keys:
        versions = [found.version for found in histories.get(each, ()) if found.content.role is not Role.DESTINATION]
        if each in stateful or any(version.state or version.ledger for version in versions):
            gaps.append(Gap("state", "What it put in ctx.state, ctx.ledger or a checkpoint's state stays.", each))
        gaps += [
            Gap("storage", f"It has had data on {name!r}, which is not bound. Bind that, and erase again.", each)
            for name in storages[each]
            if name not in bound and versions
        ]
        if each in manifest.by_key and manifest.by_key[each].write is WriteMode.APPEND and histories.get(each):
            gaps.append(Gap("append", "Rows that it has appended stay in its target. Remove them there.", each))
        if histories.get(each) and _keeps_history(workspace, manifest, each):
            note = "Its target's earlier snapshots keep the rows. Expire those, and remove their files."
            gaps.append(Gap("snapshots", note, each))
    readers = {each: {dep for m in found for read in m.input_sets for dep in read} for each, found in histories.items()}
    reached = set(keys)
    while former := sorted(each for each, deps in readers.items() if each not in reached and deps & reached):
        reached.update(former)
        for each, role, is_view in ((e, histories[e][0].content.role, histories[e][0].table.view) for e in former):
            if role is Role.DESTINATION:
                gaps.append(Gap("former", "It once delivered these rows. Remove them from its target.", each))
            elif not is_view:
                gaps.append(Gap("former", "It once read these rows, and no longer does. Erase them there too.", each))
    return [*gaps, *_ALWAYS]


def _keeps_history(workspace: Workspace, manifest: Manifest, key: str) -> bool:
    if key in manifest.by_key and (asset := manifest.by_key[key]).role is Role.DESTINATION:
        # A target that cannot be opened is for its delivery to report.
        with contextlib.suppress(PuppiError), workspace.open_target(manifest, asset) as target:
            return isinstance(target, Target) and target.keeps_history()
    return False


def foreseen_gaps(assets: Iterable[AssetSpec], erased: str) -> Iterator[Gap]:
    """Tell of those among some built assets in which only carrying the erasure out shows what stays."""
    for asset in assets:
        if asset.write is WriteMode.MERGE and not asset.delete_missing:
            yield merge_gap(asset, deletes=True, traced=True)
        elif is_cleaned_in_place(asset) and not (asset.mode is Mode.SNAPSHOT and asset.data_deps == (erased,)):
            doubt = "It cannot be built again, and keeps the rows that cannot be traced to the condition."
            yield Gap("undecided", f"{doubt} Look at it, and use `puppi erase {asset.key}` for any.", asset.key)


def column_gaps(holdings: Holdings, match: Match) -> Iterator[Gap]:
    """Tell of the versions in which the condition cannot find a row, since they lack a column."""
    for column in match.reads:
        filled = [found.table for found in holdings.versions if found.version.row_count]
        if count := sum(all(each.name.lower() != column.name.lower() for each in table.columns) for table in filled):
            note = (
                f"The column {column.name!r} is missing from {count:,} of its versions. "
                "To reach their rows, erase by a column that they have."
            )
            yield Gap("columns", note, holdings.key)


def history_gaps(asset: AssetSpec, erased: str, match: Match, tracer: Tracer) -> Sequence[Gap]:
    """Say what cannot be decided of an asset that is cleaned in place."""
    if not tracer.reaches(asset):
        return ()
    if asset.mode is not Mode.SNAPSHOT:
        found = "were removed, as far as its columns tell" if match else "cannot be told by its columns"
        doubt = f"It cannot be built again, and its rows that came from the erased ones {found}."
    elif (upstream := asset.cursor or "") == erased:
        return ()
    elif upstream in tracer.doubtful or (changed := tracer.count_changed(upstream)) is None:
        doubt = f"It is not known of every row that {upstream} has lost whether the erasure took it."
    elif changed:
        doubt = f"The erasure changed {changed:,} of the rows that {upstream} still has. Their past states may stay."
    elif not match.condition:
        doubt = f"The condition does not apply to its columns, so rows that had left {upstream} earlier may stay."
    else:
        return ()
    return [
        Gap("undecided", f"{doubt} Look at it, and use `puppi erase {asset.key}` for any that are left.", asset.key)
    ]


def merge_gap(asset: AssetSpec, *, deletes: bool, traced: bool) -> Gap:
    """Say what stays in the target of a merge that has no `delete_missing`."""
    if not deletes:
        stay = "Its target cannot remove single keys, so the erased rows stay there."
    elif not traced:
        stay = f"Some keys that {asset.upstream} has lost cannot be traced to the erasure, and stay in its target."
    else:
        stay = f"Rows that had left {asset.upstream} earlier may stay in its target."
    return Gap("merge", f"{stay} `puppi run {asset.key} --full-refresh` leaves only current rows.", asset.key)


def other_state_gap(key: str, count: int) -> Gap:
    note = f"{count:,} of its datasets may be another state's, and stay. If that is gone, use `puppi gc --reclaim`."
    return Gap("other_state", note, key)


def unremovable_gap(key: str, connection: str) -> Gap:
    note = f"The storage {connection!r} cannot remove old versions' rows from a dataset that newer ones share."
    return Gap("storage", note, key)
