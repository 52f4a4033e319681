"""What a piece of code finds by a name that no walk can follow, as through `globals()` or `import_module`."""

from __future__ import annotations

import ast
import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from puppi.build.fingerprint.cover import IMPORTERS, Fallback, Reach, imported_name
from puppi.build.fingerprint.loading import path_of
from puppi.build.fingerprint.modules import Modules

_ANY_MODULE = IMPORTERS | {"resolve_name", "iter_modules", "walk_packages", "entry_points", "locate"}
_ANY_LOADED = frozenset(["__subclasses__", "__globals__", "f_globals", "getmodule"])
_OWN_MODULE = frozenset(["globals", "eval"])
_BUILTINS = frozenset(["globals", "eval", "exec", "__import__"])
# These are common words, which count only with their modules.
_HOMES = {"locate": "pydoc", "resolve_name": "pkgutil"}
_LIBRARIES = ("builtins", "importlib", "_frozen_importlib", "runpy", "pkgutil", "pydoc", "inspect")
_MESSAGES = frozenset(["print", "log", "debug", "info", "warn", "warning", "error", "exception", "critical", "span"])


def lookups_in(tree: ast.AST, names: Mapping[str, Any], file: str, modules: Modules) -> Iterator[Fallback]:
    """Yield a fallback for each lookup in the code. `names` are the variables that it can see."""
    nodes = list(ast.walk(tree))
    settled: set[int] = set()
    renamed = {n.asname: n.name for n in nodes if isinstance(n, ast.alias) and n.asname}
    local = {n.arg for n in nodes if isinstance(n, ast.arg)}

    def at(node: Any, what: str) -> str:
        return f"it {what} at {modules.name(file)}:{node.lineno}"

    # Breadth first, so that a call or a subscript comes before the name within it.
    for node in nodes:
        if isinstance(node, ast.Call) and (name := imported_name(node)):
            settled.add(id(node.func))
            if files := tuple(modules.find(name, file)):
                _load(name)
                yield Fallback(Reach.MODULES, files, at(node, f"imports {name} by name"))
        elif isinstance(node, ast.Subscript) and ast.unparse(node) == "sys.modules[__name__]":
            settled.add(id(node.value))
            yield Fallback(Reach.MODULES, (file,), at(node, "reads sys.modules"))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            # A package outside the project, or a module that cannot be imported until the producer runs.
            found = modules.imported_by([node], file)
            if files := tuple(each for each in found if each not in modules.loaded or not modules.sources.own(each)):
                yield Fallback(Reach.MODULES, files, at(node, f"imports {modules.name(files[-1])}"))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(".py"):
            tail = "/" + node.value.rpartition("./")[2].lstrip("/")
            if files := tuple(sorted(each for each in modules.bundled if each.endswith(tail))):
                yield Fallback(Reach.MODULES, files, at(node, f"names {Path(node.value).name}"))
        elif isinstance(node, ast.Name | ast.Attribute) and id(node) not in settled:
            path = path_of(node)
            word = node.attr if isinstance(node, ast.Attribute) else renamed.get(node.id, node.id)
            if path in (("sys", "modules"), ("sys", "path")):
                yield Fallback(Reach.BUNDLE, (file,), at(node, f"uses sys.{word}"))
            elif (isinstance(node, ast.Name) and (node.id in local or _is_shadowed(node.id, names))) or (
                isinstance(node, ast.Attribute)
                and word in _BUILTINS
                and path[:1] not in (("builtins",), ("importlib",))
            ):
                continue
            elif word not in _HOMES or path[:1] == (_HOMES[word],):
                yield from _by_word(
                    word, file, modules, at(node, f"{'uses' if 'globals' in word[1:] else 'calls'} {{}}")
                )


def lookups_by(function: Any, file: str, modules: Modules) -> Iterator[Fallback]:
    """Yield a fallback if a library's function, which code in `file` holds, is one that looks names up."""
    if str(getattr(function, "__module__", "")).startswith(_LIBRARIES):
        yield from _by_word(function.__name__, file, modules, f"it calls {{}} in {modules.name(file)}")


def _by_word(word: str, file: str, modules: Modules, reason: str) -> Iterator[Fallback]:
    reason = reason.replace("{}", word if "globals" in word[1:] else f"{word}()", 1)
    if word in _ANY_MODULE:
        yield Fallback(Reach.BUNDLE, (file,), reason)
    elif word in _ANY_LOADED:
        yield Fallback(Reach.MODULES, (file, *modules.loaded), reason)
    elif word in _OWN_MODULE:
        yield Fallback(Reach.MODULES, (file,), reason)


def _is_shadowed(name: str, names: Mapping[str, Any]) -> bool:
    return name in names and not str(getattr(names[name], "__module__", "")).startswith(_LIBRARIES)


def _load(name: str) -> None:
    """Import a module, so that the data that it reads is seen. If it fails, the producer will say so."""
    with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stdout(sys.stderr):
        importlib.import_module(name)


def labels_read(tree: ast.AST) -> set[str]:
    """Find whether code takes `__doc__` or a function's `__name__` as data, and not just for a message."""
    found, todo = set(), [tree]
    while todo:
        node = todo.pop()
        word = getattr(node, "attr", None) or getattr(node, "id", None)
        if isinstance(node, ast.Raise) or (isinstance(node, ast.Call) and _MESSAGES & {*path_of(node.func)[-1:]}):
            continue
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "").startswith("__"):
            continue
        if word in ("__doc__", "getdoc"):
            found.add("__doc__")
        elif word in ("__name__", "__qualname__") and isinstance(node, ast.Attribute) and not _is_class(node.value):
            found.add("__name__")
        todo += ast.iter_child_nodes(node)
    return found


def _is_class(node: ast.expr) -> bool:
    """Return whether an expression is plainly a class, whose name is part of its syntax."""
    text = ast.unparse(node)
    return text == "cls" or text.startswith("type(") or text.endswith(".__class__")
