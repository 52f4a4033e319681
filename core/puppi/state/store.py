"""One environment's view of the state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from puppi.state.database import Database
from puppi.state.journal import Journal, environment_id
from puppi.state.records import AssetState
from puppi.state.versions import Versions


class Transaction(NamedTuple):
    versions: Versions
    journal: Journal


class Store:
    def __init__(self, file: Path, environment: str) -> None:
        self._database = Database(file)
        with self._database.reading() as connection:
            found = environment_id(connection, environment, create=False)
        if found is None:
            with self._database.writing() as connection:
                found = environment_id(connection, environment, create=True)
        assert found
        self.environment_id = found

    @contextlib.contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._database.reading() as connection:
            yield Transaction(Versions(connection, self.environment_id), Journal(connection, self.environment_id))

    @contextlib.contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self._database.writing() as connection:
            yield Transaction(Versions(connection, self.environment_id), Journal(connection, self.environment_id))

    def states(self, keys: Iterable[str]) -> dict[str, AssetState]:
        """These assets' latests, all at one moment."""
        with self.reading() as state:
            return {key: state.versions.asset(key) for key in keys}

    def close(self) -> None:
        self._database.close()
