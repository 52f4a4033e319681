"""Resolution of the names in a function to the values that they refer to."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

# Says of a file's path whether its code is to be read.
FileTest = Callable[[str], bool]


def closure_values(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def code_object(function: Any) -> CodeType | None:
    """Return the code of the function that lies under a `partial` and under any decorators."""
    return getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)


def is_module_in(module: object, own: FileTest) -> bool:
    if not isinstance(module, ModuleType):
        return False
    spec = module.__spec__
    places = [spec.origin] if spec and spec.origin else list(spec.submodule_search_locations or ()) if spec else []
    return any(map(own, places))


def local_imports(tree: ast.AST, namespace: dict[str, Any], own: FileTest) -> dict[str, Any]:
    """Return the `own` modules, and their members, that `import` statements inside the tree bind."""
    bound: dict[str, Any] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                if module := _import(alias.name, namespace, own):
                    top = alias.name.partition(".")[0]
                    bound[alias.asname or top] = module if alias.asname else sys.modules[top]
        elif isinstance(node, ast.ImportFrom) and (
            module := _import("." * node.level + (node.module or ""), namespace, own)
        ):
            for alias in node.names:
                found = vars(module).get(alias.name, bound)
                bound[alias.asname or alias.name] = (
                    _import(f"{module.__name__}.{alias.name}", namespace, own) if found is bound else found
                )
    return bound


def _import(name: str, namespace: dict[str, Any], own: FileTest) -> ModuleType | None:
    # A module that fails here fails again when the producer runs, where the error is shown with its frames.
    with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stdout(sys.stderr):
        absolute = importlib.util.resolve_name(name, namespace.get("__package__"))
        spec = importlib.util.find_spec(absolute.partition(".")[0])
        if spec and any(map(own, [spec.origin] if spec.origin else spec.submodule_search_locations or ())):
            return importlib.import_module(absolute)
    return None
