"""What a preview has changed, and its promotion."""

from puppi import PuppiError
from puppi_cli.changes import headline, remarks
from puppi_server.console.context import ENVIRONMENT, Json, Page, PageContext, page
from puppi_server.console.responses import redirect

_SAMPLES = 20


def _promote(context: PageContext, *, dry_run: bool) -> Json:
    base = context.settings["base"]
    # `puppi dev` deploys each save, so that is the working tree, which a promotion must not leave behind.
    if base and context.workspace.is_local:
        expected = context.administration.environment(base)["deployment"]
    else:
        expected = context.settings["deployment"]
    return context.backend.previews.promote(context.environment, dry_run=dry_run, deployment=expected)


@page(f"{ENVIRONMENT}/changes")
def changes(context: PageContext) -> Page:
    return _changes_page(context, moved=False)


def _changes_page(context: PageContext, *, moved: bool) -> Page:
    # First, so that it is never newer than what the page shows.
    seal = _seal(context)
    report = context.backend.previews.changes(context.environment, _SAMPLES)
    try:
        promotion, refusal = _promote(context, dry_run=True), None
    except PuppiError as error:
        promotion, refusal = None, context.workspace.redactor.text(str(error))
    return context.render(
        "changes",
        409 if moved else 200,
        report=report,
        headline=headline(report, str),
        remarks=list(remarks(report, "`{}`".format)),
        promotion=promotion,
        same_code=context.administration.environment(report["base"])["deployment"] == context.settings["deployment"],
        refusal=refusal,
        seal=seal,
        moved=moved,
    )


def _seal(context: PageContext) -> str:
    """Return a value that changes with the preview's code, and with each of its runs."""
    runs = context.engine.runs(1)
    return f"{context.settings['deployment']}-{runs[0]['id'] if runs else ''}"


@page(f"{ENVIRONMENT}/promote", "admin", "POST")
def promote(context: PageContext) -> Page:
    if context.settings["base"] and context.get("seal") != _seal(context):
        return _changes_page(context, moved=True)
    report = _promote(context, dry_run=False)
    return redirect(f"/env/{report['base']}/runs/{report['run']}")


ROUTES = (changes, promote)
