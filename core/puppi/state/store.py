"""The state, as one environment sees it."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from puppi.errors import PuppiError
from puppi.state.activity import Activity
from puppi.state.database import Database
from puppi.state.erasures import Erasures
from puppi.state.journal import Journal
from puppi.state.leases import Leases
from puppi.state.moves import Moves
from puppi.state.overview import Overview
from puppi.state.quotes import Quotes
from puppi.state.records import AssetState
from puppi.state.settings import Settings
from puppi.state.versions import Versions


class Transaction:
    """One transaction on the state, with each group of statements."""

    def __init__(self, connection: Any, environment: str) -> None:
        self.connection, self.environment = connection, environment
        self.versions, self.journal = Versions(connection, environment), Journal(connection, environment)
        self.settings, self.activity = Settings(connection, environment), Activity(connection, environment)
        self.overview, self.leases = Overview(connection), Leases(connection)
        self.erasures, self.quotes = Erasures(connection, environment), Quotes(connection, environment)
        self.moves = Moves(connection)


class Store:
    """The source of an environment's transactions. With no environment's id, only `overview` and `leases` work."""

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

    def compact(self) -> bool:
        """Rewrite a SQLite state and empty its log, so that neither holds what was removed. Say whether it could."""
        return self._database.compact()

    @property
    def file(self) -> Path | None:
        """The file that holds the state, unless it is on a server."""
        return None if self._database.shared else self._database.file

    def states(self, keys: Iterable[str], windows: Mapping[str, Sequence[str]] | None = None) -> dict[str, AssetState]:
        """Read the latests of these assets, all at one moment. Of one in `windows`, all but those slots are folded."""
        with self.reading() as state:
            return state.versions.assets(list(keys), windows)


class DeferredWrites:
    """Changes that must reach the state in the end, even if it is out of reach for a while."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: collections.deque[Callable[[Transaction], None]] = collections.deque()

    def add(self, change: Callable[[Transaction], None]) -> None:
        """Make a change now if possible, and else at a later `flush`."""
        self._waiting.append(change)
        self.flush()

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def flush(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                change = self._waiting.popleft()
                try:
                    with self._store.writing() as state:
                        change(state)
                except PuppiError:
                    self._waiting.append(change)
                    return
