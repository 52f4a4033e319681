"""The engine of a preview, whose runs build only what its change reaches."""

from __future__ import annotations

import attrs

from puppi.data.json_text import Json
from puppi.engine.api.local import LocalEngine
from puppi.engine.execution.withheld import NOTE
from puppi.engine.planning.previews import keys_to_preview
from puppi.engine.planning.requests import Request
from puppi.engine.previews.preview import Preview
from puppi.errors import PuppiError
from puppi.project.enums import Role


class PreviewEngine(LocalEngine):
    @property
    def _preview(self) -> Preview:
        return Preview(self._workspace, self._manifest, self.cancel)

    def run(self, request: Request) -> Json:
        self._preview.follow_code()
        return super().run(request)

    def submit(self, request: Request) -> Json:
        self._preview.follow_code()
        return super().submit(request)

    def plan(self, request: Request) -> list[Json]:
        withheld = {"action": "skip", "reasons": [], "note": NOTE}
        steps = super().plan(request)
        return [s | withheld if self._manifest.by_key[s["asset"]].role is Role.DESTINATION else s for s in steps]

    def assets(self, key: str | None = None) -> list[Json]:
        return [each | {"next_fire_at": None} for each in super().assets(key)]

    def is_public(self, key: str) -> bool:
        # Or a branch could publish what its base keeps private.
        return False

    def erase(self, key: str, where: str, *, dry_run: bool = False) -> Json:
        name, base = self._preview.name, self._preview.base.environment.name
        raise PuppiError(
            f"{name!r} is a preview. Erase the rows in {base!r}, which reaches its previews. Rows of an asset that "
            f"only the preview has go with `puppi env drop {name}`."
        )

    def drop(self, key: str, *, dry_run: bool = False) -> Json:
        base = self._preview.base.environment.name
        raise PuppiError(f"{self._preview.name!r} is a preview. Promote it, and then drop the asset in {base!r}.")

    def _select(self, request: Request) -> tuple[Request, list[str]]:
        request, selected = super()._select(request)
        keys = keys_to_preview(self._manifest, request, selected, self._preview.roots())
        return attrs.evolve(request, spares_unchanged=True), keys
