"""Reduces dlt's objects to the plain values and the user's functions that define them, for `code_version`."""

from __future__ import annotations

import contextlib
import inspect
import re
from types import FunctionType, MethodType
from typing import Any

from dlt.common.configuration.specs import BaseConfiguration
from dlt.common.configuration.specs.base_configuration import is_secret_hint
from dlt.extract import DltResource, DltSource
from dlt.extract.decorators import DltSourceFactoryWrapper
from dlt.extract.items_transform import ItemTransform, ValidateItem
from requests import Session

from puppi_adapter_dlt.snapshot import is_namespace

# These are made from other parts of a definition.
_DERIVED = (inspect.Signature, inspect.Parameter, ValidateItem)
# dlt gives a random name to a list that is piped into a transformer.
_RANDOM_NAME = re.compile(r"iter_[0-9a-f]{8}")


class Definitions:
    """The reducer of one declaration's objects. Each is spelled once, and is a number after that."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return [self.of(item) for item in value] if self._is_new(value) else self._number(value)
        if kind is dict and is_namespace(value):
            return None
        if kind is dict:
            return (
                [[name, self.of(item)] for name, item in value.items()] if self._is_new(value) else self._number(value)
            )
        if isinstance(value, _DERIVED) or (isinstance(value, type) and issubclass(value, BaseConfiguration)):
            return None
        if isinstance(value, Session):
            return [self.of(value.auth), value.params, {**value.headers, "User-Agent": None}]
        if kind.__module__.startswith("jsonpath_ng."):
            return str(value)
        if kind is MethodType and _is_dlts(type(value.__self__)):
            return [value.__name__, self.of(value.__self__)]
        if kind is not FunctionType and not _is_dlts(kind):
            return value
        if not self._is_new(value):
            return self._number(value)
        return self._function(value) if kind is FunctionType else self._object(value)

    def _is_new(self, value: object) -> bool:
        # Tuples and empty containers may be shared by chance.
        if type(value) is tuple or (type(value) in (list, dict) and not value):
            return True
        return self._seen.setdefault(id(value), entry := (len(self._seen), value)) is entry

    def _number(self, value: object) -> str:
        return f"@{self._seen[id(value)][0]}"

    def _function(self, function: FunctionType) -> Any:
        # By its globals, since a wrapper takes the `__module__` of the function that it wraps.
        if not str(function.__globals__.get("__name__")).startswith("dlt."):
            return [function, self.of(function.__defaults__), self.of(function.__kwdefaults__)]
        held = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                held[name] = cell.cell_contents
        return [function.__code__.co_name, self.of(held)]

    def _object(self, value: Any) -> Any:
        # A subclass may be the user's.
        kind = type(value).__name__ if type(value).__module__.startswith("dlt.") else type(value)
        if isinstance(value, DltResource):
            name = _RANDOM_NAME.sub("", value.name or "")
            parent = value._parent if value._parent is not DltResource.Empty else None
            return [kind, name, *map(self.of, [value._hints, value._hints_variants, value._pipe.steps, parent])]
        if isinstance(value, DltSource):
            return [kind, value.name, self.of(list(value.resources.values()))]
        if isinstance(value, DltSourceFactoryWrapper):
            return self.of([value._f, value.name, value.section, value.schema_contract, value._postprocessors])
        fields = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("__")}
        if isinstance(value, BaseConfiguration) and not isinstance(value, ItemTransform):
            hints = value.get_resolvable_fields()
            fields = {name: fields.get(name) for name, hint in hints.items() if not is_secret_hint(hint)}
        return [kind, [[name, self.of(fields[name])] for name in sorted(fields)]]


def _is_dlts(kind: type) -> bool:
    return any(base.__module__.startswith("dlt.") for base in kind.__mro__) and not issubclass(kind, str | dict | tuple)
