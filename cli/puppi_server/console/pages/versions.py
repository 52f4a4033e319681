"""One version with its checks and rows, and the difference between two."""

import contextlib

from puppi.errors import NotFound
from puppi_server.console.context import ENVIRONMENT, Page, PageContext, page
from puppi_server.console.pages.assets import preview

_SAMPLES = 25


@page(f"{ENVIRONMENT}/versions/{{number:str}}/{{key:path}}")
def version(context: PageContext) -> Page:
    return version_page(context, context.request.path_params["number"])


def version_page(context: PageContext, number: str, *, moved: bool = False) -> Page:
    """Show a version. `moved` adds that its release was refused, since the latest had moved."""
    tag = None
    # Read first, so that the form never carries a newer latest than the page shows.
    with contextlib.suppress(NotFound):
        tag = context.engine.release_tag(context.key, number)
    history = context.engine.history(context.key)
    if (found := next((each for each in history if each["id"] == number), None)) is None:
        raise NotFound(f"{context.key} has no version {number!r}. Retention may have removed it.")
    latest = next((each for each in history if each["latest"] and each["partition"] == found["partition"]), None)
    shown = {"version": found, "latest": latest, "tag": tag, "preview": preview(context, number, None)}
    return context.render("version", 409 if moved else 200, moved=moved, **shown)


@page(f"{ENVIRONMENT}/diff/{{key:path}}")
def diff(context: PageContext) -> Page:
    ids = [each for each in (context.get("a"), context.get("b")) if each]
    return context.render("diff", diff=context.engine.diff(context.key, ids, context.get("partition"), _SAMPLES))


ROUTES = (version, diff)
