"""The `iceberg` connection: the tables of an Apache Iceberg catalog, as destinations and as sources."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from typing import Any

from puppi import Asset, adapter, hookimpl
from puppi.plugin import Address, Connection, Connector, Environment, Target
from puppi_adapter_filesystem import LakeTarget, lake_source
from puppi_adapter_iceberg.client import Client
from puppi_adapter_iceberg.properties import SECRETS
from puppi_adapter_iceberg.tables import IcebergTable, identifier_of

__all__ = ["Client", "table"]

_TYPE = "iceberg"


def table(
    key: str, table: str, *, connection: str, columns: Sequence[str] = (), where: str | None = None, **fields: Any
) -> Asset:
    """Declare a source that copies the Iceberg table `namespace.name`, or with `cursor` only its new rows.

    `columns` are the ones to read, by default all. `where` is a row filter as PyIceberg parses it. `fields` are the
    other arguments of `puppi.source`.
    """
    identifier_of(table)
    return lake_source(key, table, connection=connection, columns=columns, where=where, fields=fields)


@hookimpl
def puppi_connectors() -> list[Connector]:
    return [
        adapter(
            type=_TYPE,
            client=Client,
            client_module=__name__,
            config_schema={"name": "string|null", "properties": "json|null", "folder": "string|null"},
            secret_fields=[*SECRETS, "secret_properties"],
            path_fields=["folder"],
            field_notes={
                "name": "The catalog's name, by default `default`. A SQL catalog files its tables under it",
                "properties": "Its plain properties, such as `uri` and `warehouse`",
                "folder": "A local folder for a SQLite catalog and its tables, in place of `uri` and `warehouse`",
                "credential": "A REST catalog's OAuth client, as `id:secret`",
                "token": "A REST catalog's bearer token",
                "access_key_id": "For S3 and Glue. Unset, AWS's usual sources of credentials apply",
                "secret_properties": "A JSON object of other secret properties, such as a `uri` with a password",
            },
            sample_binding={
                "name": "lake",
                "properties": {},
                "folder": "lake",
                **dict.fromkeys([*SECRETS, "secret_properties"]),
            },
        )
    ]


@hookimpl
def puppi_target(connection: Connection, address: Address, environment: Environment) -> Target | None:
    if connection.type != _TYPE:
        return None
    name = address.table or f"{environment.name}_{'.'.join(address.stable_name)}"
    return LakeTarget(Client(connection.config, connection.secrets)._table(name), connection, address, environment)


@hookimpl
def puppi_target_options(type: str, address: Address, columns: Sequence[str] | None) -> list[str] | None:
    if type != _TYPE:
        return None
    if address.table:
        identifier_of(address.table)
    return IcebergTable.check_options(address, columns)


@hookimpl
def puppi_example(type: str) -> str | None:
    return (resources.files(__name__) / "example.txt").read_text("utf-8") if type == _TYPE else None
