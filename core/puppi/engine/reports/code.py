"""Finds the lines of a deployment's files in which an asset is written."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from puppi.data.json_text import Json
from puppi.project.bundle import unpack
from puppi.project.deployment import Deployment
from puppi.project.manifest import AssetSpec

_MAX_EXCERPTS = 30
Files = Mapping[str, str]


class Span(NamedTuple):
    """Some lines of a file, from `first` to `last` inclusive. They are a whole file, or one top-level statement."""

    file: str
    first: int
    last: int

    def lines(self, files: Files) -> list[str]:
        return lines_of(files[self.file])[self.first - 1 : self.last]


def files_of(deployment: Deployment) -> dict[str, str]:
    return {name: content.decode("utf-8-sig", "replace") for name, content in unpack(deployment.bundle).items()}


def lines_of(text: str) -> list[str]:
    # Not splitlines, which also breaks at characters that Python's line numbers do not.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def own_spans(asset: AssetSpec, files: Files) -> list[Span]:
    """List an asset's SQL files, and the statements that declare it and define its functions."""
    places = (place.rpartition(":") for place in (asset.location, *asset.code))
    return [
        *dict.fromkeys(
            _span_at(files, name, int(line)) for name, _, line in places if name in files and line.isdecimal()
        )
    ]


def excerpts_report(deployment: Deployment, key: str) -> list[Json]:
    """Give an asset's own lines, and then those of the project's constants and helpers that these name, in turn."""
    files, asset = files_of(deployment), deployment.manifest.asset(key)
    spans = own_spans(asset, files)
    # Naming an upstream does not make its code this asset's.
    others = {span for dep in asset.deps for span in own_spans(deployment.manifest.by_key[dep], files)[:1]}
    for span in spans:
        if len(spans) < _MAX_EXCERPTS and (statement := _statements(files[span.file], span.file).get(span)):
            spans += [
                each for each in dict.fromkeys(_named_in(statement, span.file, files)) if each not in {*spans, *others}
            ]
    return [{"file": span.file, "first": span.first, "lines": span.lines(files)} for span in spans[:_MAX_EXCERPTS]]


def _span_at(files: Files, name: str, line: int) -> Span:
    if not name.endswith(".py"):
        return Span(name, 1, len(lines_of(files[name])))
    return next(
        (span for span in _statements(files[name], name) if span.first <= line <= span.last), Span(name, line, line)
    )


@functools.lru_cache(32)
def _statements(text: str, name: str) -> dict[Span, ast.stmt]:
    """Map the span of each statement at the top of a module to its syntax."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return {
            Span(
                name, min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))), node.end_lineno or 0
            ): node
            for node in (ast.parse(text).body if name.endswith(".py") else ())
        }
    return {}


def _named_in(statement: ast.stmt, file: str, files: Files) -> Iterator[Span]:
    own = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    for node in ast.walk(statement):
        names = []
        while isinstance(node, ast.Attribute):
            names.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in own:
            yield from _definitions([node.id, *reversed(names)], file, files, frozenset())


def _definitions(names: list[str], file: str, files: Files, seen: frozenset[str]) -> Iterator[Span]:
    """Find the statements that give a dotted name its value, through the project's own imports."""
    for span, node in _statements(files[file], file).items() if file not in seen else ():
        if not isinstance(node, ast.Import | ast.ImportFrom):
            yield from [span] * _sets(node, names[0])
            continue
        start = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
        for alias in node.names:
            if alias.asname == names[0]:
                path = [*alias.name.split("."), *names[1:]]
            elif not alias.asname and alias.name.partition(".")[0] in (names[0], "*"):
                path = names
            else:
                continue
            for module, rest in _modules([*filter(None, start), *path], file, files):
                yield from _definitions(rest, module, files, seen | {file})


def _modules(path: list[str], importer: str, files: Files) -> Iterator[tuple[str, list[str]]]:
    """Yield the file of the longest start of a dotted path that is one of the project's modules, with the rest."""
    for length in range(len(path) - 1, 0, -1):
        for folder in PurePosixPath(importer).parents:
            base = folder.joinpath(*path[:length])
            if found := next((name for name in (f"{base}.py", f"{base}/__init__.py") if name in files), None):
                yield found, path[length:]
                return


def _sets(statement: ast.stmt, name: str) -> bool:
    """Say whether a top-level statement defines a name, assigns it, or assigns to a part of it."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return statement.name == name
    if isinstance(statement, ast.Expr):
        return False
    stored = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(getattr(getattr(node, "value", node), "id", None) == name for node in stored)
