"""Opens a PyIceberg catalog when it is first needed, and explains its failures."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puppi import PuppiError, TransientError
from puppi_adapter_iceberg.properties import sqlite_file

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog
    from pyiceberg.table import Table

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
    """A catalog by its name and properties. `folder` is the one that holds it and its tables, if it is bound so."""

    def __init__(self, name: str, properties: dict[str, Any], folder: str | None) -> None:
        # With a `uri` or a `warehouse` of its own, its tables may be anywhere.
        own = folder and Path(folder).absolute()
        is_whole = own and (properties["warehouse"], sqlite_file(properties)) == (f"file://{own}", own / "catalog.db")
        self._folder = folder if is_whole else None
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

    def find(self, identifier: tuple[str, ...]) -> Table | None:
        from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

        try:
            table = self.open().load_table(identifier) if self.may_exist else None
        except (NoSuchTableError, NoSuchNamespaceError):
            return None
        except FileNotFoundError as error:
            if self._folder is None:
                raise
            raise self._moved(identifier, "files that are gone") from error
        place = Path(table.location().removeprefix("file://")) if table else None
        if place and self._folder and not place.resolve().is_relative_to(Path(self._folder).resolve()):
            raise self._moved(identifier, str(place))
        return table

    def _moved(self, identifier: tuple[str, ...], place: str) -> PuppiError:
        return PuppiError(
            f"The catalog in {self._folder} has {'.'.join(identifier)} at {place}. Iceberg stores whole paths, so its "
            "folder cannot be moved or copied. Bind `folder` to where it was made, or to a new one to start again."
        )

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
                raise TransientError(
                    f"Another writer changed {subject} meanwhile. Run it again, or raise `retries`."
                ) from error
            found = f"Iceberg failed on {subject}: {type(error).__name__}: {said}."
            if kinds & _PASSING_KINDS or _PASSING.search(said):
                raise TransientError(f"{found} Check that the catalog and its storage are up.") from error
            raise PuppiError(f"{found} Check the declaration, the binding and the table.") from error
