"""All of an environment's assets, as a graph and as a list."""

from collections import Counter

from puppi.errors import NotFound
from puppi_server.console import layout
from puppi_server.console.conditions import CONDITIONS, assets_of
from puppi_server.console.visits import ENVIRONMENT, Json, Page, Visit, page


def _group(asset: Json) -> str:
    """An asset that names no group is shown with those that share its prefix."""
    prefix, slash, _ = asset["key"].partition("/")
    return str(prefix if slash and asset["group"] == "default" else asset["group"])


def _overview(visit: Visit) -> Json:
    assets = [asset | {"group": _group(asset)} for asset in assets_of(visit)] if visit.settings["deployment"] else []
    if (group := visit.get("group")) and not (assets := [asset for asset in assets if asset["group"] == group]):
        raise NotFound(f"No asset is in the group {group!r}.")
    if focus := visit.get("focus"):
        near = {node["key"] for node in visit.engine.lineage(focus)}
        assets = [asset for asset in assets if asset["key"] in near]
    counts = Counter(asset["condition"] for asset in assets)
    return {
        "assets": assets,
        "counts": {condition: counts[condition] for condition in CONDITIONS},
        "focus": focus,
        "group": group,
    }


@page(ENVIRONMENT, live=True)
def graph(visit: Visit) -> Page:
    found = _overview(visit)
    keys = {asset["key"] for asset in found["assets"]}
    nodes = tuple((a["key"], a["group"], tuple(dep for dep in a["deps"] if dep in keys)) for a in found["assets"])
    return visit.render("graph", layout=layout.lay_out(nodes), size=(layout.WIDTH, layout.HEIGHT), **found)


@page(f"{ENVIRONMENT}/assets", live=True)
def asset_list(visit: Visit) -> Page:
    found = _overview(visit)
    found["assets"].sort(key=lambda asset: (CONDITIONS.index(asset["condition"]), asset["key"]))
    return visit.render("assets", **found)


ROUTES = (graph, asset_list)
