"""Reports how a preview's rows differ from those that it started with."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import attrs

from puppi.data.columns import PLACEHOLDER
from puppi.data.json_text import Json
from puppi.engine.previews.outlook import outlook_of
from puppi.engine.previews.preview import Preview
from puppi.engine.versions.diff import column_changes, compare, unrelated_rows
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.protocol.assignments import Input
from puppi.spi.queries import all_rows
from puppi.spi.storage import dialect_of
from puppi.state.records import AssetState, storages_of


def changes_report(preview: Preview, before: Manifest | None, samples: int) -> Json:
    """Compare each asset that has moved in a preview with its origin. `before` is the base's code."""
    workspace, manifest = preview.workspace, preview.manifest
    with workspace.store.reading() as state:
        moved = preview.statements(state).moved_in_preview()
    keys = [key for key, asset in manifest.by_key.items() if key in moved and asset.role is not Role.DESTINATION]
    with workspace.pin(keys):
        with workspace.store.reading() as state:
            previews = preview.statements(state)
            renames, behind = previews.record().renames, previews.moved_in_base()
            now, then = state.versions.assets(keys), previews.origin.assets([renames.get(key, key) for key in keys])
        diffs = [
            {"asset": key, **found}
            for key in keys
            if (found := _difference(preview, then[renames.get(key, key)], now[key], samples))
        ]
    known, outlook = before.by_key if before else {}, outlook_of(preview, before)
    return {
        "preview": preview.name,
        "base": preview.base.environment.name,
        "diffs": diffs,
        "unbuilt": outlook.unbuilt,
        "cautions": outlook.cautions(),
        "destinations": _destinations(manifest, before, {each["asset"] for each in diffs}),
        "renamed": [{"from": old, "to": new} for new, old in renames.items()],
        "retired": [key for key in known if key not in manifest.by_key and key not in renames.values()],
        "behind": sorted(key for key in behind if key not in known or known[key].role is not Role.DESTINATION),
    }


def _difference(preview: Preview, old: AssetState, new: AssetState, samples: int) -> Json | None:
    totals = [sum(content.version.row_count for content in state.contents.values()) for state in (old, new)]
    if old.scheme and old.scheme == new.scheme:
        # Partitions that both have are not read.
        ids = [{latest.materialization.id for latest in state.latests.values()} for state in (old, new)]
        was, now = _rows(old, ids[1]), _rows(new, ids[0])
    else:
        was, now = _rows(old), _rows(new)
    with preview.workspace.storages(preview.manifest) as storages:
        if was and now:
            found = compare(preview.workspace, storages, [was, now], now.primary_key, samples)
        elif shown := was or now:
            found = _one_sided(was, now, is_whole=not (old.samples and new.samples))
            if samples and shown.version.table:
                storage = storages.reader(shown.version, shown.role)
                sql = dialect_of(storage).limit(f"select * from ({storage.select(shown.version.table)}) t", samples)
                found["samples"]["removed" if was else "added"] = all_rows(storage, sql)
        else:
            return None
    if not any([found["added"], found["removed"], found["changed"], *found["columns"].values()]):
        return None
    pair = [str(state.latests[None].materialization.id) for state in (old, new) if None in state.latests]
    return {
        "new": old.scheme is None,
        "rows": {"from": totals[0], "to": totals[1]},
        "ids": pair if pair[1:] else None,
        **found,
    }


def _rows(state: AssetState, without: Collection[int] = ()) -> Input | None:
    """Pin an asset's latests, but for some. Of partitions that are on two storages, those on the newest's count."""
    latests = {label: each for label, each in state.latests.items() if each.materialization.id not in without}
    if not latests or not state.newest:
        return None
    if len(storages_of(each.materialization.version for each in latests.values())) > 1:
        storage = state.newest.version.storage
        latests = {label: each for label, each in latests.items() if each.materialization.version.storage == storage}
    return attrs.evolve(state, latests=latests).input()


def _one_sided(was: Input | None, now: Input | None, *, is_whole: bool) -> dict[str, Any]:
    counts = [found.version.row_count if found else 0 for found in (was, now)]
    tables = [found.version.table if found and is_whole else None for found in (was, now)]
    columns = [[column for column in table.columns if column != PLACEHOLDER] if table else [] for table in tables]
    return {"key": [], "columns": column_changes(*columns), **unrelated_rows(*counts)}


def _destinations(manifest: Manifest, before: Manifest | None, differing: Collection[str]) -> list[Json]:
    """List the destinations that would deliver after a promotion, though the base's sources brought nothing new."""
    found, known = [], before.by_key if before else {}
    for asset in (each for each in manifest.by_key.values() if each.role is Role.DESTINATION):
        was = known.get(asset.key) or known.get(asset.renamed_from or "")
        if was is None or was.code_version != asset.code_version:
            why = "new" if was is None else "changed"
        elif asset.upstream in differing:
            why = "rows"
        else:
            continue
        place = {"connection": asset.connection, "table": asset.table, "path": asset.path}
        found.append({"asset": asset.key, "from": asset.upstream, "write": str(asset.write), **place, "why": why})
    return found
