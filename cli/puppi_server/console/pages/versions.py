"""One version with its checks and rows, and the difference between two."""

from puppi.errors import NotFound
from puppi_server.console.pages.assets import preview
from puppi_server.console.visits import ENVIRONMENT, Page, Visit, page

_SAMPLES = 25


@page(f"{ENVIRONMENT}/versions/{{number:str}}/{{key:path}}")
def version(visit: Visit) -> Page:
    number, history = visit.request.path_params["number"], visit.engine.history(visit.key)
    if (found := next((each for each in history if each["id"] == number), None)) is None:
        raise NotFound(f"{visit.key} has no version {number!r}. Retention may have removed it.")
    latest = next((each for each in history if each["latest"] and each["partition"] == found["partition"]), None)
    return visit.render("version", version=found, latest=latest, preview=preview(visit, number, None))


@page(f"{ENVIRONMENT}/diff/{{key:path}}")
def diff(visit: Visit) -> Page:
    ids = [each for each in (visit.get("a"), visit.get("b")) if each]
    return visit.render("diff", diff=visit.engine.diff(visit.key, ids, visit.get("partition"), _SAMPLES))


ROUTES = (version, diff)
