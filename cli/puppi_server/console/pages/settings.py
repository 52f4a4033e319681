"""An environment's schedules, bindings and deployments."""

from puppi.errors import NotFound
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.listings import differences

_DEPLOYMENTS = 7


@page(f"{ENVIRONMENT}/settings", live=True)
def settings(context: PageContext) -> Page:
    found, start = context.engine.deployments(), context.number("start") or 0
    deployed = bool(context.settings["deployment"])
    shown = [
        found[index] | {"changes": context.activity.changes(_before(found, index), found[index]["id"])}
        for index in range(start, min(start + _DEPLOYMENTS, len(found)))
    ]
    types = (
        {name: spec.type for name, spec in context.engine.deployment.manifest.connections.items()} if deployed else {}
    )
    return context.render(
        "settings",
        deployments=shown,
        older=start + _DEPLOYMENTS if start + _DEPLOYMENTS < len(found) else None,
        types=types,
        scheduled=[asset for asset in context.engine.assets() if asset["schedule"]] if deployed else [],
    )


@page(f"{ENVIRONMENT}/deployments/{{deployment:str}}")
def deployment(context: PageContext) -> Page:
    found, wanted = context.engine.deployments(), context.request.path_params["deployment"]
    if (index := next((n for n, each in enumerate(found) if each["id"] == wanted), None)) is None:
        raise NotFound(f"There is no deployment {wanted!r}. It may have expired.")
    against = context.get("against") or _before(found, index)
    return context.render(
        "deployment",
        deployment=found[index],
        others=[each for each in found if each["id"] != wanted],
        against=against,
        changes=context.activity.changes(against, wanted),
        files=differences(context.activity.files(against) if against else {}, context.activity.files(wanted)),
    )


def _before(deployments: list[Json], index: int) -> str | None:
    return deployments[index + 1]["id"] if index + 1 < len(deployments) else None


ROUTES = (settings, deployment)
