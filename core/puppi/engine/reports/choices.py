"""Reports an asset's versions with what can be done to each, so that nothing is offered and then refused."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from puppi.data.json_text import Json
from puppi.engine.planning.release import delivered_as, delivery_refusal, newer_latest, release_refusal
from puppi.engine.planning.seen import replaced_by, tag_of
from puppi.engine.planning.walk import can_return_to
from puppi.engine.reports.versions import materialization_report
from puppi.engine.versions.diff import pair_of
from puppi.engine.versions.lookup import find_materialization, known_key
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import Manifest
from puppi.state.records import AssetState, Materialization


class VersionChoices:
    """The versions of one asset, which may be one that is no longer declared."""

    def __init__(self, workspace: Workspace, manifest: Manifest, key: str) -> None:
        self._workspace, self._manifest, self._key = workspace, manifest, known_key(workspace, manifest, key)
        self._asset = manifest.by_key.get(key)

    @functools.cached_property
    def _state(self) -> AssetState:
        return self._workspace.store.states([self._key])[self._key]

    @functools.cached_property
    def _history(self) -> list[Materialization]:
        return self._workspace.history(self._key)

    def can_roll_back(self, label: str | None) -> bool:
        """Say whether a rollback that names no version has somewhere to go."""
        return self._asset is not None and can_return_to(self._asset, self._state, self._history, None, label)

    def default_pair(self, label: str | None) -> list[str]:
        """Return the ids that `puppi diff` compares when it is given none, if there are such."""
        with contextlib.suppress(PuppiError):
            return [str(found.id) for found in pair_of(self._workspace, self._key, (), label)]
        return []

    def page(self, label: str | None, start: int, count: int) -> tuple[list[Json], bool]:
        """Report some versions, newest first, and say whether there are older ones."""
        found = [each for each in self._history if label in (None, each.label)]
        return list(map(self._report, found[start : start + count])), start + count < len(found)

    def version(self, number: str) -> Json:
        """Report one version, with the `current` latest of its partition, and what a `release` would need and do."""
        found = find_materialization(self._workspace, self._key, number)
        latest = self._state.latests.get(found.label)
        current = materialization_report(latest.materialization, latest=True) if latest else None
        return self._report(found) | {"current": current, "release": None if found.published else self._release(found)}

    def _report(self, found: Materialization) -> Json:
        latest, near = self._state.latests.get(found.label), self._near(found)
        delivered = delivered_as(found, near)
        return materialization_report(found, latest=latest is not None and latest.materialization.id == found.id) | {
            "can_return": self._asset is not None
            and can_return_to(self._asset, self._state, near, str(found.id), None),
            "has_parent": any(each.id == found.parent for each in near),
            "delivered_as": delivered and str(delivered.id),
        }

    def _near(self, found: Materialization) -> Sequence[Materialization]:
        """List the versions that bear on one: those of its partition, or all if it is from another partitioning."""
        return self._by_slot.get(found.partition, ()) if found.scheme == self._state.scheme else self._history

    @functools.cached_property
    def _by_slot(self) -> dict[str, list[Materialization]]:
        groups: dict[str, list[Materialization]] = {}
        for found in self._history:
            groups.setdefault(found.partition, []).append(found)
        return groups

    def _release(self, found: Materialization) -> Json:
        asset, newer = self._asset, newer_latest(self._state, found)
        refusal = release_refusal(asset, self._state, found) if asset else "The asset is no longer declared."
        if asset and asset.role is Role.DESTINATION:
            refusal = refusal or delivery_refusal(self._workspace.planner(self._manifest, asset), found)
        return {
            "refusal": refusal,
            "if_latest": tag_of(replaced_by(self._state, found)),
            "newer": newer and str(newer.id),
        }
