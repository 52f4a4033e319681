"""The `deltalake` connection: Delta Lake tables in a local folder or on S3, as destinations and as sources."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from typing import Any

from puppi import Asset, adapter, hookimpl
from puppi.plugin import Address, Connection, Connector, Environment, Target
from puppi_adapter_deltalake.client import SECRETS, Client
from puppi_adapter_deltalake.tables import DeltaLakeTable
from puppi_adapter_filesystem import LakeTarget, lake_source

__all__ = ["Client", "table"]

_TYPE = "deltalake"


def table(
    key: str, path: str, *, connection: str, columns: Sequence[str] = (), where: str | None = None, **fields: Any
) -> Asset:
    """Declare a source that copies the Delta table at `path` under the root, or with `cursor` only its new rows.

    `columns` are the ones to read, by default all. `where` is a condition in DataFusion's SQL. `fields` are the other
    arguments of `puppi.source`.
    """
    return lake_source(key, path, connection=connection, columns=columns, where=where, fields=fields)


@hookimpl
def puppi_connectors() -> list[Connector]:
    variables = {name: f"AWS_{name.upper()}" for name in ("region", "endpoint_url", *SECRETS)}
    return [
        adapter(
            type=_TYPE,
            client=Client,
            client_module=__name__,
            config_schema={"root": "string", "region": "string|null", "endpoint_url": "string|null"},
            secret_fields=SECRETS,
            path_fields=["root"],
            field_notes={
                "root": "A local folder, or `s3://bucket/prefix`",
                "endpoint_url": "For an S3 server other than AWS",
                "access_key_id": "Unset, AWS's usual sources of credentials apply",
            },
            sample_binding={"root": "lake"} | {name: {"env": env, "default": None} for name, env in variables.items()},
        )
    ]


@hookimpl
def puppi_target(connection: Connection, address: Address, environment: Environment) -> Target | None:
    if connection.type != _TYPE:
        return None
    path = address.path or f"{environment.name}_{'/'.join(address.stable_name)}"
    return LakeTarget(Client(connection.config, connection.secrets)._table(path), connection, address, environment)


@hookimpl
def puppi_target_options(type: str, address: Address, columns: Sequence[str] | None) -> list[str] | None:
    return DeltaLakeTable.check_options(address, columns) if type == _TYPE else None


@hookimpl
def puppi_example(type: str) -> str | None:
    return (resources.files(__name__) / "example.txt").read_text("utf-8") if type == _TYPE else None
