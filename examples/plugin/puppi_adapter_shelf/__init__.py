"""The connection type `shelf`: a client, and a storage. It is loaded only when a project uses that type."""

from typing import Any

import attrs

from puppi import adapter, hookimpl
from puppi.plugin import Connection, Connector, Environment, Storage
from puppi_adapter_filesystem import Folder, ParquetStorage


@attrs.define
class Config:
    folder: str
    label: str = "books"


class Client:
    def __init__(self, config: dict[str, Any], secrets: dict[str, str]) -> None:
        self.label: str = config["label"]


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [adapter(type="shelf", client=Client, config_schema=Config, secret_fields=[], path_fields=["folder"])]


@hookimpl
def puppi_storage(connection: Connection, environment: Environment) -> Storage | None:
    if connection.type != "shelf":
        return None
    return ParquetStorage(Folder(f"{connection.config['folder']}/shelved"), connection, environment)
