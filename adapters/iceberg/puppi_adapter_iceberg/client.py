"""The client of an `iceberg` connection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from puppi_adapter_iceberg.catalogs import LazyCatalog
from puppi_adapter_iceberg.properties import properties_of
from puppi_adapter_iceberg.tables import IcebergTable


class Client:
    """The client of an `iceberg` connection, for the tables of its catalog."""

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        self._catalog = LazyCatalog(
            config.get("name") or "default", properties_of(config, secrets), config.get("folder")
        )

    def check(self) -> str:
        """Test the connection for `puppi doctor`, by listing the catalog's namespaces."""
        with self._catalog.explaining("its catalog"):
            if not self._catalog.may_exist:
                return "Its SQLite catalog is not there yet, and the first delivery creates it"
            count = len(self._catalog.open().list_namespaces())
        return f"Its catalog has {count:,} {'namespace' if count == 1 else 'namespaces'}"

    def close(self) -> None:
        """Close the catalog, if it was opened."""
        self._catalog.close()

    def _table(self, name: str) -> IcebergTable:
        return IcebergTable(self._catalog, name)
