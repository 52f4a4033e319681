"""Follows a column from asset to asset, both ways."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping

import attrs

from puppi.engine.lineage.assets import DROPPED, AssetColumns, trace_asset
from puppi.engine.lineage.relations import Origin, Output
from puppi.errors import NotFound, suggest
from puppi.project.manifest import Manifest
from puppi.state.records import AssetState

_UNNAMED = "a column that is computed from it has no known name until the asset has run"


@attrs.define
class Walk:
    """The columns that one leads to in one direction, nearest first."""

    columns: list[Origin] = attrs.field(factory=list)
    # Each step that was taken, from the nearer column to the farther.
    steps: list[tuple[Origin, Origin]] = attrs.field(factory=list)
    # Why the trail is lost, by the key of each asset where it is.
    unknown: dict[str, str] = attrs.field(factory=dict)


def involved(manifest: Manifest, key: str) -> list[str]:
    """List the assets whose columns the lineage of an asset may depend on, in dependency order."""
    return manifest.reach(manifest.reach([manifest.asset(key).key], downstream=True), downstream=False)


class ColumnGraph:
    """The lineage of the columns of the asset `key`. `states` has those of the assets that are `involved`."""

    def __init__(self, manifest: Manifest, key: str, states: Mapping[str, AssetState]) -> None:
        self._manifest, self._key = manifest, key
        self._assets: dict[str, AssetColumns] = {}
        # By a column's identity, the columns that are computed from it. None is one that has no name yet.
        self._readers: dict[tuple[str, str], list[tuple[str, str | None]]] = {}
        self._doubts: dict[str, str | None] = {}
        for each in involved(manifest, key):
            self._assets[each] = found = trace_asset(manifest, manifest.by_key[each], states[each], self._assets)
            rests = [Output(None, rest.trace) for rest in found.traced.rests]
            outputs = [*found.traced.outputs, *rests, *found.former.outputs]
            for output in outputs:
                for origin in output.trace.origins:
                    self._readers.setdefault(origin.folded, []).append((each, output.name))
            doubts = (output.trace.doubt for output in outputs)
            self._doubts[each] = next((doubt for doubt in doubts if doubt not in (None, DROPPED)), None)

    @property
    def names(self) -> list[str]:
        """The asset's columns, as far as they are known."""
        return self._assets[self._key].names

    def may_have(self, name: str) -> bool:
        return self._assets[self._key].find(name) is not None

    def column(self, name: str) -> Origin:
        """Find one of the asset's columns, in any case. If they are not all known, any name may be one."""
        if not (found := self._assets[self._key].find(name)):
            raise NotFound(f"{self._key} has no column {name!r}.{suggest(name, self.names)}")
        return Origin(self._key, found.name or name)

    def is_named(self, column: Origin) -> bool:
        """Say whether a column's asset or some SQL names it. One that only a `*` would pass on may not exist."""
        return bool(self._assets[column.asset].listed(column.column)) or column.folded in self._readers

    def upstream(self, start: Origin, limit: int | None = None) -> Walk:
        return self._walk(start, self._sources, limit)

    def downstream(self, start: Origin, limit: int | None = None) -> Walk:
        return self._walk(start, self._uses, limit)

    def _walk(self, start: Origin, step: Callable[[Origin, Walk], Iterator[Origin]], limit: int | None) -> Walk:
        """Take steps from a column until there is none, or until more than `limit` columns are found."""
        walk, seen, todo = Walk(), {start.folded: start}, collections.deque([start])
        while todo and (limit is None or len(walk.columns) <= limit):
            near = todo.popleft()
            for identity, far in {far.folded: far for far in step(near, walk)}.items():
                if identity not in seen:
                    seen[identity] = far
                    walk.columns.append(far)
                    todo.append(far)
                if identity != near.folded:
                    walk.steps.append((near, seen[identity]))
        return walk

    def _sources(self, column: Origin, walk: Walk) -> Iterator[Origin]:
        if found := self._assets[column.asset].find(column.column):
            if found.trace.doubt:
                walk.unknown.setdefault(column.asset, found.trace.doubt)
            yield from sorted(found.trace.origins)

    def _uses(self, column: Origin, walk: Walk) -> Iterator[Origin]:
        for key, name in self._readers.get(column.folded, ()):
            if name is None:
                walk.unknown.setdefault(key, _UNNAMED)
            else:
                yield Origin(key, name)
        for key in (*self._manifest.children[column.asset], column.asset):
            if (reader := self._assets.get(key)) is None or column.asset not in reader.inputs:
                continue
            if doubt := self._doubts[key]:
                walk.unknown.setdefault(key, doubt)
            for rest in reader.traced.rests:
                if rest.asset == column.asset and rest.hidden.isdisjoint((column.column, column.column.lower())):
                    if reader.traced.listed(column.column, str.lower):
                        # The engine gives one of the two another name.
                        walk.unknown.setdefault(key, rest.doubt)
                    else:
                        yield Origin(key, column.column)
