"""An environment's schedules, bindings, previews and deployments."""

from puppi.errors import NotFound
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.listings import differences

_ACTIVATIONS, _OTHERS = 7, 20


@page(f"{ENVIRONMENT}/settings", live=True)
def settings(context: PageContext) -> Page:
    activations, start = context.activity.activations(), context.number("start") or 0
    shown = [
        each | {"changes": context.activity.changes(each["previous"], each["id"])}
        for each in activations[start : start + _ACTIVATIONS]
    ]
    engine, deployed = context.engine, bool(context.settings["deployment"])
    return context.render(
        "settings",
        activations=shown,
        older=start + _ACTIVATIONS if start + _ACTIVATIONS < len(activations) else None,
        others=[each for each in engine.deployments() if not each["activated_at"]][:_OTHERS],
        previews=context.administration.previews(context.environment),
        types={name: spec.type for name, spec in engine.deployment.manifest.connections.items()} if deployed else {},
        scheduled=[asset for asset in engine.assets() if asset["schedule"]] if deployed else [],
        has_facts=deployed and bool(engine.keys_with_facts()),
    )


@page(f"{ENVIRONMENT}/deployments/{{deployment:str}}")
def deployment(context: PageContext) -> Page:
    known = {each["id"]: each for each in context.engine.deployments()}
    wanted = context.request.path_params["deployment"]
    if wanted not in known:
        raise NotFound(f"There is no deployment {wanted!r}. It may have expired.")
    against, why = _against(context, known[wanted])
    if context.get("against") not in (None, against):
        against, why = context.get("against"), ""
    return context.render(
        "deployment",
        deployment=known[wanted],
        others=[each for each in known if each != wanted],
        against=against,
        why=why,
        changes=context.activity.changes(against, wanted),
        files=differences(context.activity.files(against) if against else {}, context.activity.files(wanted)),
    )


def _against(context: PageContext, found: Json) -> tuple[str | None, str]:
    """Choose the deployment to compare one with, and say why."""
    if last := next((each for each in context.activity.activations() if each["id"] == found["id"]), None):
        previous = last["previous"]
        return previous, "which it replaced when it last became active" if previous else "since it was the first"
    if found["active"]:
        return None, "since there is no record of what it replaced"
    active = context.settings["deployment"]
    return active, "which is active now" if active else "since none is active"


ROUTES = (settings, deployment)
