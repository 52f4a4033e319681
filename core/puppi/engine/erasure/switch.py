"""The step of an erasure that rewrites the named asset, and notes how its downstream stood until then."""

from __future__ import annotations

import datetime as dt
import threading
from collections.abc import Mapping, Sequence

import attrs

from puppi.data.versions import Version
from puppi.engine.erasure.holdings import Holdings
from puppi.engine.erasure.progress import Progress
from puppi.engine.erasure.rewrite import Rewrite, expect_latests_stored
from puppi.engine.erasure.survey import count_matches
from puppi.engine.erasure.traces import bases_of, is_cleaned_in_place, match_of, read_states
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import Workspace
from puppi.project.enums import Mode, Role, WriteMode
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.modes.delivery import Erased
from puppi.protocol.assignments import Input
from puppi.state.erasures import Stage
from puppi.state.records import AssetState, Materialization, storages_of
from puppi.state.store import Transaction


def needs_before(asset: AssetSpec) -> bool:
    """Say whether an asset keeps what its inputs gave it, and so must tell an erasure from their other changes."""
    keeps_rows = asset.write is WriteMode.APPEND or (asset.write is WriteMode.MERGE and not asset.delete_missing)
    return keeps_rows or is_cleaned_in_place(asset)


def switch_asset(workspace: Workspace, manifest: Manifest, progress: Progress, cancel: threading.Event) -> None:
    """Take the rows out of the asset, and move its erasure on a stage, in one transaction."""
    key, match = progress.erasure.asset, match_of(progress.erasure)
    readers = [manifest.by_key[each] for each in progress.keys[1:]]
    with workspace.lock(key, cancel) as lock, workspace.storages(manifest) as storages:
        expect_latests_stored(holdings := Holdings(workspace, manifest, storages, key))
        matches, states = count_matches(holdings, match), read_states(workspace, manifest, key)
        rewrite = Rewrite(workspace, Publisher(workspace, lock, storages, states[key], holdings.role), holdings, match)
        histories = [found for reader in readers for found in workspace.history(reader.key)]
        copied = [ref.watermark for m in histories for each in m.input_sets for ref in each.values() if ref.watermark]
        current = _up_to_date(workspace, manifest, key, readers, states)
        watched = {dep for reader in readers if needs_before(reader) for dep in reader.deps}
        if watched:
            # Where the controls of the models between start from.
            watched |= {key, *(reader.key for reader in readers if is_cleaned_in_place(reader))}
        watched.intersection_update(current)
        untouched = [m.id for m in holdings.versions if not holdings.matches_in(m.version.storage, m.table.parts)]
        erasure = attrs.evolve(
            progress.erasure,
            stage=Stage.REWRITTEN,
            matches=attrs.evolve(matches, elsewhere=progress.erasure.matches.elsewhere),
            former=tuple(held.as_input() for held in holdings.datasets.values() if held.matches),
            before={each: _rows_alone(states[each].input()) for each in watched},
            places={each: ref.sequence for each in watched if (ref := states[each].ref())},
            spared=_spared(histories, untouched, progress.keys),
            watermarks=tuple(rewrite.watermarks(copied).items()),
        )

        def record(state: Transaction) -> None:
            nonlocal erasure
            # The asset as it is by now, since it may have lost partitions.
            bases = bases_of(workspace, manifest, key, states | state.versions.assets([key]))
            floor = state.erasures.last_materialization()
            erasure = attrs.evolve(erasure, floor=floor, bases={each: bases[each] for each in current})
            state.erasures.save(erasure, progress.keys)
            for reader in (each for each in readers if each.role is Role.DESTINATION and states[each.key].samples):
                if not state.versions.metadata(reader.key).erased:
                    state.versions.update_metadata(reader.key, erased=Erased())

        rewrite.publish(record)
        progress.erasure = erasure


def _up_to_date(
    workspace: Workspace, manifest: Manifest, key: str, readers: Sequence[AssetSpec], states: Mapping[str, AssetState]
) -> list[str]:
    """List the asset, and those downstream that follow from its latest by today's code."""
    now, current, behind = dt.datetime.now(dt.UTC), [], set[str]()
    for each, asset in ((key, None), *((reader.key, reader) for reader in readers)):
        is_whole = len(storages_of(found.version for found in states[each].samples)) == 1
        if not is_whole or (
            asset
            and (behind.intersection(asset.deps) or workspace.planner_over(manifest, asset, states).verdict(now)[1])
        ):
            behind.add(each)
        else:
            current.append(each)
    return current


def _spared(downstream: Sequence[Materialization], untouched: Sequence[int], keys: Sequence[str]) -> frozenset[int]:
    """List the whole copies that were built only from versions without the rows. They come in dependency order."""
    clean, spared = set(map(str, untouched)), []
    for found in (each for each in downstream if each.content.mode is Mode.TABLE):
        read = [{ref.id for key, ref in inputs.items() if key in keys} for inputs in found.input_sets]
        if any(ids and ids <= clean for ids in read):
            clean.add(str(found.id))
            spared.append(found.id)
    return frozenset(spared)


def _rows_alone(found: Input) -> Input:
    version = found.version
    rows = Version(
        table=version.table, storage=version.storage, row_count=version.row_count, content_hash=version.content_hash
    )
    return attrs.evolve(found, version=rows)
