"""The spelling of nested types: `list<integer>`, `map<string, date>` and `struct<"a": decimal(2), "b": json>`.

It is stored in versions and hashed, so it must never change.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable

# A name, a type and a scale.
Child = tuple[str, str, int]
CHILD_NAMES = {"list": ("element",), "map": ("key", "value")}
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[<>,]')
_FIELD = re.compile(r'\s*("(?:[^"\\]|\\.)*"|\w+)\s*:(.*)', re.DOTALL)
_SCALED = re.compile(r"(decimal)\((\d+)\)")


def spell(kind: str, children: Iterable[Child]) -> str:
    def one(name: str, type: str, scale: int) -> str:
        spelled = f"{type}({scale})" if scale and type == "decimal" else type
        return f"{json.dumps(name, ensure_ascii=False)}: {spelled}" if kind == "struct" else spelled

    return f"{kind}<{', '.join(one(*child) for child in children)}>"


@functools.lru_cache(maxsize=1024)
def children(type: str) -> tuple[Child, ...]:
    """Parse one level of a type. A plain one has no children. Raise ValueError if it is not well formed."""
    kind, opened, rest = type.partition("<")
    if not opened:
        return ()
    if not rest.endswith(">") or kind not in (*CHILD_NAMES, "struct"):
        raise ValueError(type)
    pieces, depth, start = [], 0, 0
    for token in _TOKEN.finditer(rest):
        depth += {"<": 1, ">": -1}.get(token[0], 0)
        if (token[0], depth) == (",", 0) or depth < 0:
            pieces.append(rest[start : token.start()])
            start = token.end()
    if depth != -1:
        raise ValueError(type)
    named = map(_field, pieces) if kind == "struct" else zip(CHILD_NAMES[kind], pieces, strict=True)
    return tuple(_child(name, text.strip()) for name, text in named)


def _field(text: str) -> tuple[str, str]:
    if not (found := _FIELD.fullmatch(text)):
        raise ValueError(text)
    return json.loads(found[1]) if found[1].startswith('"') else found[1], found[2]


def _child(name: str, text: str) -> Child:
    return (name, found[1], int(found[2])) if (found := _SCALED.fullmatch(text)) else (name, text, 0)
