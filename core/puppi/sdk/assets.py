"""Declaring assets and groups. Fields are validated by the build, so that it can report every problem at once."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import attrs

from puppi.contracts.errors import PuppiError
from puppi.sdk import registry
from puppi.sdk.checks import Check

F = TypeVar("F", bound=Callable[..., Any])
Visibility = Literal["group", "project", "public"]
Duration = dt.timedelta | str
_DECLARED = "__puppi_assets__"


@attrs.frozen
class Group:
    name: str
    visibility: str
    origin: registry.Origin = attrs.field(default=(), eq=False, repr=False)


@attrs.define(eq=False)
class Asset:
    """A declaration. It stands in for its key, and decorates the function that produces it."""

    key: str
    role: str
    _fields: dict[str, Any] = attrs.field(repr=False)
    _origin: registry.Origin = attrs.field(repr=False)

    def __call__(self, function: F) -> F:
        if self.role == "destination" or any(self._fields.get(name) for name in ("run", "sql", "producer")):
            raise PuppiError(f"{self.key!r} already has a producer, so it cannot decorate a function too.")
        self._fields["run"] = function
        # A bound method or a builtin takes no attribute, and so cannot stand in for the key.
        with contextlib.suppress(AttributeError):
            own = [asset for asset in getattr(function, _DECLARED, ()) if asset._fields["run"] is function]
            setattr(function, _DECLARED, (*own, self))
        return function


Key = str | Asset | Callable[..., Any]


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
    retries: int
    timeout: Duration | None
    retention: Mapping[str, float] | None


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


class ModelFields(_ProducerFields, total=False):
    sql: str | Path | Callable[..., Any]
    mode: Literal["table", "view", "incremental"]
    cursor: Key | None


class DestinationFields(SharedFields, total=False):
    from_: Key
    connection: str
    write: Literal["replace", "append", "merge"]
    table: str | None
    path: str | None
    format: str | None
    delete_missing: bool


FIELDS = {
    "source": SourceFields.__optional_keys__,
    "raw": SourceFields.__optional_keys__,
    "model": ModelFields.__optional_keys__,
    "destination": DestinationFields.__optional_keys__,
}


def source(key: str, **fields: Unpack[SourceFields]) -> Asset:
    """Declare an asset that brings data in."""
    return _declare(key, "source", fields)


def raw(key: str, **fields: Unpack[SourceFields]) -> Asset:
    """Declare a source that keeps each record whole, in the json column `payload`."""
    return _declare(key, "raw", fields)


def model(key: str, **fields: Unpack[ModelFields]) -> Asset:
    """Declare an asset that is computed from others, in Python or SQL."""
    return _declare(key, "model", fields)


def destination(key: str, **fields: Unpack[DestinationFields]) -> Asset:
    """Declare the delivery of an asset's rows to a table or a file."""
    return _declare(key, "destination", fields)


def group(name: str, visibility: Visibility = "project") -> Group:
    """Declare a group of assets, and who may depend on them."""
    declared = Group(name, visibility, registry.origin())
    registry.current().groups.append(declared)
    return declared


def _declare(key: str, role: str, fields: Mapping[str, Any]) -> Asset:
    if callable(key):
        raise PuppiError(f'`{role}` needs a key first. Write @{role}("prefix/name").')
    # Copied, so that a list or dict that a loop goes on changing does not change this asset.
    copied = {name: value.copy() if type(value) in (list, dict) else value for name, value in fields.items()}
    asset = Asset(key, role, copied, registry.origin())
    registry.current().assets.append(asset)
    return asset


def declared_by(value: object) -> tuple[Asset, ...]:
    """The assets that a value stands in for."""
    if isinstance(value, Asset):
        return (value,)
    found = getattr(value, _DECLARED, ()) if callable(value) else ()
    return found if isinstance(found, tuple) else ()


def key_of(value: object) -> str:
    """The key that text, a declaration or a decorated function stands for."""
    if isinstance(value, str):
        return str.__str__(value)
    assets = declared_by(value)
    if len(assets) == 1:
        return assets[0].key
    name = getattr(value, "__name__", None) or repr(value)
    if assets:
        raise PuppiError(f"{name} produces {' and '.join(repr(a.key) for a in assets)}. Name the key that you mean.")
    raise PuppiError(f"{name} is not an asset. Give a key such as 'shop/orders', or a decorated function.")
