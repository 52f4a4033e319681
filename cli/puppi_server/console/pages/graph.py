"""All of an environment's assets, as a graph and as a list, and the graph of one column's lineage."""

from collections import Counter
from collections.abc import Sequence

from puppi import PuppiError
from puppi.errors import NotFound
from puppi.project.manifest import AssetSpec
from puppi_server.console import layout
from puppi_server.console.conditions import CONDITIONS, assets_of
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.labels import shortened

_NAME_LENGTH, _MAX_COLUMNS = 44, 1000
_ALWAYS_COUNTED = ("failed", "quarantined", "running", "stale", "current")


def _group(asset: Json) -> str:
    """Return the group to show an asset in. One that names no group goes with those that share its prefix."""
    prefix, slash, _ = asset["key"].partition("/")
    return str(prefix if slash and asset["group"] == "default" else asset["group"])


def _words(environment: str, asset: AssetSpec) -> str:
    """Join all that a search finds an asset by: its key, its name in SQL, its target and its tags."""
    names = [asset.key, f"{environment}_{asset.stable_name}", asset.table, asset.path]
    return " ".join([*filter(None, names), *(f"tag:{tag}" for tag in asset.tags)]).lower()


def _overview(context: PageContext) -> Json:
    assets = assets_of(context) if context.settings["deployment"] else []
    for asset in assets:
        spec = context.engine.deployment.manifest.by_key[asset["key"]]
        asset |= {"group": _group(asset), "words": _words(context.environment, spec)}
    if (group := context.get("group")) and not (assets := [asset for asset in assets if asset["group"] == group]):
        raise NotFound(f"No asset is in the group {group!r}.")
    if (tag := context.get("tag")) and not (assets := [asset for asset in assets if tag in asset["tags"]]):
        raise NotFound(f"No asset has the tag {tag!r}.")
    if focus := context.get("focus"):
        near = {node["key"] for node in context.engine.lineage(focus)}
        assets = [asset for asset in assets if asset["key"] in near]
    counts = Counter(word for asset in assets for word in asset["conditions"])
    return {
        "assets": assets,
        "counts": {word: counts[word] for word in CONDITIONS if counts[word] or word in _ALWAYS_COUNTED},
        "focus": focus,
        "group": group,
        "tag": tag,
    }


def _drawn(nodes: Sequence[Json]) -> Json:
    """Lay out some nodes, each with a `key`, `name`, `group` and `deps`. They are as wide as their names need."""
    keys, names = {node["key"] for node in nodes}, shortened({node["name"] for node in nodes}, _NAME_LENGTH)
    groups = shortened({node["group"] for node in nodes}, _NAME_LENGTH)
    width = layout.width_for(min(max(map(len, [*names.values(), *groups.values()]), default=0), 2 * _NAME_LENGTH))
    placed = tuple((node["key"], node["group"], tuple(dep for dep in node["deps"] if dep in keys)) for node in nodes)
    return {"nodes": nodes, "names": names, "groups": groups, "layout": layout.lay_out(placed, width)}


@page(ENVIRONMENT, live=True)
def graph(context: PageContext) -> Page:
    found = _overview(context)
    nodes = [asset | {"name": asset["key"].removeprefix(f"{asset['group']}/")} for asset in found["assets"]]
    return context.render("graph", **_drawn(nodes), **found)


@page(f"{ENVIRONMENT}/assets", live=True)
def asset_list(context: PageContext) -> Page:
    found = _overview(context)
    found["assets"].sort(key=lambda asset: (CONDITIONS.index(asset["condition"]), asset["key"]))
    return context.render("assets", **found)


@page(f"{ENVIRONMENT}/lineage/{{key:path}}")
def column(context: PageContext) -> Page:
    report = context.engine.column_lineage(context.key, context.get("column") or "")
    order = {key: place for place, key in enumerate(context.engine.deployment.manifest.by_key)}
    places = sorted(
        {_place(each) for each in (report, *report["upstream"], *report["downstream"])},
        key=lambda each: (order[each[0]], each),
    )
    if len(places) > _MAX_COLUMNS:
        raise PuppiError(
            f"It reaches {len(places):,} columns, and {_MAX_COLUMNS:,} can be drawn. The asset's page lists them."
        )
    nodes: dict[tuple[str, str], Json] = {
        each: {"key": str(n), "group": each[0], "name": each[1], "deps": []} for n, each in enumerate(places)
    }
    for start, end in (map(_place, (edge["from"], edge["to"])) for edge in report["edges"]):
        if start[0] != end[0] and {start, end} <= nodes.keys():
            nodes[end]["deps"].append(nodes[start]["key"])
    return context.render("column", report=report, focus=nodes[_place(report)]["key"], **_drawn(list(nodes.values())))


def _place(found: Json) -> tuple[str, str]:
    return found["asset"], found["column"]


ROUTES = (graph, asset_list, column)
