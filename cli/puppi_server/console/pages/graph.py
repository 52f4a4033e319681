"""All of an environment's assets, as a graph and as a list."""

from collections import Counter

from puppi.errors import NotFound
from puppi_server.console import layout
from puppi_server.console.conditions import CONDITIONS, assets_of
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page


def _group(asset: Json) -> str:
    """Return the group to show an asset in. One that names no group goes with those that share its prefix."""
    prefix, slash, _ = asset["key"].partition("/")
    return str(prefix if slash and asset["group"] == "default" else asset["group"])


def _overview(context: PageContext) -> Json:
    assets = (
        [asset | {"group": _group(asset)} for asset in assets_of(context)] if context.settings["deployment"] else []
    )
    if (group := context.get("group")) and not (assets := [asset for asset in assets if asset["group"] == group]):
        raise NotFound(f"No asset is in the group {group!r}.")
    if focus := context.get("focus"):
        near = {node["key"] for node in context.engine.lineage(focus)}
        assets = [asset for asset in assets if asset["key"] in near]
    counts = Counter(asset["condition"] for asset in assets)
    return {
        "assets": assets,
        "counts": {condition: counts[condition] for condition in CONDITIONS},
        "focus": focus,
        "group": group,
    }


@page(ENVIRONMENT, live=True)
def graph(context: PageContext) -> Page:
    found = _overview(context)
    keys = {asset["key"] for asset in found["assets"]}
    nodes = tuple((a["key"], a["group"], tuple(dep for dep in a["deps"] if dep in keys)) for a in found["assets"])
    return context.render("graph", layout=layout.lay_out(nodes), size=(layout.WIDTH, layout.HEIGHT), **found)


@page(f"{ENVIRONMENT}/assets", live=True)
def asset_list(context: PageContext) -> Page:
    found = _overview(context)
    found["assets"].sort(key=lambda asset: (CONDITIONS.index(asset["condition"]), asset["key"]))
    return context.render("assets", **found)


ROUTES = (graph, asset_list)
