"""The lineage of assets and of a column, as text and as Mermaid flowcharts."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from puppi.project.enums import Role

T = TypeVar("T")
_Column = tuple[str, str]


def asset_tree(nodes: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    roots = [key for key, node in nodes.items() if not nodes.keys() & set(node["deps"])]
    steps = {key: [child for child in node["downstream"] if child in nodes] for key, node in nodes.items()}
    return _tree(roots, steps, lambda key: f"{key} ({nodes[key]['role']})")


def asset_flowchart(nodes: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    names = {key: f"n{index}" for index, key in enumerate(nodes)}
    shapes = {Role.MODEL: '["{}"]', Role.DESTINATION: '[/"{}"/]'}
    yield "flowchart LR"
    for key, node in nodes.items():
        yield f"    {names[key]}" + shapes.get(node["role"], '(["{}"])').format(mermaid_label(key))
    for key, node in nodes.items():
        yield from (f"    {names[dep]} --> {names[key]}" for dep in node["deps"] if dep in nodes)


def column_trees(report: Mapping[str, Any]) -> Iterator[str]:
    start, edges = _column(report), _edges(report)
    yield _label(start) + (f": {report['description']}" if report["description"] else "")
    for title, pairs in (("Upstream", [edge[::-1] for edge in edges]), ("Downstream", edges)):
        steps: dict[_Column, list[_Column]] = {}
        for near, far in pairs:
            steps.setdefault(near, []).append(far)
        yield f"\n{title}" + ("" if start in steps else ": none known" if report["unknown"] else ": none")
        # The column itself already heads the report.
        yield from itertools.islice(_tree([start], steps, _label), 1, None)
    if report["unknown"]:
        yield "\nUnknown, so there may be more"
        yield from (f"  {key}: {report['reasons'][key]}" for key in report["unknown"])


def _tree(roots: Sequence[T], steps: Mapping[T, Sequence[T]], label: Callable[[T], str]) -> Iterator[str]:
    """Draw a tree under each root. A node's children are drawn only the first time that it appears."""
    seen: set[T] = set()
    todo = [(root, "", "") for root in reversed(roots)]
    while todo:
        node, lead, under = todo.pop()
        children = steps.get(node, ())
        yield f"{lead}{label(node)}{' ...' if node in seen and children else ''}"
        for index, child in enumerate(reversed(children) if node not in seen else ()):
            todo.append((child, under + ("├─ " if index else "└─ "), under + ("│  " if index else "   ")))
        seen.add(node)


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
