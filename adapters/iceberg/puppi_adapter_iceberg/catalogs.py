"""Opens a PyIceberg catalog when it is first needed, and explains its failures."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from puppi import PuppiError, TransientError
from puppi_adapter_iceberg.properties import sqlite_file

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

# By name, since each kind of catalog has its own driver. Of two that create a thing at once, one gets the first three.
_CONFLICTS = {"CommitFailedException", "TableAlreadyExistsError", "IntegrityError"}
_PASSING_KINDS = {"CommitStateUnknownException", "ServerError", "ServiceUnavailableError", "TooManyRequestsError"}
_PASSING_KINDS |= {"ConnectionError", "Timeout", "TimeoutError", "EndpointConnectionError"}
_PASSING = re.compile(
    r"NETWORK_CONNECTION|SLOW_DOWN|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|Throttling|database is locked"
    r"|table iceberg_\w+ already exists|connection (failed|refused)"
)
logging.getLogger("pyiceberg").setLevel(logging.WARNING)
logging.getLogger("botocore.credentials").setLevel(logging.WARNING)


class LazyCatalog:
    def __init__(self, name: str, properties: dict[str, Any]) -> None:
        self._name, self._properties, self._file = name, properties, sqlite_file(properties)
        self._catalog: Catalog | None = None

    @property
    def may_exist(self) -> bool:
        """Whether it can be opened without creating a SQLite file."""
        return self._file is None or self._file.exists()

    def open(self) -> Catalog:
        from pyiceberg.catalog import load_catalog

        if self._catalog is None:
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            self._catalog = load_catalog(self._name, **self._properties)
        return self._catalog

    def close(self) -> None:
        catalog, self._catalog = self._catalog, None
        if catalog:
            catalog.close()

    @contextlib.contextmanager
    def explaining(self, subject: object) -> Iterator[None]:
        try:
            yield
        except PuppiError:
            raise
        except Exception as error:
            kinds, said = {kind.__name__ for kind in type(error).__mro__}, " ".join(str(error).split()).rstrip(".")
            if kinds & _CONFLICTS:
                raise TransientError(f"Another writer changed {subject} meanwhile, so this one gave way.") from error
            found = f"Iceberg failed on {subject}: {type(error).__name__}: {said}."
            if kinds & _PASSING_KINDS or _PASSING.search(said):
                raise TransientError(f"{found} Check that the catalog and its storage are up.") from error
            raise PuppiError(f"{found} Check the table, and the connection's binding.") from error
