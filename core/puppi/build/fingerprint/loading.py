"""The code that may have run while the pipeline loaded, and so may have made or changed a value.

It is found by names alone, so it errs towards too much.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import attrs

from puppi.build.fingerprint.modules import Modules, file_of
from puppi.build.fingerprint.reads import Reads
from puppi.build.fingerprint.trail import Namespace
from puppi.build.names import code_object
from puppi.build.syntax import DefNode, FunctionNode, first_line, texts_in, touched

# What gives another value in each process, or on each machine.
_VOLATILE = frozenset(
    """environ getenv dotenv_values argv now utcnow today time time_ns monotonic perf_counter uuid1 uuid4 getpid getuser
    gethostname cpu_count random randint urandom token_hex mkdtemp gettempdir home expanduser id() hash()""".split()  # noqa: SIM905
)
_SETTER = re.compile(r"set|register|seed|config|enable|field_size_limit|add_type|tzset")
_NO_ROWS = {"", "sys", "os", "logging", "warnings", "atexit", "signal", "socket", "multiprocessing", "faulthandler"}
_READER = re.compile(r"open|read_\w+|load\w*")


@attrs.define(eq=False)
class Step:
    """A statement at the top of a module, or the body of one function."""

    file: str
    node: ast.stmt
    nodes: list[ast.AST]
    # The module's variables that it reads or sets, each with the attributes that follow it.
    paths: set[tuple[str, ...]] = attrs.Factory(set)
    # Every name and attribute in it. A name that is called is there with `()` too.
    words: set[str] = attrs.Factory(set)
    # The attributes that it uses, and that it sets, on anything but `self`.
    attributes: set[str] = attrs.Factory(set)
    stores: set[str] = attrs.Factory(set)
    # The name of its function, and of that one's class.
    function: str | None = None
    owner: str | None = None
    # Whether it calls `setattr` on anything but `self`.
    sets_by_name: bool = False

    def outputs(self) -> set[str]:
        """Find the names through which what it computes may be kept."""
        if self.function:
            return {*self.stores, self.owner if self.owner and self.function.startswith("__") else self.function}
        if isinstance(self.node, ast.ClassDef):
            return {*self.stores, self.node.name}
        call = self.node.value if isinstance(self.node, ast.Expr) else None
        handed = [node.id for node in call.args if isinstance(node, ast.Name)] if isinstance(call, ast.Call) else []
        return {*self.stores, *touched(self.node), *handed}

    def holds(self, line: int) -> bool:
        first = first_line(self.node)
        return first <= line <= (self.node.end_lineno or first)


class Loading:
    """The steps of a pipeline's loading. `producers` are all its producers and checks, which run only later."""

    def __init__(self, modules: Modules, reads: Reads, producers: Iterable[Any]) -> None:
        self._modules, self._reads, self._producers = modules, reads, producers
        self._near: dict[str, list[Step]] = {}

    @functools.cached_property
    def producers(self) -> set[tuple[str, int, int]]:
        """The file, line and column of each producer or check that no other code calls."""
        called = {
            getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            for file in self._modules.loaded
            for node in ast.walk(self._modules.trees.module(file))
            if isinstance(node, ast.Call)
        }
        found = set()
        for function in self._producers:
            code = code_object(function)
            node = code and code.co_filename in self._modules.loaded and self._modules.trees.function(code)
            # One that takes any arguments is a decorator's wrapper, which may serve other functions too.
            if code and node and not node.args.vararg and code.co_name not in called:
                found.add((code.co_filename, node.lineno, node.col_offset))
        return found

    def is_producer(self, file: str, node: ast.AST) -> bool:
        return isinstance(node, FunctionNode) and (file, node.lineno, node.col_offset) in self.producers

    @functools.cached_property
    def steps(self) -> list[Step]:
        found, waiting = [], []
        for file in self._modules.loaded:
            tree = self._modules.trees.module(file)
            found += [self._step(file, node, [node]) for node in tree.body if not is_script_part(node)]
            for parent in ast.walk(tree):
                for node in ast.iter_child_nodes(parent):
                    if isinstance(node, DefNode) and not self.is_producer(file, node):
                        waiting.append(self._function(file, node, parent))
        words: dict[str, set[str]] = {file: set() for file in self._modules.loaded}
        called = set(found)
        while called:
            self._spread(words, ((step.file, step.words) for step in called))
            called = {step for step in waiting if _may_run(step, words[step.file])}
            found += [step for step in waiting if step in called]
            waiting = [step for step in waiting if step not in called]
        return found

    @functools.cached_property
    def by_node(self) -> dict[ast.stmt, Step]:
        """The step of each statement at the top of a module."""
        return {step.node: step for step in self.steps if not step.function}

    @functools.cached_property
    def mentions(self) -> dict[int, dict[Step, set[str]]]:
        """By the id of each variable's value: the steps that refer to it, and by which names."""
        found: dict[int, dict[Step, set[str]]] = {}
        for step in self.steps:
            for path in step.paths:
                value, _, name = resolve(path, self._modules.loaded[step.file])
                found.setdefault(id(value), {}).setdefault(step, set()).add(name)
        return found

    @functools.cached_property
    def using_globals(self) -> set[str]:
        return {step.file for step in self.steps if "globals()" in step.words}

    def near(self, file: str) -> list[Step]:
        """List the steps of a module and of its neighbours."""
        if file not in self._near:
            self._near[file] = [step for step in self.steps if step.file in self._modules.neighbours(file)]
        return self._near[file]

    def _spread(self, known: dict[str, set[str]], news: Iterable[tuple[str, set[str]]]) -> None:
        """Make each module's words known to its neighbours."""
        by_file: dict[str, set[str]] = {}
        for file, words in news:
            by_file.setdefault(file, set()).update(words)
        for file, words in by_file.items():
            for neighbour in self._modules.neighbours(file):
                known[neighbour] |= words

    def _function(self, file: str, node: DefNode, parent: ast.AST) -> Step:
        step = self._step(file, node, node.body)
        step.function, step.owner = node.name, parent.name if isinstance(parent, ast.ClassDef) else None
        local = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        local |= {part.id for part in step.nodes if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        shared = {name for part in step.nodes if isinstance(part, ast.Global) for name in part.names}
        step.paths = {path for path in step.paths if path[0] in shared or path[0] not in local}
        step.stores |= shared
        return step

    def _step(self, file: str, node: ast.stmt, parts: Iterable[ast.AST]) -> Step:
        step = Step(file, node, list(self._run_now(file, parts)))
        inner = {id(part.value) for part in step.nodes if isinstance(part, ast.Attribute)}
        for part in step.nodes:
            if isinstance(part, ast.Name | ast.Attribute) and id(part) not in inner and (path := path_of(part)):
                step.paths.add(path)
            if isinstance(part, ast.Name):
                step.words.add(part.id)
            elif isinstance(part, ast.alias) and part.asname:
                step.words.add(part.name)
            elif isinstance(part, ast.Attribute):
                step.words.add(part.attr)
                if getattr(part.value, "id", None) != "self":
                    step.attributes.add(part.attr)
                    step.stores.update([] if isinstance(part.ctx, ast.Load) else [part.attr])
            elif isinstance(part, ast.Call) and isinstance(part.func, ast.Name):
                step.words.add(f"{part.func.id}()")
                step.sets_by_name |= part.func.id == "setattr" and ("self",) not in map(path_of, part.args[:1])
        return step

    def _run_now(self, file: str, parts: Iterable[ast.AST]) -> Iterator[ast.AST]:
        todo = list(parts)
        while todo:
            yield (node := todo.pop())
            if isinstance(node, DefNode) or self.is_producer(file, node):
                todo += [*getattr(node, "decorator_list", ()), node.args]  # type: ignore[attr-defined]
            else:
                todo += ast.iter_child_nodes(node)

    def is_volatile(self, names: set[str], file: str) -> bool:
        """Return whether any of a module's names may hold what comes from the clock, the environment or the like."""
        return bool(names & self._volatile.get(file, _VOLATILE))

    @functools.cached_property
    def _volatile(self) -> dict[str, set[str]]:
        found, waiting = {file: set(_VOLATILE) for file in self._modules.loaded}, self.steps
        while reached := {step for step in waiting if step.words & found[step.file]}:
            waiting = [step for step in waiting if step not in reached]
            self._spread(found, ((step.file, step.outputs()) for step in reached))
        return found

    @functools.cached_property
    def settings(self) -> list[tuple[str, ast.stmt, Namespace]]:
        """The top-level statements that configure, patch or extend a library, each with its package and its module."""
        found = []
        for file, namespace in self._modules.loaded.items():
            for node in self._modules.trees.module(file).body:
                packages = {_package(name, namespace) for name in _configured(node)}
                found += [(package, node, namespace) for package in sorted(packages - _NO_ROWS)]
        return found

    @functools.cached_property
    def environment_settings(self) -> list[tuple[set[str], ast.stmt, Namespace]]:
        """The top-level statements that set environment variables, each with their names and its module."""
        steps = (step for step in self.by_node.values() if "environ" in step.words)
        found = (({name for part in step.nodes for name in _variables_set(part)}, step) for step in steps)
        return [(names, step.node, self._modules.loaded[step.file]) for names, step in found if names]

    def reads_data(self, step: Step) -> bool:
        """Return whether a step read a data file, or names a function that did, and so may have kept the result."""
        if any(step.words & self._readers[file] for file in self._modules.neighbours(step.file)):
            return True
        return any(step.holds(frame.line) for _, frame in self._reads.by(step.file)) or any(self._named_data(step))

    @functools.cached_property
    def _readers(self) -> dict[str, set[str]]:
        found = {file: {frame.function for _, frame in self._reads.by(file)} for file in self._modules.loaded}
        for step in self.steps:
            if step.function and any(self._named_data(step)):
                found[step.file].add(step.function)
        return found

    def data_of(self, file: str) -> set[Path]:
        """Find the data files that a module read as it loaded, or would read."""
        if file in self._modules.loaded:
            steps = [step for step in self.steps if step.file == file]
        else:
            tree = self._modules.parse(file)
            steps = [self._step(file, node, [node]) for node in (tree.body if tree else ())]
            words = set().union(*(step.words for step in steps))
            called = [step.node for step in steps if isinstance(step.node, DefNode) and step.node.name in words]
            steps += [self._step(file, node, node.body) for node in called]
        return {path for path, _ in self._reads.by(file)}.union(*map(self._named_data, steps))

    def _named_data(self, step: Step) -> Iterator[Path]:
        """Yield the files that a step names beside a call that reads. Native code, as in polars, opens them unseen."""
        if not any(map(_READER.fullmatch, step.words)):
            return
        namespace = self._modules.loaded.get(step.file, {})
        for call in (node for node in step.nodes if isinstance(node, ast.Call)):
            if _READER.fullmatch(getattr(call.func, "id", None) or getattr(call.func, "attr", "")):
                for node in ast.walk(call):
                    name = namespace.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
                    if isinstance(name, str | Path):
                        folders = (self._modules.sources.root, Path(step.file).parent)
                        paths = (Path(os.path.normpath(folder / name)) for folder in folders)
                        yield from filter(self._reads.is_data, paths)


def _configured(node: ast.AST) -> Iterator[str]:
    """Yield the name at the root of each thing that a statement sets an attribute of, or registers something with."""
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        targets = [target for target in targets if not isinstance(target, ast.Name)]
    elif isinstance(node, ast.Expr | ast.ClassDef | DefNode):
        calls = [node.value] if isinstance(node, ast.Expr) else node.decorator_list
        named = (call.func if isinstance(call, ast.Call) else call for call in calls)
        targets = [f for f in named if _SETTER.match(getattr(f, "attr", None) or getattr(f, "id", ""))]
    elif isinstance(node, ast.If | ast.Try | ast.For | ast.With) and not is_script_part(node):
        yield from (name for child in ast.iter_child_nodes(node) for name in _configured(child))
    for target in targets:
        root = target
        while isinstance(root, ast.Attribute | ast.Subscript | ast.Call):
            root = root.func if isinstance(root, ast.Call) else root.value
        if isinstance(root, ast.Name):
            yield root.id


def _variables_set(node: ast.AST) -> Iterator[str]:
    """Yield the names that are spelled in `environ[...] = `, `environ.setdefault(...)` or `environ.update(...)`."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and path_of(node.value)[-1:] == ("environ",):
        yield from texts_in(node.slice)
    elif isinstance(node, ast.Call) and path_of(node.func)[-2:] in (("environ", "setdefault"), ("environ", "update")):
        yield from (text for first in node.args[:1] for text in texts_in(first))
        yield from (keyword.arg for keyword in node.keywords if keyword.arg)


def _package(name: str, namespace: Namespace) -> str:
    """Return the library of a module, class or function, or an empty text for anything else."""
    value = namespace.get(name)
    if isinstance(value, FunctionType | BuiltinFunctionType | type):
        value = sys.modules.get(str(value.__module__))
    if not isinstance(value, ModuleType) or file_of(value) or value.__name__.startswith("puppi"):
        return ""
    return value.__name__.partition(".")[0].lstrip("_")


def _may_run(step: Step, words: set[str]) -> bool:
    assert isinstance(step.node, DefNode)
    if step.owner and step.node.name.startswith("__"):
        return step.owner in words
    # A decorator may call a function that needs no arguments.
    return step.node.name in words or bool(step.node.decorator_list and not step.node.args.args)


def is_script_part(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def path_of(node: ast.AST) -> tuple[str, ...]:
    """Return the names in `a.b.c`, or none if the expression is anything else."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := path_of(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def resolve(path: Sequence[str], namespace: Namespace) -> tuple[Any, Namespace, str]:
    """Follow `a.b.c` as far as it goes through modules. Return the value there, with its namespace and its name."""
    value, home, name = namespace.get(path[0]), namespace, path[0]
    for step in path[1:]:
        if not issubclass(type(value), ModuleType):
            break
        value, home, name = vars(value).get(step), vars(value), step
    return value, home, name
