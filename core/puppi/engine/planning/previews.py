"""The rules of previews: what a change reaches, and which of a preview's versions its base can take."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from puppi.engine.planning.requests import Request, excluded
from puppi.engine.planning.staleness import Planner, States
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.state.records import AssetState, Latest, scheme_of


def is_changed(planner: Planner) -> bool:
    """Say whether an asset is new, or has other code or other values of its variables than it was last built with."""
    state, asset = planner.state, planner.asset
    if state.scheme != scheme_of(asset):
        return True
    built = state.newest.content if state.newest else state.metadata.partition_set
    if built is None or planner.stamped(built.code_version) != asset.code_version or planner.changed_variables():
        return True
    return bool(state.newest and planner.changed_in(state.newest.version))


def renames_in(manifest: Manifest, base_keys: Collection[str]) -> dict[str, str]:
    """Give the base's key for each asset that the base has only under its `renamed_from`."""
    renamed = (asset for asset in manifest.assets if asset.renamed_from in base_keys and asset.key not in base_keys)
    return {asset.key: asset.renamed_from or "" for asset in renamed}


def keys_to_preview(manifest: Manifest, request: Request, selected: Sequence[str], roots: Collection[str]) -> list[str]:
    """Choose the assets of a preview's run: the selection, or else what is downstream of the change, its `roots`.

    A selection of nothing but sources adds them to the change.
    """
    if request.only is not None:
        return list(selected)
    sources = [key for key in selected if manifest.by_key[key].is_source] if request.select else []
    if request.select and (len(sources) < len(selected) or not selected):
        return list(selected)
    reached = manifest.reach([*(key for key in roots if key in manifest.by_key), *sources], downstream=True)
    left_out = excluded(manifest, request)
    return [key for key in reached if key not in left_out and _has_work(manifest.by_key[key])]


def _has_work(asset: AssetSpec) -> bool:
    return asset.role is not Role.DESTINATION or bool(asset.checks)


@attrs.frozen(kw_only=True, eq=False)
class Divergence:
    """How a preview and its base have each moved on since its origin. All keys are the preview's."""

    manifest: Manifest
    # Of the assets that the preview has touched, and of their inputs.
    states: States
    # Those same assets as the origin has them, and as the base has them now.
    origin: States
    base: States
    touched: Collection[str]
    moved_in_preview: Collection[str]
    moved_in_base: Collection[str]
    # The materializations that are the preview's own.
    own_ids: Collection[int]

    def fresh(self, key: str) -> list[Latest]:
        """List the latests that the preview has made, or has found to follow from other inputs too."""
        before = self.origin[key].latests

        def is_fresh(label: str | None, latest: Latest) -> bool:
            if label not in before or before[label].materialization.id != latest.materialization.id:
                return True
            # By the ids alone, since an input may have another key in the preview.
            was, now = (sorted(ref.id for ref in each.consumed.values()) for each in (before[label], latest))
            return was != now

        return [latest for label, latest in self.states[key].latests.items() if is_fresh(label, latest)]

    def verdicts(self, objection: Callable[[str, Sequence[Latest]], str | None]) -> dict[str, str | None]:
        """For each asset that the preview has changed, say why its latests cannot follow the base's, or give None.

        `objection` may find a further reason in an asset's fresh latests.
        """
        found: dict[str, str | None] = {}
        for key, asset in self.manifest.by_key.items():
            if key in self.touched and ((fresh := self.fresh(key)) or key in self.moved_in_preview):
                found[key] = self._obstacle(asset, fresh, found) or objection(key, fresh)
        return found

    def _obstacle(self, asset: AssetSpec, fresh: Sequence[Latest], earlier: Mapping[str, str | None]) -> str | None:
        key = asset.key
        state, origin = self.states[key], self.origin[key]
        if key in self.moved_in_base:
            return "it has moved in the base"
        for dep in asset.deps:
            if dep in self.moved_in_base:
                return f"its input {dep} has moved in the base"
            if dep in self.moved_in_preview and earlier.get(dep, "unbuilt"):
                return f"its input {dep} is left too"
        known = {*self.own_ids, *(latest.materialization.id for latest in origin.latests.values())}
        if state.metadata.undone != origin.metadata.undone or any(e.materialization.id not in known for e in fresh):
            return "it was rolled back in the preview"
        if asset.is_source and any(_was_read_since(self.base[key], latest) for latest in fresh):
            return "the base has read it since"
        return None


def _was_read_since(base: AssetState, latest: Latest) -> bool:
    """Say whether the base has since found its own rows to be the source's, with the same code."""
    found, theirs = latest.materialization, base.latests.get(latest.materialization.label)
    same_code = theirs and theirs.materialization.content.code_version == found.content.code_version
    return bool(theirs and same_code and theirs.checked_at > latest.checked_at)
