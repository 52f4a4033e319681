"""Code listings for pages: highlighted excerpts of a project's files, and the differences between files."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from pygments.lexers.python import PythonLexer
from pygments.lexers.sql import SqlLexer
from pygments.token import Token

from puppi.engine.reports.code import lines_of

_MAX_LINES = 1000
_MAX_COMPARED_LINES = 10_000
_KINDS: dict[Any, str] = {
    Token.Comment: "comment",
    Token.String: "string",
    Token.Number: "digits",
    Token.Keyword: "keyword",
}


def highlighted(excerpt: Mapping[str, Any]) -> dict[str, Any]:
    """Split each of an excerpt's `lines` into pieces, each with the kind of its token."""
    lines = excerpt["lines"]
    return {**excerpt, "lines": _coloured(excerpt["file"], lines[:_MAX_LINES]), "cut": len(lines) > _MAX_LINES}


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
            old, new = lines_of(before.get(name, "")), lines_of(after.get(name, ""))
            if max(len(old), len(new)) > _MAX_COMPARED_LINES:
                found[name] = [f"@@ Past {_MAX_COMPARED_LINES:,} lines, a file is not compared."]
                continue
            lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
            found[name] = lines[:_MAX_LINES] + ["@@ The rest is not shown."] * (len(lines) > _MAX_LINES)
    return found
