"""What the service takes and gives beside plain JSON, in this process or over HTTP."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import attrs

from puppi.contracts.manifest import Manifest


@attrs.frozen(slots=False)
class Deployment:
    """`number` is set on one that came from the state."""

    manifest: Manifest
    bundle: bytes
    number: int | None = None

    @functools.cached_property
    def text(self) -> str:
        return self.manifest.to_json()

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode() + self.bundle).hexdigest()


@attrs.frozen
class Rows:
    """Valid until the block that gave it ends."""

    columns: list[str]
    rows: Iterator[dict[str, Any]]
