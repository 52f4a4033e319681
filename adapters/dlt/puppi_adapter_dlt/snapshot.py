"""Snapshots of dlt's objects. They change as they are read, and a worker reads them again for each attempt."""

from __future__ import annotations

import contextlib
import io
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from dlt.extract import DltResource, DltSource
from dlt.extract.decorators import DltSourceFactoryWrapper
from dlt.extract.items_transform import ItemTransform
from dlt.extract.pipe import Pipe
from dlt.extract.source import DltResourceDict
from dlt.sources.helpers.rest_client.client import RESTClient
from dlt.sources.helpers.rest_client.paginators import BasePaginator

_STATEFUL = (
    DltResource,
    DltSource,
    DltResourceDict,
    DltSourceFactoryWrapper,
    Pipe,
    ItemTransform,
    RESTClient,
    BasePaginator,
)
LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_Contents = list[tuple[Any, Any]]


class Snapshot:
    """The contents of the dlt objects that a value reaches, with the closures, lists and dicts that they hold.

    Objects are put back in place, and not copied, since a resource's code may refer to them by name. Other global
    variables are searched for dlt objects, and left as they are.
    """

    def __init__(self, root: object) -> None:
        self.resources: list[DltResource] = []
        # Called or not.
        self.sources: list[Any] = []
        # An iterator that a resource holds, which no snapshot can rewind.
        self.iterator: object | None = None
        self._parts: dict[int, Any] = {}
        seen: dict[tuple[int, bool], object] = {}
        todo: list[tuple[Any, bool]] = [(root, False)]
        while todo:
            value, held = todo.pop()
            if type(value) not in _SCALARS:
                held = held or issubclass(type(value), _STATEFUL)
                if (id(value), held) not in seen:
                    seen[id(value), held] = value
                    todo += self._visit(value, held)
        self._contents = self._read()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Give the objects their contents of the snapshot for a block, and then those that they had before it."""
        before = self._read()
        _write(self._contents)
        try:
            yield
        finally:
            _write(before)

    def _visit(self, value: Any, held: bool) -> Iterator[tuple[Any, bool]]:
        """Note a value if it is `held` by a dlt object and can change, and yield those that it leads to."""
        kind = type(value)
        if kind is dict and is_namespace(value):
            return
        if issubclass(kind, DltResource):
            self.resources.append(value)
        if issubclass(kind, DltSource | DltSourceFactoryWrapper):
            self.sources.append(value)
        if issubclass(kind, _STATEFUL):
            yield vars(value), True
        if kind in (dict, list, set, tuple, DltResourceDict):
            if held and kind is not tuple:
                self._parts[id(value)] = value
            yield from ((item, held) for item in (value.values() if isinstance(value, dict) else value))
        elif kind is CellType:
            with contextlib.suppress(ValueError):
                yield value.cell_contents, held
                if held:
                    self._parts[id(value)] = value
        elif kind is FunctionType:
            # dlt keeps the settings of the last call among a function's attributes.
            parts = (vars(value), value.__closure__, value.__defaults__, value.__kwdefaults__)
            yield from ((part, held) for part in parts)
            yield from ((each, False) for each in _globals_of(value))
        elif kind is MethodType:
            yield (value.__func__, value.__self__), held
        elif kind is partial:
            yield (value.func, value.args, value.keywords), held
        elif held and (hasattr(kind, "__next__") or hasattr(kind, "__anext__")) and not issubclass(kind, io.IOBase):
            self.iterator = value

    def _read(self) -> _Contents:
        return [(part, part.cell_contents if type(part) is CellType else part.copy()) for part in self._parts.values()]


def is_namespace(values: dict[Any, Any]) -> bool:
    """Say whether a dict is all of a module's variables, which dlt's wrappers keep for resolving annotations."""
    return "__builtins__" in values


def _write(contents: _Contents) -> None:
    for part, content in contents:
        if type(part) is CellType:
            part.cell_contents = content
        elif type(part) is list:
            part[:] = content
        else:
            base: Any = set if type(part) is set else dict
            base.clear(part)
            base.update(part, content)


def _globals_of(function: FunctionType) -> Iterator[Any]:
    """Yield the global variables that a function may name, directly or as attributes of modules."""
    if not _may_hold_resources(function.__globals__):
        return
    names = sorted(set(_names_in(function.__code__)))
    spaces = [function.__globals__]
    for space in spaces:
        for value in (space[name] for name in names if name in space):
            if type(value) is not ModuleType:
                yield value
            elif _may_hold_resources(vars(value)) and not any(vars(value) is each for each in spaces):
                spaces.append(vars(value))


def _may_hold_resources(namespace: dict[str, Any]) -> bool:
    """Say whether a module is the user's, or a library's that is built on dlt."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in ("dlt", "puppi", "puppi_adapter_dlt") or package in sys.stdlib_module_names:
        return False
    return "dlt" in namespace or not str(namespace.get("__file__")).startswith(LIBRARIES)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
