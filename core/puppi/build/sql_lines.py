"""Finding the lines of a project's files on which some SQL is written."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from puppi.build.sources import Sources
from puppi.errors import PuppiError


class Passage(NamedTuple):
    """A SQL file, or a string literal in a Python file. `lines` are as they are written, from the line `first`."""

    file: str
    first: int
    lines: list[str]
    # Its value, unless it is an f-string.
    text: str | None

    def place(self, index: int) -> str:
        return f"{self.file}:{self.first + index}"


def passages(sources: Sources, file: str) -> Iterator[Passage]:
    with contextlib.suppress(PuppiError, SyntaxError, ValueError):
        text = sources.sql(file)[1]
        if not file.endswith(".py"):
            yield Passage(file, 1, text.split("\n"), text)
            return
        lines, todo = text.encode().split(b"\n"), list[ast.AST]([ast.parse(text)])
        while todo:
            node = todo.pop()
            value = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
            if not isinstance(node, ast.Constant | ast.JoinedStr):
                todo += ast.iter_child_nodes(node)
            elif value or isinstance(node, ast.JoinedStr):
                own = lines[node.lineno - 1 : node.end_lineno]
                own[-1] = own[-1][: node.end_col_offset]
                own[0] = own[0][node.col_offset :]
                # A backslash after the opening quotes puts the first line of the text on the next of the file.
                skip = len(own) > 1 and own[0].endswith((b'"""\\', b"'''\\"))
                yield Passage(file, node.lineno + skip, [line.decode() for line in own[skip:]], value)


def literal_of(sql: str, sources: Sources, location: str) -> Passage | None:
    """Find the literal whose value is some SQL: the nearest to its declaration, or else one in another file."""
    file, _, line = location.rpartition(":")
    for name in sorted((name for name in sources.files if name.endswith(".py")), key=lambda name: name != file):
        if found := [passage for passage in passages(sources, name) if passage.text == sql]:
            start = int(line) if line.isdigit() else 0
            return min(found, key=lambda passage: (passage.first < start, abs(passage.first - start)))
    return None


def place_of_line(sql: str, line: int, file: str | None, sources: Sources, location: str) -> str:
    """Return the `file:line` of a line of declared SQL, or else the `location` of its declaration."""
    if file:
        return f"{file}:{line}"
    literal = literal_of(sql, sources, location)
    return literal.place(line - 1) if literal and len(literal.lines) == sql.count("\n") + 1 else location
