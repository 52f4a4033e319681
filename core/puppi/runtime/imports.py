"""Finds what a pipeline would import later, inside its functions, that this Python lacks."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from puppi.build.sources import Sources


def missing_imports(sources: Sources, entry: str) -> list[str]:
    """List the missing modules, each as `name (file:line)`. Call it while the sources are importable."""
    missing, seen, todo = [], set(), [entry]
    while todo:
        if (file := todo.pop()) in seen:
            continue
        seen.add(file)
        for node in _needed(ast.parse(sources.read(file), file)):
            folders, names = sources.import_folders(entry), [alias.name for alias in node.names]
            if isinstance(node, ast.ImportFrom):
                names = [".".join(filter(None, [node.module, name])) for name in names]
                folders = [
                    str(parent) for parent in PurePosixPath(file).parents[node.level - 1 : node.level]
                ] or folders
            for parts in (name.split(".") for name in names):
                stems = [PurePosixPath(folder, *parts[:end]) for folder in folders for end in range(1, len(parts) + 1)]
                own = [path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py") if sources.exists(path)]
                todo += own
                if not own and not getattr(node, "level", 0) and not _is_installed(parts[0]):
                    missing.append(f"{parts[0]} ({file}:{node.lineno})")
    return sorted(set(missing))


def _is_installed(name: str) -> bool:
    return name in sys.modules or name in sys.stdlib_module_names or importlib.util.find_spec(name) is not None


def _needed(node: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    """Yield a tree's imports, but not those that are optional, for the type checker, or for running as a script."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Try):
        caught = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in node.handlers)
        if any(name in caught for name in ("ImportError", "ModuleNotFoundError", "Exception")):
            return
    elif (isinstance(node, ast.With) and "suppress" in ast.unparse(node.items[0])) or (
        isinstance(node, ast.If)
        and any(word in ast.unparse(node.test) for word in ("TYPE_CHECKING", "__main__", "sys."))
    ):
        return
    for child in children:
        yield from _needed(child)
