"""One version with its checks and rows, and the difference between two."""

from puppi import PuppiError
from puppi.engine.reports.choices import VersionChoices
from puppi_server.console.context import ENVIRONMENT, Page, PageContext, page
from puppi_server.console.pages.assets import preview

SAMPLES = 100
_KINDS = ("changed", "added", "removed")


def _choices(context: PageContext) -> VersionChoices:
    return VersionChoices(context.workspace, context.engine.deployment.manifest, context.key)


@page(f"{ENVIRONMENT}/versions/{{number:str}}/{{key:path}}")
def version(context: PageContext) -> Page:
    return version_page(context, context.request.path_params["number"])


def version_page(context: PageContext, number: str, *, moved: bool = False) -> Page:
    """Show a version. `moved` adds that its release was refused, since the latest had moved."""
    found = _choices(context).version(number)
    return context.render(
        "version", 409 if moved else 200, moved=moved, version=found, preview=preview(context, number)
    )


@page(f"{ENVIRONMENT}/diff/{{key:path}}")
def diff(context: PageContext) -> Page:
    ids, start = [each for each in (context.get("a"), context.get("b")) if each], context.number("start") or 0
    if (kind := context.get("kind")) not in (None, *_KINDS):
        raise PuppiError(f"`kind` must be one of {', '.join(_KINDS)}.")
    found, choices = context.engine.diff(context.key, ids, context.partition, SAMPLES, skip=start), _choices(context)
    sides = {side: choices.version(found[side]) for side in ("from", "to")}
    return context.render("diff", diff=found, sides=sides, kinds=[kind] if kind else _KINDS, start=start, size=SAMPLES)


ROUTES = (version, diff)
