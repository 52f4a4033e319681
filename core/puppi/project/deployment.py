"""A manifest together with the code that it was built from."""

from __future__ import annotations

import functools
import hashlib

import attrs

from puppi.project.manifest import Manifest


@attrs.frozen(slots=False)
class Deployment:
    """One build of a project. `number` is its id in the state, if it was read from there."""

    manifest: Manifest
    bundle: bytes
    number: int | None = None

    @functools.cached_property
    def text(self) -> str:
        return self.manifest.to_json()

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode() + self.bundle).hexdigest()
