"""Names the latests that a rollback or a release replaces, so that it can refuse if they are not the ones seen."""

from __future__ import annotations

import hashlib
from collections.abc import Collection

from puppi.errors import PuppiError
from puppi.state.records import AssetState, Materialization

NONE = "none"


class LatestMoved(PuppiError):
    """The latest is no longer the one on which a rollback or a release was decided."""


def replaced_by(state: AssetState, found: Materialization) -> list[Materialization]:
    """List the latests that go when `found` becomes one: its partition's, or all those of another scheme."""
    held = [latest.materialization for latest in state.latests.values()]
    return [each for each in held if each.partition == found.partition or each.scheme != found.scheme]


def tag_of(latests: Collection[Materialization]) -> str:
    """Spell one latest as its id, and several as the id of the newest with a hash of them all."""
    if not latests:
        return NONE
    newest, ids = max(latests, key=lambda found: found.sequence or 0), sorted(found.id for found in latests)
    return f"{newest.id}-{hashlib.sha256(ascii(ids).encode()).hexdigest()[:8]}" if ids[1:] else str(newest.id)


def expect_unmoved(key: str, latests: Collection[Materialization], seen: str, action: str) -> None:
    """Raise unless `seen` is the tag of these latests. `action` is a past participle, such as "released"."""
    if seen != (now := tag_of(latests)):
        raise LatestMoved(
            f"The latest of {key} has moved from {seen[:40]} to {now}, so nothing was {action}. "
            f"See what has changed with `puppi history {key}`, and decide again."
        )
