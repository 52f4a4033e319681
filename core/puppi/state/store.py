"""The state, as one environment sees it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from puppi.state.activity import Activity
from puppi.state.database import Database
from puppi.state.journal import Journal
from puppi.state.leases import Leases
from puppi.state.overview import Overview
from puppi.state.records import AssetState
from puppi.state.settings import Settings
from puppi.state.versions import Versions


class Transaction:
    def __init__(self, connection: Any, environment: str) -> None:
        self.versions, self.journal = Versions(connection, environment), Journal(connection, environment)
        self.settings, self.activity = Settings(connection, environment), Activity(connection, environment)
        self.overview, self.leases = Overview(connection), Leases(connection)


class Store:
    """With no environment's id, only `overview` and `leases` are of use."""

    def __init__(self, database: Database, environment: str = "") -> None:
        self._database, self._environment = database, environment

    @contextlib.contextmanager
    def reading(self, *, wait: bool = True) -> Iterator[Transaction]:
        with self._database.reading(wait=wait) as connection:
            yield Transaction(connection, self._environment)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self._database.writing() as connection:
            yield Transaction(connection, self._environment)

    def states(self, keys: Iterable[str]) -> dict[str, AssetState]:
        """These assets' latests, all at one moment."""
        with self.reading() as state:
            return state.versions.assets(list(keys))
