"""Finds what a preview's diffs do not show: what it has not built, and what will trouble the base afterwards."""

from __future__ import annotations

import datetime as dt

import attrs

from puppi.data.json_text import Json
from puppi.engine.planning.previews import is_changed
from puppi.engine.planning.staleness import Planner
from puppi.engine.previews.preview import Preview
from puppi.project.enums import Role, WriteMode
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.modes.delivery import place_of


@attrs.frozen(kw_only=True)
class Outlook:
    # The sources and models that the change reaches, and whose rows in the preview do not follow from it yet.
    unbuilt: list[str]
    # The keys of the `append` destinations whose upstream no longer extends what they have delivered.
    refusing: list[str]
    # By key, the closed periods that keep the rows of earlier code or inputs.
    periods: dict[str, list[str]]

    def cautions(self) -> list[Json]:
        return [
            *({"asset": key, "kind": "append_refused"} for key in self.refusing),
            *(
                {"asset": key, "kind": "periods_behind", "periods": len(labels), "from": labels[0], "to": labels[-1]}
                for key, labels in self.periods.items()
            ),
        ]


def outlook_of(preview: Preview, before: Manifest | None) -> Outlook:
    """Judge all that a preview's change reaches. `before` is the base's code."""
    workspace, manifest, now = preview.workspace, preview.manifest, dt.datetime.now(dt.UTC)
    assets = [manifest.by_key[key] for key in manifest.reach(preview.roots(_edited(preview, before)), downstream=True)]
    states = workspace.store.states({key for asset in assets for key in (asset.key, *asset.deps)})
    with workspace.store.reading() as state:
        touched, unbuilt = preview.statements(state).touched(), {row["asset"] for row in preview.problems(state)}
    refusing, periods = [], {}
    for asset in assets:
        planner = workspace.planner_over(manifest, asset, states)
        if asset.role is Role.DESTINATION:
            refusing += [asset.key] if _keeps_target(asset, before) and _would_double_rows(planner) else []
            continue
        units, reasons = planner.verdict(now)
        if reasons or unbuilt.intersection(asset.data_deps) or (asset.key not in touched and is_changed(planner)):
            unbuilt.add(asset.key)
        if behind := planner.behind({unit.label for unit in units if unit.reasons}):
            periods[asset.key] = behind
    keys = [asset.key for asset in assets if asset.key in unbuilt and asset.role is not Role.DESTINATION]
    return Outlook(unbuilt=keys, refusing=refusing, periods=periods)


def _edited(preview: Preview, before: Manifest | None) -> list[str] | None:
    """List the assets that have other code than in the base. With other variables, any may be changed: give None."""
    manifest = preview.manifest
    if before is None or preview.workspace.variables(manifest) != preview.base.variables(before):
        return None
    known = {asset.key: asset.code_version for asset in before.assets}
    return [asset.key for asset in manifest.assets if known.get(asset.key) != asset.code_version]


def _keeps_target(asset: AssetSpec, before: Manifest | None) -> bool:
    known = before.by_key if before else {}
    # A target with no `table` or `path` is named after the key.
    was = known.get(asset.key) or (known.get(asset.renamed_from or "") if asset.table or asset.path else None)
    return was is not None and place_of(was) == place_of(asset)


def _would_double_rows(planner: Planner) -> bool:
    """Say whether an `append` destination has delivered deltas that its upstream's version does not go on from."""
    asset = planner.asset
    if asset.write is not WriteMode.APPEND or not planner.states[asset.upstream or ""].latests:
        return False
    last, upstream = planner.latests.get(None), planner.states[asset.upstream or ""].latests.get(None)
    tables = [each and each.materialization.version.table for each in (last, upstream)]
    delivered, due = (table.history if table else None for table in tables)
    return bool(last and (delivered or due) and not (due and due.extends(delivered)))
