"""The part of a receipt that says which destination delivered what. A producer never sees it."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

import attrs

from puppi.data.records import dump, load
from puppi.errors import refuse_newer
from puppi.project.modes.delivery import Delivered
from puppi.spi.storage import Storage, dialect_of
from puppi.spi.target import Receipt

# Its key in a receipt's content.
ORIGIN = "_puppi_origin"
_FORMAT = 1


@attrs.frozen(kw_only=True)
class Origin:
    """Where a delivery came from. It outlives a crash before the state hears of it. Its field names are stored."""

    asset: str
    # The destination's `place_of`, and the `engine_of` the upstream's storage.
    place: str
    engine: str
    delivered: Delivered

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = dump(self)
        if version := stored["delivered"]["version"]:
            # Each part lists all the columns again, and some targets have little room for a receipt.
            stored["delivered"]["version"] = base64.b64encode(zlib.compress(json.dumps(version).encode())).decode()
        return {"format": _FORMAT, **stored}


def origin_in(receipt: Receipt | None) -> Origin | None:
    if not (stored := receipt.content.get(ORIGIN) if receipt else None):
        return None
    refuse_newer("The target's receipt", stored.get("format"), _FORMAT)
    packed = stored["delivered"]["version"]
    version = packed and json.loads(zlib.decompress(base64.b64decode(packed)))
    return load(stored | {"delivered": stored["delivered"] | {"version": version}}, Origin)


def engine_of(storage: Storage) -> str:
    """Name the package whose SQL hashes a storage's rows. Hashes from two of them cannot be compared."""
    return type(dialect_of(storage)).__module__.partition(".")[0]
