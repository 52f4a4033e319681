"""An environment's schedules, bindings and deployments."""

from puppi.errors import NotFound
from puppi_server.console.listings import differences
from puppi_server.console.visits import ENVIRONMENT, Json, Page, Visit, page

_DEPLOYMENTS = 7


@page(f"{ENVIRONMENT}/settings", live=True)
def settings(visit: Visit) -> Page:
    found, start = visit.engine.deployments(), visit.number("start") or 0
    deployed = bool(visit.settings["deployment"])
    shown = [
        found[index] | {"changes": visit.activity.changes(_before(found, index), found[index]["id"])}
        for index in range(start, min(start + _DEPLOYMENTS, len(found)))
    ]
    types = {name: spec.type for name, spec in visit.engine.deployment.manifest.connections.items()} if deployed else {}
    return visit.render(
        "settings",
        deployments=shown,
        older=start + _DEPLOYMENTS if start + _DEPLOYMENTS < len(found) else None,
        types=types,
        scheduled=[asset for asset in visit.engine.assets() if asset["schedule"]] if deployed else [],
    )


@page(f"{ENVIRONMENT}/deployments/{{deployment:str}}")
def deployment(visit: Visit) -> Page:
    found, wanted = visit.engine.deployments(), visit.request.path_params["deployment"]
    if (index := next((n for n, each in enumerate(found) if each["id"] == wanted), None)) is None:
        raise NotFound(f"There is no deployment {wanted!r}. It may have expired.")
    against = visit.get("against") or _before(found, index)
    return visit.render(
        "deployment",
        deployment=found[index],
        others=[each for each in found if each["id"] != wanted],
        against=against,
        changes=visit.activity.changes(against, wanted),
        files=differences(visit.activity.files(against) if against else {}, visit.activity.files(wanted)),
    )


def _before(deployments: list[Json], index: int) -> str | None:
    return deployments[index + 1]["id"] if index + 1 < len(deployments) else None


ROUTES = (settings, deployment)
