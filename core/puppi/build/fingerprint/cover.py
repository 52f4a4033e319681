"""The fallback: whole modules, with the data that they read, in place of what cannot be fingerprinted precisely."""

from __future__ import annotations

import ast
import enum
import functools
import hashlib
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from puppi.build.fingerprint.loading import Loading, is_script_part, path_of, resolve
from puppi.build.fingerprint.modules import Modules, file_of
from puppi.build.fingerprint.reads import Reads
from puppi.build.fingerprint.walker import SQL_NAME, Walker
from puppi.build.libraries import is_user_code
from puppi.build.syntax import spell, texts_in
from puppi.sdk.declarations import Asset, Group, declared_by

IMPORTERS = frozenset(
    ["import_module", "__import__", "spec_from_file_location", "SourceFileLoader", "run_module", "run_path", "exec"]
)
# The fields of a declaration that say nothing of its rows.
_NOT_SHAPING = (
    *("description", "column_descriptions", "tags", "group", "visibility", "renamed_from"),
    *("schedule", "always", "retries", "timeout", "retention", "restart"),
)
_CONSTANT = (str, bytes, int, float, type(None), PurePath, enum.Enum, re.Pattern, logging.Logger, Asset, Group)


class Reach(enum.IntEnum):
    """How far a fallback goes."""

    # Some modules, but for the bodies of producers, which did not run when a value was made.
    LOADING = 1
    MODULES = 2
    BUNDLE = 3


class Fallback(NamedTuple):
    """One reason to cover whole files. `reason` follows the word "since"."""

    reach: Reach
    files: tuple[str, ...]
    reason: str


class Cover:
    """The texts of a build's modules. They hold no live values, so they are the same in every process."""

    def __init__(self, modules: Modules, loading: Loading, reads: Reads) -> None:
        self._modules, self._loading, self._reads = modules, loading, reads
        self._digests: dict[tuple[str, bool], tuple[str, bool]] = {}
        self._related: dict[frozenset[str], set[str]] = {}

    def of(self, fallbacks: Sequence[Fallback]) -> tuple[str, str]:
        """Return the text that covers some fallbacks, and the note that tells a user of it."""
        widest = max(fallbacks, key=lambda fallback: fallback.reach)
        whole, bundle = widest.reach > Reach.LOADING, widest.reach is Reach.BUNDLE
        seeds = frozenset(file for fallback in fallbacks for file in fallback.files)
        if seeds not in self._related:
            try:
                self._related[seeds] = self._relate(seeds)
            except Exception:
                # A module's variable may be a proxy, which fails when it is looked at.
                self._related[seeds] = self._modules.with_imports([*seeds, *self._modules.loaded])
        files = self._related[seeds]
        if bundle := bundle or any(self._digest(file, whole)[1] for file in files):
            files = self._modules.with_imports([*files, *self._modules.loaded, *self._modules.bundled])
        text = ascii(sorted({(self._modules.name(file), self._digest(file, whole)[0]) for file in files}))
        names = [self._modules.name(file) for file in sorted(files, key=lambda f: (f not in widest.files, f))]
        listed = " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more modules"
        extent = "the whole bundle" if bundle else f"all of {listed}"
        return text, f"its code version covers {extent}, since {widest.reason}"

    def _relate(self, seeds: frozenset[str]) -> set[str]:
        """Add what some modules import, and each module that may change their values as it loads."""
        holders = set(seeds)
        while True:
            files = self._modules.with_imports(holders)
            changeable = holders | (files & self._stateful)
            more = {file for file, (used, set_) in self._uses.items() if used & changeable or set_ & files} - holders
            if not more:
                return files
            holders |= more

    @functools.cached_property
    def _stateful(self) -> set[str]:
        """The modules that have something for another to change."""
        found = {file for files in self._homes.values() for file in files}
        found |= {step.file for step in self._loading.steps if step.stores}
        return found | {step.file for step in self._loading.steps if isinstance(step.node, ast.ClassDef)}

    @functools.cached_property
    def _homes(self) -> dict[int, set[str]]:
        """The modules that name each object, by its id."""
        found: dict[int, set[str]] = {}
        for file, namespace in self._modules.loaded.items():
            for name, value in namespace.items():
                code = isinstance(value, FunctionType | BuiltinFunctionType | type | ModuleType)
                shared = type(value).__module__ in ("__future__", "typing", "os")
                if not (name.startswith("__") or code or shared or isinstance(value, _CONSTANT)):
                    found.setdefault(id(value), set()).add(file)
        return found

    @functools.cached_property
    def _uses(self) -> dict[str, tuple[set[str], set[str]]]:
        """For each module, the modules whose things it uses as it loads, and those in which it sets an attribute."""
        found: dict[str, tuple[set[str], set[str]]] = {}
        for step in self._loading.steps:
            used, changed = found.setdefault(step.file, (set(), set()))
            for path in step.paths:
                value, home, _ = resolve(path, self._modules.loaded[step.file])
                used.update(self._files_of(value))
                if path[-1] in step.stores:
                    changed.update([home.get("__file__", ""), *self._files_of(value)])
            if step.function:
                used.update(self._modules.imported_by(step.nodes, step.file))
        return found

    def _files_of(self, value: Any) -> Iterable[str]:
        if declared_by(value):
            return ()
        if isinstance(value, FunctionType | type):
            value = sys.modules.get(value.__module__)
        return [file] if (file := file_of(value)) else self._homes.get(id(value), ())

    def _digest(self, file: str, whole: bool) -> tuple[str, bool]:
        """Hash a module with its SQL and data, and say whether it imports by a name that is computed."""
        if (file, whole) not in self._digests:
            found, dynamic = hashlib.sha256(), False
            if package := self._modules.large_package(file):
                for path in package:
                    found.update(hashlib.sha256(self._modules.text(str(path))).digest())
            elif (tree := self._modules.parse(file)) is None:
                found.update(self._modules.text(file))
            else:
                self._prune(tree, file, whole)
                try:
                    found.update(spell(tree).encode())
                except RecursionError:
                    found.update(self._modules.text(file))
                found.update(ascii(list(self._named_files(tree, file))).encode())
                dynamic = any(self._imports_by_name(node, file) for node in ast.walk(tree))
            self._digests[file, whole] = found.hexdigest(), dynamic
        return self._digests[file, whole]

    def _imports_by_name(self, node: ast.AST, file: str) -> bool:
        if not isinstance(node, ast.Call) or (path_of(node.func) or ("",))[-1] not in IMPORTERS:
            return False
        name = imported_name(node)
        return name is None or any(self._modules.find(name, file))

    def _named_files(self, tree: ast.Module, file: str) -> Iterator[Any]:
        walker = Walker(self._modules.sources, self._modules.trees, is_user_code)
        yield from map(walker.sql_files, filter(SQL_NAME.fullmatch, texts_in(tree)))
        yield sorted((path.name, self._reads.digest(path)) for path in self._loading.data_of(file))

    def _prune(self, tree: ast.Module, file: str, whole: bool) -> None:
        """Drop what shapes no rows, and what each asset's own fingerprint covers."""
        namespace = self._modules.loaded.get(file, {})
        tree.body = [node for node in tree.body if not is_script_part(node)]
        for node in ast.walk(tree):
            if not whole and self._loading.is_producer(file, node):
                node.body = []  # type: ignore[attr-defined]
            elif isinstance(node, ast.Call) and (path := path_of(node.func)):
                function = resolve(path, namespace)[0]
                if isinstance(function, FunctionType) and str(function.__module__).startswith(("puppi.", "puppi_ada")):
                    node.keywords = [k for k in node.keywords if k.arg not in _NOT_SHAPING and not _is_plain_sql(k)]


def _is_plain_sql(keyword: ast.keyword) -> bool:
    value = keyword.value
    if isinstance(value, ast.Call) and path_of(value.func)[-1:] == ("Path",) and len(value.args) == 1:
        value = value.args[0]
    return keyword.arg == "sql" and isinstance(value, ast.Constant)


def imported_name(call: ast.Call) -> str | None:
    """Return the module that a call such as `import_module("name")` imports, if it is spelled out."""
    name = getattr(call.args[0], "value", None) if call.args and isinstance(call.args[0], ast.Constant) else None
    by_name = path_of(call.func)[-1:] in (("import_module",), ("__import__",), ("run_module",))
    return name if by_name and isinstance(name, str) and not name.startswith(".") and len(call.args) == 1 else None
