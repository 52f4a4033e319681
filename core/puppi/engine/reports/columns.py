"""The JSON of column lineage. It imports sqlglot, so import it late."""

from __future__ import annotations

from puppi.data.json_text import Json
from puppi.engine.lineage.graph import ColumnGraph, Walk, involved
from puppi.engine.lineage.relations import Origin
from puppi.engine.versions.comments import description_of
from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest


def column_lineage(workspace: Workspace, manifest: Manifest, key: str, column: str) -> Json:
    """Report all that one column is computed from, and all that is computed from it."""
    graph = _graph(workspace, manifest, key)
    start = graph.column(column)
    up, down = graph.upstream(start), graph.downstream(start)
    reasons = down.unknown | up.unknown
    if not any(map(graph.is_named, (start, *up.columns, *down.columns))):
        reasons.setdefault(key, "its columns are not known until it has run")
    unknown = [each for each in manifest.by_key if each in reasons]
    edges = dict.fromkeys([*((far, near) for near, far in up.steps), *down.steps])
    return {
        **start._asdict(),
        "description": description_of(manifest.by_key[key], start.column),
        "upstream": [each._asdict() for each in up.columns],
        "downstream": [each._asdict() for each in down.columns],
        "unknown": unknown,
        "reasons": {each: reasons[each] for each in unknown},
        "edges": [{"from": source._asdict(), "to": target._asdict()} for source, target in edges],
    }


def columns_report(workspace: Workspace, manifest: Manifest, key: str, limit: int, whole: str | None) -> list[Json]:
    """Report each column of an asset with the nearest `limit` columns each way, or with all for the column `whole`."""
    graph, asset = _graph(workspace, manifest, key), manifest.by_key[key]
    known = {name.lower() for name in graph.names}
    described = [name for name in asset.column_descriptions if name.lower() not in known and graph.may_have(name)]

    def side(walk: Walk, most: int | None) -> Json:
        columns = [each._asdict() for each in walk.columns[:most]]
        return {"columns": columns, "more": len(columns) < len(walk.columns), "unknown": walk.unknown}

    def report(name: str) -> Json:
        start, most = Origin(key, name), None if name == whole else limit
        return {
            "name": name,
            "description": description_of(asset, name),
            "upstream": side(graph.upstream(start, most), most),
            "downstream": side(graph.downstream(start, most), most),
        }

    return [report(name) for name in (*graph.names, *described)]


def _graph(workspace: Workspace, manifest: Manifest, key: str) -> ColumnGraph:
    keys = involved(manifest, key)
    folded = {each: () for each in keys if manifest.by_key[each].partitioned}
    return ColumnGraph(manifest, key, workspace.store.states(keys, folded))
