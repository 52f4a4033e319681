"""Describing a connector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from puppi.errors import PuppiError
from puppi.sdk import registry
from puppi.sdk.schemas import parse_type, read_schema
from puppi.spi.connector import ClientFactory, Connector


def adapter(
    *,
    type: str,
    client: ClientFactory,
    config_schema: Mapping[str, str] | type | None = None,
    secret_fields: Sequence[str] | None = None,
    client_module: str | None = None,
    path_fields: Sequence[str] = (),
    sample_binding: Mapping[str, Any] | None = None,
    field_notes: Mapping[str, str] | None = None,
) -> Connector:
    """Describe a connection type. Return the result from the hook `puppi_connectors`, or call this in a pipeline.

    | Argument | Meaning |
    |---|---|
    | `type` | The name that connections give as their `type` |
    | `client` | Called as `client(config, secrets)`, at most once per attempt, to make what `ctx.connection` gives |
    | `config_schema` | The plain fields: a mapping from name to type, or an attrs class, whose defaults apply |
    | `secret_fields` | The names of the fields that are bound as secrets, and masked |
    | `client_module` | The module from which the type stub imports `Client`. Default: that of `client` |
    | `path_fields` | The config fields whose relative values start from the project's folder |
    | `sample_binding` | The values that `puppi init` writes for config and secret fields. None leaves a field out |
    | `field_notes` | What each field means, for `puppi connectors` |
    """
    if not isinstance(type, str) or not type:
        raise PuppiError(f"adapter() needs a `type` such as 'stripe', not {type!r}.")
    if not callable(client):
        raise PuppiError(f"The `client` of adapter {type!r} must be callable as client(config, secrets).")
    schema, defaults = (None, {}) if config_schema is None else read_config_schema(config_schema)
    connector = Connector(
        type=type,
        client=client,
        config_schema=schema,
        secret_fields=None if secret_fields is None else read_secret_fields(secret_fields),
        client_module=client_module or getattr(client, "__module__", None),
        config_defaults=defaults,
        path_fields=tuple(path_fields),
        sample_binding=sample_binding or {},
        field_notes=field_notes or {},
    )
    registry.current().connectors[type] = connector
    return connector


def read_config_schema(schema: object) -> tuple[dict[str, str], dict[str, Any]]:
    """Return each config field's type string, and the defaults. A field that may be left out ends in `|null`."""
    if isinstance(schema, Mapping):
        return {str(name): parse_type(kind, f"Config field {name!r}") for name, kind in schema.items()}, {}
    if not (isinstance(schema, type) and attrs.has(schema)):
        raise PuppiError(f"`config_schema` is {schema!r}. Use a mapping from field to type, or an attrs class.")
    types = {field.name: field.type for field in read_schema(schema)}
    defaults = {}
    for field in attrs.fields(schema):
        default: Any = field.default
        if default is attrs.NOTHING:
            continue
        types[field.name] = types[field.name].removesuffix("|null") + "|null"
        if hasattr(default, "factory"):
            default = None if default.takes_self else default.factory()
        if isinstance(default, str | int | float | list | dict):
            defaults[field.name] = default
    return types, defaults


def read_secret_fields(fields: object) -> tuple[str, ...]:
    if not isinstance(fields, list | tuple) or not all(isinstance(name, str) for name in fields):
        raise PuppiError(f"`secret_fields` is {fields!r}. Use a list of names, such as ['api_key'].")
    return tuple(fields)
