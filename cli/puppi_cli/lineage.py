"""The lineage of a column, as text and as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

_Column = tuple[str, str]


def column_trees(report: Mapping[str, Any]) -> Iterator[str]:
    start, edges = _column(report), _edges(report)
    yield _label(start) + (f": {report['description']}" if report["description"] else "")
    for title, pairs in (("Upstream", [edge[::-1] for edge in edges]), ("Downstream", edges)):
        steps: dict[_Column, list[_Column]] = {}
        for near, far in pairs:
            steps.setdefault(near, []).append(far)
        yield f"\n{title}" + ("" if start in steps else ": none known" if report["unknown"] else ": none")
        yield from _tree(start, steps)
    if report["unknown"]:
        yield "\nUnknown, so there may be more"
        yield from (f"  {key}: {report['reasons'][key]}" for key in report["unknown"])


def _tree(start: _Column, steps: Mapping[_Column, list[_Column]]) -> Iterator[str]:
    seen, todo = set(), [(start, "", "")]
    while todo:
        column, lead, under = todo.pop()
        children = steps.get(column, [])
        if lead:
            yield f"{lead}{_label(column)}{' ...' if column in seen and children else ''}"
        for index, child in enumerate(reversed(children) if column not in seen else ()):
            todo.append((child, under + ("├─ " if index else "└─ "), under + ("│  " if index else "   ")))
        seen.add(column)


def column_flowchart(report: Mapping[str, Any]) -> Iterator[str]:
    columns = dict.fromkeys(map(_column, [*reversed(report["upstream"]), report, *report["downstream"]]))
    names = {column: f"n{index}" for index, column in enumerate(columns)}
    yield "flowchart LR"
    for (asset, column), name in names.items():
        yield f'    {name}["{mermaid_label(asset)}: {mermaid_label(column)}"]'
    yield from (f"    {names[source]} --> {names[target]}" for source, target in _edges(report))
    for index, key in enumerate(report["unknown"]):
        yield f'    u{index}{{{{"{mermaid_label(key)}: unknown"}}}}'


def mermaid_label(text: str) -> str:
    """Escape all that Mermaid could take for syntax or for Markdown."""
    return re.sub(r"[^\w/.-]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"#{ord(match[0])};", text)


def _column(found: Mapping[str, Any]) -> _Column:
    return found["asset"], found["column"]


def _edges(report: Mapping[str, Any]) -> list[tuple[_Column, _Column]]:
    return [(_column(edge["from"]), _column(edge["to"])) for edge in report["edges"]]


def _label(column: _Column) -> str:
    return " ".join(column)
