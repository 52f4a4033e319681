"""The `filesystem` connection: Parquet storage, file destinations and a client, all under one folder.

`Folder`, `ParquetStorage`, `FileTarget` and `FileClient` work on any fsspec file system, for other adapters to use.
`LakeTable`, `LakeChange`, `LakeTarget` and `lake_source` are for the adapter of an open table format.
"""

from __future__ import annotations

from typing import Any

from puppi import adapter, hookimpl
from puppi.plugin import Address, Connection, Connector, Environment, Storage, Target
from puppi_adapter_filesystem.client import FileClient
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.lake.source import lake_source
from puppi_adapter_filesystem.lake.table import LakeChange, LakeTable
from puppi_adapter_filesystem.lake.target import LakeTarget
from puppi_adapter_filesystem.readers.options import ReadOptions
from puppi_adapter_filesystem.sources import files
from puppi_adapter_filesystem.storage import ParquetStorage
from puppi_adapter_filesystem.target import FileTarget

__all__ = [
    "Client",
    "FileClient",
    "FileTarget",
    "Folder",
    "LakeChange",
    "LakeTable",
    "LakeTarget",
    "ParquetStorage",
    "ReadOptions",
    "files",
    "lake_source",
]
TYPE = "filesystem"


class Client(FileClient):
    """The client of a `filesystem` connection, which opens, lists and reads the files under its root."""

    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        super().__init__(Folder(config["root"]))


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type=TYPE,
            client=Client,
            config_schema={"root": "string"},
            secret_fields=[],
            path_fields=["root"],
            field_notes={"root": "A local folder"},
            sample_binding={"root": "warehouse"},
        )
    ]


@hookimpl
def puppi_storage(connection: Connection, environment: Environment) -> Storage | None:
    if connection.type != TYPE:
        return None
    return ParquetStorage(Folder(connection.config["root"]), connection, environment)


@hookimpl
def puppi_target(connection: Connection, address: Address, environment: Environment) -> Target | None:
    if connection.type != TYPE:
        return None
    return FileTarget(Folder(connection.config["root"]), connection, address, environment)
