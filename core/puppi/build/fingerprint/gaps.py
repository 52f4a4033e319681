"""Going over a walk's trail, to make up for all that the walk passed over."""

from __future__ import annotations

import ast
import collections
import enum
import inspect
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, TypeVar

from puppi.build.fingerprint import objects
from puppi.build.fingerprint.classes import ClassGaps
from puppi.build.fingerprint.cover import Fallback, Reach
from puppi.build.fingerprint.findings import Findings
from puppi.build.fingerprint.loading import path_of, resolve
from puppi.build.fingerprint.lookups import labels_read, lookups_by, lookups_in
from puppi.build.fingerprint.modules import file_of
from puppi.build.fingerprint.trail import Holder, Namespace
from puppi.build.fingerprint.walker import PLAIN, bytecode
from puppi.build.syntax import global_names, spell, texts_in, touched

T = TypeVar("T")
# Their decorators change when a function is called, and not what it returns.
_HARMLESS_WRAPPERS = ("functools", "contextlib", "tenacity", "backoff", "puppi")
_FRAMES = ("pandas", "polars", "pyarrow", "numpy")
_SPELLED = (*PLAIN, enum.Enum, Mapping, collections.deque, logging.Logger)


class Gaps:
    """The examination of one walk's trail, whose results go into `findings`."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._walker, self._trail = findings, findings.walker, findings.walker.trail
        self._modules, self._loading = findings.modules, findings.loading
        self._labels: set[str] = set()
        self._packages = {"builtins"}
        self._class_nodes: list[ast.ClassDef] = []
        self._code: list[tuple[ast.AST, Namespace]] = []
        self._explained: dict[tuple[int, str, int], bool] = {}

    def examine(self) -> None:
        self._drain()
        self._library_settings()
        self._environment_settings()
        self._variables_in_queries()
        self._drain()
        self._names_and_docstrings()

    def _drain(self) -> None:
        """Go through the trail, which grows as what was left out is walked in its turn."""
        trail, findings = self._trail, self._findings
        while any([trail.code, trail.classes, trail.foreign, trail.objects, trail.opaque, trail.compiled]):
            for tree, names, namespace in _taken(trail.code):
                self._code.append((tree, namespace))
                self._labels |= labels_read(tree)
                self._packages.update(_imported_packages(tree))
                findings.fallbacks += lookups_in(tree, names, namespace.get("__file__", ""), self._modules)
            for kind, unread, holder in _taken(trail.classes):
                (gaps := ClassGaps(kind, findings)).examine(unread, holder)
                self._class_nodes += gaps.nodes
            for thing, holder in _taken(trail.foreign):
                self._foreign(thing, holder)
            for value, holder in _taken(trail.objects):
                self._object(value, holder)
            for value, read, holder in _taken(trail.opaque):
                self._opaque(value, read, holder)
            for value, holder in _taken(trail.wrappers):
                self._wrapper(value, holder)
            for function in _taken(trail.compiled):
                if global_names(function.__code__) & {"globals", "eval", "exec", "__import__"}:
                    findings.fall_back(Holder(), "it runs code that was compiled from text", reach=Reach.BUNDLE)
            for module, name in _taken(trail.missing):
                if (file := file_of(module)) and (name == "__dict__" or "__getattr__" in vars(module)):
                    reason = f"it looks names up in {self._modules.name(file)}"
                    findings.fallbacks.append(Fallback(Reach.MODULES, (file,), reason))
            for shape in filter(None, map(objects.table_shape, _taken(trail.tables))):
                findings.add(shape, Holder())

    def _foreign(self, thing: Any, holder: Holder) -> None:
        """Examine a function, class or module that is not the project's."""
        home = str(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__)
        self._packages.add(home.partition(".")[0].lstrip("_"))
        self._findings.cover_if_shared(home)
        if isinstance(thing, FunctionType):
            self._findings.cover_file_if_shared(thing.__code__.co_filename, home)
            self._lookup(thing, holder)
            if self._modules.sources.own(thing.__code__.co_filename):
                self._findings.add(bytecode(thing.__code__), holder)
                reason = f"it calls {thing.__name__}(), whose source cannot be found"
                self._findings.fall_back(holder, reason, reach=Reach.MODULES)
        elif _is_unlisted(thing, home):
            reason = f"it reaches {thing.__name__}, which no import statement made"
            self._findings.fall_back(holder, reason, *filter(None, [file_of(thing)]), reach=Reach.BUNDLE)
        elif isinstance(thing, type) and home in ("types", "abc") and not hasattr(sys.modules[home], thing.__name__):
            self._findings.fall_back(holder, f"it reaches the generated class {thing.__name__}")

    def _lookup(self, function: Any, holder: Holder) -> None:
        # Its calls are judged where they are spelled, unless it goes by another name.
        if not (holder.direct and holder.name == function.__name__):
            for file in self._findings.files(holder)[-1:]:
                self._findings.fallbacks += lookups_by(function, file, self._modules)

    def _object(self, value: Any, holder: Holder) -> None:
        kind = type(value)
        own = self._walker.is_own_class(kind)
        if isinstance(value, BuiltinFunctionType):
            self._packages.add(objects.package_of(value))
            self._lookup(value, holder)
        elif not own:
            self._foreign(kind, holder)
        if fields := objects.other_state(value, own=own):
            self._findings.add_state(fields, holder, f"an instance of {kind.__name__}")
        if own and not isinstance(value, _SPELLED) and objects.has_native_state(kind):
            self._findings.fall_back(holder, f"it reaches an instance of {kind.__name__}")

    def _opaque(self, value: Any, read: set[str], holder: Holder) -> None:
        if objects.is_stateless(value) or (fields := objects.unread_fields(value, read)) == {}:
            return
        if not self._is_explained(holder):
            what = f"an instance of {objects.package_of(type(value))}.{type(value).__name__}"
            if fields:
                self._findings.add_state(fields, holder, what)
            else:
                self._findings.fall_back(holder, f"it reaches {what}")

    def _wrapper(self, wrapper: Any, holder: Holder) -> None:
        """Examine a library's callable, which may hold the arguments of a decorator."""
        is_function = isinstance(wrapper, FunctionType)
        maker = str(wrapper.__globals__.get("__name__") if is_function else type(wrapper).__module__)
        reason = f"it reaches a function that {maker.partition('.')[0]} made"
        if (inner := inspect.unwrap(wrapper)) is wrapper:
            if "<locals>" in getattr(wrapper, "__qualname__", ""):
                self._findings.fall_back(holder, reason)
            return
        own = isinstance(inner, FunctionType) and self._modules.sources.own(inner.__code__.co_filename)
        if not own or maker.startswith(_HARMLESS_WRAPPERS):
            return
        decorators = getattr(self._modules.trees.function(inner.__code__), "decorator_list", None)
        if not decorators:
            self._findings.fall_back(holder, reason)
        elif calls := [node for node in decorators if _may_shape_rows(node, inner.__globals__)]:
            self._findings.add_code(calls, inner.__globals__)

    def _is_explained(self, holder: Holder) -> bool:
        """Return whether the statements that were spelled are all that made and changed a value."""
        if not holder.direct or holder.namespace is None:
            return False
        if (key := (id(holder.namespace), holder.name, id(holder.owner))) not in self._explained:
            if holder.owner:
                found = ClassGaps(holder.owner, self._findings).is_as_written(holder.name)
            else:
                found = key[:2] in self._trail.defined and self._is_as_defined(holder.name, holder.namespace)
            self._explained[key] = found
        return self._explained[key]

    def _is_as_defined(self, name: str, namespace: Namespace) -> bool:
        value, spelled, loading = namespace[name], self._trail.statements, self._loading
        steps = [loading.by_node[node] for node in spelled if node in loading.by_node]
        file = namespace.get("__file__")
        if file in loading.using_globals or any(map(loading.reads_data, steps)):
            return False
        walked, fixed = {node for _, node in self._trail.functions}, objects.never_changes(value)
        for step, names in loading.mentions.get(id(value), {}).items():
            if step.node in spelled or (fixed and not names & (step.stores | touched(step.node))):
                continue
            callers = (other.node for other in loading.near(step.file) if step.function in other.words)
            if step.node not in walked or not all(node in spelled or node in walked for node in callers):
                return False
        return any(step.file == file and name in touched(step.node) for step in steps)

    def _library_settings(self) -> None:
        """Count the statements that configure or patch a library that was reached, as `getcontext().prec = 4` does."""
        for package, node, namespace in self._loading.settings:
            if package in self._packages and node not in self._trail.statements:
                self._add_setting(node, _words(node), namespace)

    def _environment_settings(self) -> None:
        """Count the project's own statements that set an environment variable which the reached code reads by name."""
        if not (settings := self._loading.environment_settings):
            return
        read = {text for tree, _ in self._code if _words(tree) & {"environ", "getenv"} for text in texts_in(tree)}
        for names, node, namespace in settings:
            if names & read and node not in self._trail.statements:
                self._add_setting(node, _words(node) - {"environ"}, namespace)

    def _add_setting(self, node: ast.stmt, words: set[str], namespace: Namespace) -> None:
        if self._loading.is_volatile(words, namespace["__file__"]):
            self._findings.texts.append(spell(node))
        else:
            self._findings.add_code([node], namespace)

    def _variables_in_queries(self) -> None:
        """Count the variables that DuckDB and polars find by a table's name, and pandas by `@name`."""
        for tree, namespace in list(self._code):
            calls = {getattr(node, "attr", None) for node in ast.walk(tree)}
            text = " ".join(texts_in(tree))
            names = re.findall(r"@(\w+)", text) if calls & {"query", "eval"} else []
            if self._packages & {"duckdb", "polars"}:
                tables = re.findall(r"(?i)\b(?:from|join)\s+(\w+)", text)
                names += [name for name in tables if objects.package_of(type(namespace.get(name))) in _FRAMES]
            if found := [ast.Name(name, lineno=1) for name in names if name in namespace]:
                self._findings.add_code(found, namespace)

    def _names_and_docstrings(self) -> None:
        functions = self._trail.functions
        if "__name__" in self._labels:
            self._findings.texts.append(ascii([function.__name__ for function, _ in functions]))
        if "__doc__" in self._labels:
            nodes: list[Any] = [node for _, node in functions if not isinstance(node, ast.Lambda)]
            modules = [self._modules.trees.module(namespace.get("__file__", "")) for _, namespace in self._code]
            self._findings.texts.append(ascii(list(map(ast.get_docstring, [*nodes, *self._class_nodes, *modules]))))


def _taken(items: list[T]) -> list[T]:
    taken, items[:] = list(items), []
    return taken


def _words(tree: ast.AST) -> set[str]:
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(tree)}


def _is_unlisted(thing: type | ModuleType, home: str) -> bool:
    """Return whether a module, or a class's module, was made by hand or run from a path."""
    # A native class may be named after a module that does not exist.
    return home.partition(".")[0] not in sys.modules and (isinstance(thing, ModuleType) or not objects.is_native(thing))


def _may_shape_rows(decorator: ast.expr, namespace: Namespace) -> bool:
    if not isinstance(decorator, ast.Call) or not (decorator.args or decorator.keywords):
        return False
    maker = resolve(path_of(decorator.func) or ("",), namespace)[0]
    return not objects.package_of(maker).startswith(_HARMLESS_WRAPPERS)


def _imported_packages(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]
