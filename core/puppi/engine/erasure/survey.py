"""Finds out how much an erasure would take, and changes nothing."""

from __future__ import annotations

import datetime as dt

import attrs

from puppi.engine.erasure.conditions import Condition, Match
from puppi.engine.erasure.gaps import column_gaps
from puppi.engine.erasure.holdings import Holdings, count_rows
from puppi.engine.erasure.kept_rows import judge_kept_rows
from puppi.engine.erasure.rewrite import expect_latests_stored
from puppi.engine.erasure.traces import Tracer, affected_by, is_cleaned_in_place
from puppi.engine.versions.lookup import known_key
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError, TransientError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.project.modes import strategy_of
from puppi.spi.sessions import Storages
from puppi.state.erasures import Erasure, Matches


def expect_own_rows(workspace: Workspace, manifest: Manifest, key: str) -> None:
    """Refuse a view or a destination, and name the assets whose rows it shows."""
    if asset := manifest.by_key.get(known_key(workspace, manifest, key)):
        holds_rows, role, inputs = strategy_of(asset).holds_rows, asset.role, list(asset.data_deps)
    elif newest := next(iter(workspace.history(key)), None):
        role, inputs = newest.content.role, sorted(newest.input_sets[-1])
        holds_rows = role is not Role.DESTINATION and not newest.table.view
    else:
        return
    if not holds_rows:
        raise PuppiError(
            f"{key} is a {'destination' if role is Role.DESTINATION else 'view'}, and stores no rows of its own. "
            f"Erase them from {' or '.join(inputs) or 'the table that it reads'}, and it follows."
        )


def survey(workspace: Workspace, manifest: Manifest, key: str, condition: Condition) -> Erasure:
    """Try a condition on all of an asset's rows, and return the record with which its erasure would begin."""
    with workspace.pin(affected_by(manifest, key)), workspace.storages(manifest) as storages:
        expect_latests_stored(holdings := Holdings(workspace, manifest, storages, key))
        match = Match(condition, tuple(condition.reads(holdings.columns)))
        erasure = Erasure(asset=key, condition=condition.text, reads=tuple(match.reads))
        matches = count_matches(holdings, match)
        if not matches:
            elsewhere = holdings.count_unkept(match) + _count_kept_by_checks(workspace, holdings, match)
            matches = Matches(elsewhere=elsewhere or _count_downstream(workspace, manifest, storages, erasure))
        return attrs.evolve(erasure, matches=matches, gaps=tuple(column_gaps(holdings, match)))


def count_matches(holdings: Holdings, match: Match) -> Matches:
    rows, shown, versions = holdings.find(match), 0, 0
    for found in holdings.versions:
        versions += bool(count := holdings.matches_in(found.version.storage, found.table.parts))
        if count and found.id in holdings.latest_ids:
            storage = holdings.session(found)
            shown += count_rows(storage, match.matching(storage, found.table)) if found.table.key else count
    checkpoints = sum(bool(holdings.matches_in(each.storage, each.content.parts)) for each in holdings.checkpoints)
    return Matches(rows=rows, latest_rows=shown, versions=versions, checkpoints=checkpoints)


def _count_kept_by_checks(workspace: Workspace, holdings: Holdings, match: Match) -> int:
    if not holdings.versions:
        return 0
    with workspace.store.reading() as state:
        rows = state.quotes.kept_rows(holdings.key)
    return sum(judge_kept_rows(holdings.session(holdings.versions[0]), match, rows).values())


def _count_downstream(workspace: Workspace, manifest: Manifest, storages: Storages, erasure: Erasure) -> int:
    """Count the rows that have outlasted the asset's own versions, as those of a snapshot do."""
    tracer, count = Tracer(workspace, manifest, storages, erasure), 0
    for asset in (manifest.by_key[key] for key in affected_by(manifest, erasure.asset)[1:]):
        if not strategy_of(asset).holds_rows or not (match := tracer.match_for(asset)):
            continue
        is_current = not workspace.planner(manifest, asset).verdict(dt.datetime.now(dt.UTC))[1]
        # If a model makes such rows from an input that has none, its column means something else.
        if is_cleaned_in_place(asset) or not (is_current and tracer.shows_any(asset.key, match)):
            try:
                count += Holdings(workspace, manifest, storages, asset.key).find(match)
            except TransientError:
                raise
            except PuppiError:
                continue
    return count
