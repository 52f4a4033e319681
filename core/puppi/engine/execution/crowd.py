"""Counts the models that may run at once, among which the machine's memory is divided."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from puppi.project.enums import Role
from puppi.project.manifest import Manifest


class Crowd:
    """The models of one run. `ended` is a live view of the keys whose turns are over."""

    def __init__(self, manifest: Manifest, keys: Iterable[str], ended: Collection[str], jobs: int) -> None:
        self._manifest, self._ended, self._jobs = manifest, ended, jobs
        # An erasure's run may name an asset that is no longer declared.
        self._models = set(keys) & {asset.key for asset in manifest.assets if asset.role is Role.MODEL}
        # How many runs the state has under way, with this one.
        self.runs = 1
        # By key: how many attempts an asset's turn has planned.
        self.planned: dict[str, int] = {}

    def around(self, key: str) -> int:
        """Count the most attempts of models that can be in workers at any time during one of this asset's."""
        count = self.planned.get(key, 1)
        for other in self._models.difference(self._manifest.reach([key], downstream=True)):
            if other not in self._ended:
                count += self._jobs if self._manifest.by_key[other].partitioned else 1
            if count >= self._jobs:
                break
        return min(count, self._jobs) * self.runs
