"""Finding the syntax tree of a live function or class, and serializing a tree alike on every Python version."""

from __future__ import annotations

import ast
import dis
import linecache
from collections.abc import Iterator
from types import CodeType

DefNode = ast.FunctionDef | ast.AsyncFunctionDef
FunctionNode = DefNode | ast.Lambda
_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")


class Trees:
    """The parsed files of one build."""

    def __init__(self) -> None:
        self._modules: dict[str, ast.Module] = {}
        self._classes: dict[str, list[ast.ClassDef]] = {}
        self._functions: dict[str, dict[tuple[int, str], list[FunctionNode]]] = {}

    def module(self, file: str) -> ast.Module:
        if file not in self._modules:
            try:
                self._modules[file] = ast.parse("".join(linecache.getlines(file)))
            except (SyntaxError, ValueError):
                self._modules[file] = ast.Module([], [])
        return self._modules[file]

    def function(self, code: CodeType) -> FunctionNode | None:
        if (index := self._functions.get(code.co_filename)) is None:
            index = self._functions[code.co_filename] = {}
            for node in ast.walk(self.module(code.co_filename)):
                if isinstance(node, FunctionNode):
                    index.setdefault((first_line(node), getattr(node, "name", "<lambda>")), []).append(node)
        found = index.get((code.co_firstlineno, code.co_name), [])
        if len(found) > 1:
            # Several lambdas on one line: the innermost whose body holds all of this code.
            found = [node for node in found if _holds(node, code)] or found
        return found[-1] if found else None

    def classes(self, file: str, name: str) -> list[ast.ClassDef]:
        if file not in self._classes:
            self._classes[file] = [node for node in ast.walk(self.module(file)) if isinstance(node, ast.ClassDef)]
        return [node for node in self._classes[file] if node.name == name]


def first_line(node: ast.stmt | ast.expr) -> int:
    """Return the line on which a node starts, counting its decorators."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _holds(node: FunctionNode, code: CodeType) -> bool:
    body = node.body
    if isinstance(body, list):
        return True
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [step.positions for step in dis.get_instructions(code) if step.opname != "RETURN_VALUE"]
    return all(
        start <= (span.lineno or 0, span.col_offset or 0) and (span.end_lineno or 0, span.end_col_offset) <= end
        for span in spans
        if span and span.end_col_offset
    )


def global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def spell(node: object) -> str:
    """Serialize a tree, with no positions, docstrings, or fields that only some Python versions have."""
    if isinstance(node, list):
        return f"[{','.join(spell(item) for item in node if not _is_filler(item))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        pieces = list(_pieces(node))
        return pieces[0] if len(pieces) == 1 else f"f({','.join(pieces)})"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS]
    return f"{type(node).__name__}({','.join(f'{k}={spell(v)}' for k, v in fields if v is not None and v != [])})"


def _is_filler(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _pieces(node: ast.JoinedStr) -> Iterator[str]:
    text = ""
    for value in node.values:
        if isinstance(value, ast.Constant):
            text += str(value.value)
        else:
            yield from (ascii(text), spell(value))
            text = ""
    yield ascii(text)


def attribute_paths(tree: ast.AST) -> dict[str, set[tuple[str, ...]]]:
    """Map each name that the tree reads to the attribute chains that follow it. A bare use is the empty chain."""
    paths: dict[str, set[tuple[str, ...]]] = {}
    todo = [tree]
    while todo:
        node, chain = todo.pop(), []
        while isinstance(node, ast.Attribute):
            chain.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            paths.setdefault(node.id, set()).add(tuple(reversed(chain)))
        else:
            todo.extend(ast.iter_child_nodes(node))
    return paths


def touched(statement: ast.AST) -> set[str]:
    """Find the names that a statement binds, or calls a method on for its effect."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return set()
    if isinstance(statement, ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    names = set()
    for node in ast.walk(statement):
        target: ast.AST | None = None
        if isinstance(getattr(node, "ctx", None), ast.Store):
            target = node
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return names


def texts_in(tree: ast.AST) -> Iterator[str]:
    return (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str))
