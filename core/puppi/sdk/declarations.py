"""The objects that declare assets and groups, and what may stand in for an asset's key."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from puppi.errors import PuppiError
from puppi.project.enums import Role

# File and line of each frame that led to a declaration, innermost first.
Origin = tuple[tuple[str, int], ...]
F = TypeVar("F", bound=Callable[..., Any])
_DECLARED = "__puppi_assets__"


@attrs.frozen
class Group:
    """A group of assets, as it is declared by `group`."""

    name: str
    visibility: str
    origin: Origin = attrs.field(default=(), eq=False, repr=False)


@attrs.define(eq=False)
class Asset:
    """A declared asset, as `source`, `model` and the like return it.

    It stands in for its key, as in `ctx.input(asset)`, and decorates the function that produces it.
    """

    # Its name, such as `shop/orders`.
    key: str
    # `source`, `raw`, `model` or `destination`.
    role: str
    _fields: dict[str, Any] = attrs.field(repr=False)
    _origin: Origin = attrs.field(repr=False)

    def __call__(self, function: F) -> F:
        """Make a function the asset's producer, and return it. The function then stands in for the key too."""
        if self.role == Role.DESTINATION or any(self._fields.get(name) for name in ("run", "sql", "producer")):
            raise PuppiError(f"{self.key!r} already has a producer, so it cannot decorate a function too.")
        self._fields["run"] = function
        # A bound method or a builtin takes no attribute, and so cannot stand in for the key.
        with contextlib.suppress(AttributeError):
            own = [asset for asset in getattr(function, _DECLARED, ()) if asset._fields["run"] is function]
            setattr(function, _DECLARED, (*own, self))
        return function


Key = str | Asset | Callable[..., Any]


def declared_by(value: object) -> tuple[Asset, ...]:
    """Return the assets that a value stands in for."""
    if isinstance(value, Asset):
        return (value,)
    found = getattr(value, _DECLARED, ()) if callable(value) else ()
    return found if isinstance(found, tuple) else ()


def key_of(value: object) -> str:
    """Return the key that text, a declared asset or a decorated function stands for."""
    if isinstance(value, str):
        return str.__str__(value)
    assets = declared_by(value)
    if len(assets) == 1:
        return assets[0].key
    name = getattr(value, "__name__", None) or repr(value)
    if assets:
        raise PuppiError(f"{name} produces {' and '.join(repr(a.key) for a in assets)}. Name the key that you mean.")
    raise PuppiError(f"{name} is not an asset. Give a key such as 'shop/orders', or a decorated function.")
