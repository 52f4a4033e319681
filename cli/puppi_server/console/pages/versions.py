"""One version with its checks and rows, and the difference between two."""

from puppi.errors import NotFound
from puppi_server.console.context import ENVIRONMENT, Page, PageContext, page
from puppi_server.console.pages.assets import preview

_SAMPLES = 25


@page(f"{ENVIRONMENT}/versions/{{number:str}}/{{key:path}}")
def version(context: PageContext) -> Page:
    number, history = context.request.path_params["number"], context.engine.history(context.key)
    if (found := next((each for each in history if each["id"] == number), None)) is None:
        raise NotFound(f"{context.key} has no version {number!r}. Retention may have removed it.")
    latest = next((each for each in history if each["latest"] and each["partition"] == found["partition"]), None)
    return context.render("version", version=found, latest=latest, preview=preview(context, number, None))


@page(f"{ENVIRONMENT}/diff/{{key:path}}")
def diff(context: PageContext) -> Page:
    ids = [each for each in (context.get("a"), context.get("b")) if each]
    return context.render("diff", diff=context.engine.diff(context.key, ids, context.get("partition"), _SAMPLES))


ROUTES = (version, diff)
