"""The state as a preview sees it: its own records, and the versions of its base that it started from.

A preview's latests point at its base's materializations, which it never changes. Its *origin* is a copy of the base's
latests and asset records, kept in the same tables under an id of its own. It takes commit numbers and places in commit
order from its base, so that a promotion can hand its versions over as they are.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence

import attrs
import sqlalchemy as sa

from puppi.data.records import load
from puppi.state.database import Database
from puppi.state.journal import Journal
from puppi.state.records import Materialization
from puppi.state.schema import assets, environments, latests, materializations
from puppi.state.store import Store, Transaction
from puppi.state.versions import Versions

DEFAULT_IDLE_SECONDS = 7 * 86_400


@attrs.frozen(kw_only=True)
class PreviewRecord:
    """What the state holds of a preview, beside its versions. The names of its fields are stored."""

    # The digest of the base's deployment when the preview was made or refreshed, if it had one.
    deployment: str | None = None
    # The base's key of each asset that has another in the preview, by that one.
    renames: dict[str, str] = attrs.field(factory=dict)
    # The bindings file that a local preview was made with, if that is not the usual one.
    bindings: str | None = None
    # How long it may be idle.
    expires: float = DEFAULT_IDLE_SECONDS


def origin_id(preview: str) -> str:
    return f"{preview}/origin"


def read_record(connection: sa.Connection, preview: str) -> PreviewRecord:
    stored = connection.scalar(sa.select(environments.c.preview).where(environments.c.id == preview))
    return load(stored or {}, PreviewRecord)


class PreviewStore(Store):
    def __init__(self, database: Database, environment: str, base: str) -> None:
        super().__init__(database, environment)
        self._base = base

    @contextlib.contextmanager
    def reading(self, *, wait: bool = True) -> Iterator[Transaction]:
        with super().reading(wait=wait) as state:
            yield self._adapted(state)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Transaction]:
        with super().writing() as state:
            yield self._adapted(state)

    def _adapted(self, state: Transaction) -> Transaction:
        state.versions = _PreviewVersions(state.connection, state.environment, self._base)
        state.journal = _PreviewJournal(state.connection, state.environment)
        return state


class _PreviewJournal(Journal):
    def pin(self, owner: str, keys: Sequence[str]) -> int:
        """Pin the assets under the base's keys too, and note that the preview is in use."""
        renames = read_record(self._connection, self._environment).renames
        self._set(environments, {"id": self._environment}, used_at=time.time())
        return super().pin(owner, [*keys, *(renames[key] for key in keys if key in renames)])


class _PreviewVersions(Versions):
    def __init__(self, connection: sa.Connection, environment: str, base: str) -> None:
        super().__init__(connection, environment)
        self._base = Versions(connection, base)

    def history(self, key: str) -> list[Materialization]:
        return sorted([*super().history(key), *self._inherited(key)], key=lambda each: -each.id)

    def partition_history(self, key: str, partition: str) -> list[Materialization]:
        return [found for found in self.history(key) if found.partition == partition]

    def materialization(self, key: str, number: int) -> Materialization | None:
        own = super().materialization(key, number)
        return own or next((found for found in self._inherited(key) if found.id == number), None)

    def held_elsewhere(self, key: str) -> set[int]:
        return {found.id for found in self._inherited(key)}

    def take_commits(self, key: str, count: int) -> int:
        first = max(self.next_commit(key), self._base.next_commit(self._base_key(key)))
        self._set(assets, self._here(asset=key), next_commit=first + count)
        self._set(assets, self._base._here(asset=self._base_key(key)), next_commit=first + count)
        return first

    def return_commits(self, key: str, first: int, count: int, used: int) -> None:
        super().return_commits(key, first, count, used)
        self._base.return_commits(self._base_key(key), first, count, used)

    @functools.cached_property
    def _renames(self) -> dict[str, str]:
        return read_record(self._connection, self._environment).renames

    def _base_key(self, key: str) -> str:
        return self._renames.get(key, key)

    def _inherited(self, key: str) -> list[Materialization]:
        """List the published versions that the base had by the preview's origin, and still has."""
        if key in self._renames.values():
            return []
        at_origin = latests.c.environment == origin_id(self._environment), latests.c.asset == self._base_key(key)
        # The materialization has the asset's present key, which a rename in the base may have changed.
        query = sa.select(materializations.c.asset, materializations.c.sequence).join(latests).where(*at_origin)
        newest = self._first(query.order_by(materializations.c.sequence.desc()))
        history = self._base.history(newest["asset"]) if newest else []
        return [attrs.evolve(m, asset=key) for m in history if newest and 0 < (m.sequence or 0) <= newest["sequence"]]
