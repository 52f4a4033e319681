"""Declaring assets and groups. Fields are validated by the build, so that it can report every problem at once."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from puppi.errors import PuppiError, suggest
from puppi.project.enums import Mode, Role
from puppi.sdk import registry
from puppi.sdk.checks import Check
from puppi.sdk.declarations import Asset, Group, Key, key_of

Visibility = Literal["group", "project", "public"]
Duration = dt.timedelta | str


class SharedFields(TypedDict, total=False):
    schema: Any
    allow_extra: bool
    checks: Sequence[Check]
    schedule: Mapping[str, str] | None
    storage: str | None
    deps: Sequence[Key]
    connections: Sequence[str]
    partitioning: Mapping[str, str] | None
    group: Group | str | None
    visibility: Visibility | None
    primary_key: str | Sequence[str] | None
    description: str | None
    column_descriptions: Mapping[str, str] | None
    tags: str | Sequence[str] | None
    renamed_from: str | None
    retries: int
    timeout: Duration | None
    retention: Mapping[str, float] | None
    types: Literal["portable", "native"] | None


class _ProducerFields(SharedFields, total=False):
    run: Callable[..., Any]
    producer: str
    options: Mapping[str, Any]
    connection: str | None


class SourceFields(_ProducerFields, total=False):
    mode: Literal["full_refresh", "append"]
    cursor: str | None
    cursor_start: Any
    lookback: Duration | float | Decimal | None
    finds_key: bool


class ModelFields(_ProducerFields, total=False):
    sql: str | Path | Callable[..., Any]
    mode: Literal["table", "view", "incremental", "history"]
    cursor: Key | None
    replace_by: str | Sequence[str] | None
    restart: Literal["named", "selected", "never"]
    always: bool


class DestinationFields(SharedFields, total=False):
    from_: Key
    connection: str
    write: Literal["replace", "append", "merge"]
    table: str | None
    path: str | None
    format: str | None
    delete_missing: bool
    options: Mapping[str, Any]


FIELDS = {
    Role.SOURCE: SourceFields.__optional_keys__,
    Role.RAW: SourceFields.__optional_keys__,
    Role.MODEL: ModelFields.__optional_keys__ | {"track", "updated_at"},
    Role.DESTINATION: DestinationFields.__optional_keys__,
}


def source(key: str, **fields: Unpack[SourceFields]) -> Asset:
    """Declare an asset that brings data in."""
    return _declare(key, Role.SOURCE, fields)


def raw(key: str, **fields: Unpack[SourceFields]) -> Asset:
    """Declare a source that keeps each record whole, in the json column `payload`."""
    return _declare(key, Role.RAW, fields)


def model(key: str, **fields: Unpack[ModelFields]) -> Asset:
    """Declare an asset that is computed from others, in Python or SQL."""
    return _declare(key, Role.MODEL, fields)


def snapshot(
    key: str,
    *,
    from_: Key,
    track: str | Sequence[str] | None = None,
    updated_at: str | None = None,
    **fields: Unpack[SharedFields],
) -> Asset:
    """Declare a model that keeps each state of each row of a keyed asset, with `valid_from` and `valid_to`.

    A change in one of the columns `track`, by default any, opens a new interval. Times are those of the upstream's
    versions, or the values of its column `updated_at`.
    """
    known = {"track", "updated_at", *SharedFields.__optional_keys__}
    if taken := sorted(fields.keys() - known):
        raise PuppiError(f"A snapshot has no field `{taken[0]}`.{suggest(taken[0], known)}")
    own = {"mode": Mode.SNAPSHOT.value, "cursor": from_, "track": track, "updated_at": updated_at}
    return _declare(key, Role.MODEL, {**fields, **own, "sql": f'select * from {{{{ delta("{key_of(from_)}") }}}}'})


def destination(key: str, **fields: Unpack[DestinationFields]) -> Asset:
    """Declare the delivery of an asset's rows to a table or a file."""
    return _declare(key, Role.DESTINATION, fields)


def group(name: str, visibility: Visibility = "project") -> Group:
    """Declare a group of assets, and who may depend on them."""
    declared = Group(name, visibility, registry.origin())
    registry.current().groups.append(declared)
    return declared


def _declare(key: str, role: Role, fields: Mapping[str, Any]) -> Asset:
    if callable(key):
        raise PuppiError(f'`{role}` needs a key first. Write @{role}("prefix/name").')
    # Copied, so that a list or dict that a loop goes on changing does not change this asset.
    copied = {name: value.copy() if type(value) in (list, dict) else value for name, value in fields.items()}
    asset = Asset(key, role.value, copied, registry.origin())
    registry.current().assets.append(asset)
    return asset
