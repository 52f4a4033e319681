"""The `ledger` of an append source's `ctx`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol


class Ledger(Protocol):
    """A map from text to text, for bookkeeping that outgrows `ctx.state`.

    It is published and rolled back with the version, and a full refresh starts it empty. It lives in the asset's
    storage, where a version adds only the entries that changed.
    """

    def lookup(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the entries of those keys that have one. Each call is a query, so give it many at once."""

    def update(self, entries: Mapping[str, str]) -> None:
        """Add or replace entries."""
