"""The graph's grid layout: columns follow dependencies, each group has a box, and no edge passes behind a node."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import math
import statistics
from collections import Counter

import attrs

_HEIGHT, _GAP, _ROW, _MARGIN = 54, 72, 74, 48
_SWEEPS = 4
# Each is a key, its group and its upstreams, in dependency order.
Nodes = tuple[tuple[str, str, tuple[str, ...]], ...]
Cell = tuple[int, int]


@attrs.frozen
class Layout:
    width: int
    height: int
    # The width and the height of a node.
    size: tuple[int, int]
    # The top left corner of each node.
    places: dict[str, Cell]
    # For each group: x, y, width and height.
    boxes: dict[str, tuple[int, int, int, int]]
    # From, to, and an SVG path.
    edges: list[tuple[str, str, str]]


def width_for(characters: int) -> int:
    """Return the width of a node whose name is this long."""
    return max(224, 64 + math.ceil(8.6 * characters))


@functools.lru_cache(32)
def lay_out(nodes: Nodes, width: int) -> Layout:
    deps = {key: upstreams for key, _, upstreams in nodes}
    columns = _columns(nodes)
    groups: dict[str, dict[int, list[str]]] = {}
    for key, group, _ in sorted(nodes, key=lambda node: (columns[node[0]], node[0])):
        groups.setdefault(group, {}).setdefault(columns[key], []).append(key)
    rows: dict[str, int] = {}
    taken: set[Cell] = set()
    boxes = {}
    for group, stacks in groups.items():
        first, last, height = min(stacks), max(stacks), max(map(len, stacks.values()))
        feeders = [rows[dep] for stack in stacks.values() for key in stack for dep in deps[key] if dep in rows]
        wanted = round(statistics.mean(feeders) - (height - 1) / 2) if feeders else 0
        top = _free_rows(taken, range(first, last + 1), height, max(wanted, 0))
        _arrange(stacks, deps, rows, top, height)
        x, y = _corner(first, top, width)
        boxes[group] = x - 14, y - 32, (last - first) * (width + _GAP) + width + 28, (height - 1) * _ROW + _HEIGHT + 46
    cells = {key: (columns[key], rows[key]) for key in deps}
    filled = set(cells.values())
    edges = [(dep, key, _route(cells[dep], cells[key], filled, width)) for key in deps for dep in deps[key]]
    right, bottom = _corner(max(columns.values(), default=0), max(rows.values(), default=0), width)
    places = {key: _corner(*cell, width) for key, cell in cells.items()}
    return Layout(right + width + _MARGIN, bottom + _HEIGHT + _MARGIN, (width, _HEIGHT), places, boxes, edges)


def _corner(column: int, row: int, width: int) -> Cell:
    return _MARGIN + column * (width + _GAP), _MARGIN + row * _ROW


def _columns(nodes: Nodes) -> dict[str, int]:
    """Put each node as far left as its upstreams allow. A group that would make the graph too tall spills right."""
    group_of, levels = {key: group for key, group, _ in nodes}, _levels(nodes)
    sizes, beside = Counter(group_of.values()), Counter(levels[group] for group in group_of.values())
    rows, used = max(20, 1.4 * math.sqrt(len(nodes))), Counter[tuple[str, int]]()
    columns: dict[str, int] = {}
    spilled: dict[str, int] = {}
    for key, group, deps in sorted(nodes, key=lambda node: levels[node[1]]):
        after = [spilled.get(group_of[dep], 0) for dep in deps if levels[group_of[dep]] < levels[group]]
        least = column = max((each + 1 for each in (*after, *(columns[dep] for dep in deps))), default=0)
        share = sizes[group] / beside[levels[group]] if any(levels.values()) else 0.5
        while used[group, column] >= max(4, rows * share):
            column += 1
        if column > least:
            spilled[group] = max(spilled.get(group, 0), column)
        used[group, column] += 1
        columns[key] = column
    return columns


def _levels(nodes: Nodes) -> dict[str, int]:
    """Count the groups upstream of each group, by its longest path. If groups feed each other, they are all level."""
    group_of = {key: group for key, group, _ in nodes}
    feeders: dict[str, set[str]] = {}
    for _, group, deps in nodes:
        feeders.setdefault(group, set()).update({group_of[dep] for dep in deps} - {group})
    levels = dict.fromkeys(feeders, 0)
    with contextlib.suppress(graphlib.CycleError):
        for group in graphlib.TopologicalSorter(feeders).static_order():
            levels[group] = max((levels[feeder] + 1 for feeder in feeders[group]), default=0)
    return levels


def _free_rows(taken: set[Cell], columns: range, height: int, wanted: int) -> int:
    """Take the free block that is nearest to the row `wanted`, with a row under it for the next group's name."""
    distance = 0
    while True:
        for top in (wanted - distance, wanted + distance):
            block = [(column, row) for row in range(top, top + height + 1) for column in columns]
            if top >= 0 and taken.isdisjoint(block):
                taken.update(block)
                return top
        distance += 1


def _arrange(
    stacks: dict[int, list[str]], deps: dict[str, tuple[str, ...]], rows: dict[str, int], top: int, height: int
) -> None:
    """Sweep right and left, putting each node as near as it can be to the mean row of its neighbours."""
    readers: dict[str, list[str]] = {}
    for key in (key for stack in stacks.values() for key in stack):
        for dep in deps[key]:
            readers.setdefault(dep, []).append(key)
    for sweep in range(2 * _SWEEPS + 1):
        for _, stack in sorted(stacks.items(), reverse=sweep % 2 == 1):
            wanted = {}
            for index, key in enumerate(stack):
                near = [rows[each] for each in (readers.get(key, ()) if sweep % 2 else deps[key]) if each in rows]
                wanted[key] = sum(near) / len(near) if near else rows.get(key, top + index)
            stack.sort(key=wanted.__getitem__)
            least = top
            for index, key in enumerate(stack):
                rows[key] = min(max(math.floor(wanted[key]), least), top + height - len(stack) + index)
                least = rows[key] + 1


def _route(start: Cell, end: Cell, filled: set[Cell], width: int) -> str:
    """Build an edge's SVG path. A long edge runs along a row that is clear, or else in the gap between two rows."""
    (x, y), (to_x, to_y) = _corner(*start, width), _corner(*end, width)
    x, y, to_y = x + width, y + _HEIGHT // 2, to_y + _HEIGHT // 2
    if end[0] - start[0] == 1:
        return f"M{x} {y}{_bend(x, y, to_y)}"
    clear = [row for row in (start[1], end[1]) if filled.isdisjoint((n, row) for n in range(start[0] + 1, end[0]))]
    lane = _corner(0, clear[0], width)[1] + _HEIGHT // 2 if clear else y + _ROW // 2 + (start[0] % 3 - 1) * 4
    return f"M{x} {y}{_bend(x, y, lane)}H{to_x - _GAP}{_bend(to_x - _GAP, lane, to_y)}"


def _bend(x: int, y: int, to_y: int) -> str:
    return f"C{x + _GAP // 2} {y} {x + _GAP // 2 - 6} {to_y} {x + _GAP - 6} {to_y}h6"
