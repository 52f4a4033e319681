"""Code listings for pages: highlighted excerpts of a project's files, and the differences between files."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from pygments.lexers.python import PythonLexer
from pygments.lexers.sql import SqlLexer
from pygments.token import Token

_MAX_LINES = 1000
_MAX_COMPARED_LINES = 10_000
_KINDS: dict[Any, str] = {
    Token.Comment: "comment",
    Token.String: "string",
    Token.Number: "digits",
    Token.Keyword: "keyword",
}


def excerpts(places: Sequence[str], files: Mapping[str, str]) -> list[dict[str, Any]]:
    """Make a highlighted excerpt for each `file:line`: a whole SQL file, or the top-level Python statement there."""
    spans = {}
    for name, _, line in (place.rpartition(":") for place in places):
        if name in files and line.isdecimal():
            lines = _lines(files[name])
            first, last = _statement(files[name], int(line)) if name.endswith(".py") else (1, len(lines))
            spans[name, first] = lines[first - 1 : last]
    return [
        {"file": name, "first": first, "lines": _coloured(name, lines[:_MAX_LINES]), "cut": len(lines) > _MAX_LINES}
        for (name, first), lines in spans.items()
    ]


def _lines(text: str) -> list[str]:
    # Not splitlines, which also breaks at characters that Python's line numbers do not.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _statement(text: str, line: int) -> tuple[int, int]:
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        body = []
    for node in body:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        if first <= line <= (node.end_lineno or first):
            return first, node.end_lineno or first
    return max(line, 1), line + 30


def _coloured(name: str, lines: Sequence[str]) -> list[list[tuple[str, str]]]:
    lexer = (PythonLexer if name.endswith(".py") else SqlLexer)(stripnl=False)
    found: list[list[tuple[str, str]]] = [[]]
    for token, text in lexer.get_tokens("\n".join(lines)):
        kind = next((word for family, word in _KINDS.items() if token in family), "")
        for index, piece in enumerate(text.split("\n")):
            found += [[]] if index else []
            found[-1] += [(kind, piece)] if piece else []
    return found[: len(lines)]


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, list[str]]:
    """Map each file that differs to the lines of its unified diff."""
    found = {}
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            old, new = _lines(before.get(name, "")), _lines(after.get(name, ""))
            if max(len(old), len(new)) > _MAX_COMPARED_LINES:
                found[name] = [f"@@ Past {_MAX_COMPARED_LINES:,} lines, a file is not compared."]
                continue
            lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
            found[name] = lines[:_MAX_LINES] + ["@@ The rest is not shown."] * (len(lines) > _MAX_LINES)
    return found
