"""The state of objects that the walk passes over, where it can be read alike in every process."""

from __future__ import annotations

import argparse
import collections
import contextlib
import enum
import functools
import os
import sys
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

import attrs

# Their objects serve a running program, and hold nothing that shapes a row.
_RUN_TIME = frozenset(
    ["thread", "threading", "concurrent", "asyncio", "multiprocessing", "logging", "typing", "future__"]
)
_USUAL_TYPES = frozenset(["int64", "float64", "double", "bool", "boolean", "object", "str", "string", "null"])
_HEAP_TYPE = 1 << 9


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0].lstrip("_")


def is_stateless(value: Any) -> bool:
    """Return whether an object is a sentinel, a lock, a pool, a logger or the like."""
    kind = type(value)
    if kind is object or value is NotImplemented or value is os.environ:
        return True
    if any(value is stream for stream in (sys.stdin, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return True
    return package_of(kind).removesuffix("_extensions") in _RUN_TIME and not getattr(kind, "__name__", "").endswith(
        "local"
    )


def never_changes(value: Any) -> bool:
    return package_of(type(value)) in ("polars", "pyarrow") or name_of(value) is not None


def name_of(value: Any) -> str | None:
    """Name a library's callable that has no state, such as `str.upper` or `numpy.log`."""
    if type(value).__name__ in ("method_descriptor", "wrapper_descriptor", "ufunc"):
        return str(getattr(value, "__qualname__", value.__name__))
    return None


def unread_fields(value: Any, read: set[str]) -> dict[str, Any] | None:
    """Return the fields of a library's object that were not `read`, or None if it may have state that cannot be."""
    kind = type(value)
    fields = dict(getattr(value, "__dict__", {}))
    if package_of(kind).startswith("puppi"):
        if attrs.has(kind):
            fields |= {field.name: getattr(value, field.name, None) for field in attrs.fields(kind)}
        return {
            name: field
            for name, field in fields.items()
            if name not in read
            and name[0] != "_"
            and field is not None
            and not package_of(type(field)).startswith("puppi")
        }
    if kind in (SimpleNamespace, argparse.Namespace):
        return {name: field for name, field in fields.items() if name not in read and field is not None}
    if name := name_of(value):
        return {"name": name}
    slots = any(isinstance(member, MemberDescriptorType) for base in kind.__mro__ for member in vars(base).values())
    hidden = slots or has_native_state(kind) or any(k not in read and v is not None for k, v in fields.items())
    return None if hidden else {}


def has_native_state(kind: type) -> bool:
    """Return whether a class is written in C or Rust, or extends one that is."""
    for base in kind.__mro__[:-1]:
        if package_of(base) != "typing" and (
            not base.__flags__ & _HEAP_TYPE
            or not isinstance(vars(base).get("__new__"), staticmethod | FunctionType | None)
        ):
            return True
    return False


def other_state(value: Any, *, own: bool) -> dict[str, Any]:
    """Return what the walk leaves out of a container, or of an instance of one of the project's `own` classes."""
    found: dict[str, Any] = {}
    if isinstance(value, collections.deque):
        found["maxlen"] = value.maxlen
    elif own and isinstance(value, str | int | float | functools.partial) and not isinstance(value, enum.Enum):
        found |= getattr(value, "__dict__", {})
    elif own:
        for name in ("__pydantic_extra__", "__pydantic_private__"):
            with contextlib.suppress(AttributeError):
                found[name] = object.__getattribute__(value, name) or None
    return {name: field for name, field in found.items() if field is not None}


def table_shape(table: Any) -> list[Any]:
    """Return what the values of an array or a data frame do not tell: unusual types, and rows that share a label."""
    package, found = package_of(type(table)), []
    with contextlib.suppress(Exception):
        if package == "pandas":
            types = list(table.dtypes) if table.ndim == 2 else [table.dtype]
            found += [list(kind.categories) for kind in types if hasattr(kind, "categories")]
            if not getattr(table, "index", table).is_unique:
                found.append(table.to_numpy().tolist())
        elif package == "pyarrow":
            types = table.schema.types if hasattr(table, "schema") else [table.type]
        else:
            types = table.dtypes if package == "polars" else [table.dtype] if package == "numpy" else []
        names = [str(kind).lower() for kind in types]
        if not all(name in _USUAL_TYPES or name.startswith("<u") for name in names):
            found.append(names)
        if package == "polars" and table.is_empty():
            found.append([table.columns, names])
    return found
