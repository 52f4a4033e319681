"""Ready-made GitHub sources. The state keeps each repository's position, so one can be added later."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from typing import Any

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import suggest
from puppi_adapter_github.client import Client
from puppi_adapter_http import HttpError

_PAGE = {"per_page": 100}
# Lists may lag a little behind an edit.
_LATE = dt.timedelta(minutes=5)
_COLUMNS = {"repo": "string", "id": "string", "updated_at": "timestamptz", "payload": "json"}
# Sorted by creation, an edit made during the paging moves nothing from one page to another.
_STEADY = {"sort": "created", "direction": "asc"}
_LISTS = {
    "issues": ("issues", {"state": "all", **_STEADY}),
    "comments": ("issues/comments", _STEADY),
    "review_comments": ("pulls/comments", _STEADY),
    "pull_requests": ("pulls", {"state": "all", "sort": "updated", "direction": "desc"}),
}
_WHOLE = ("repositories", "releases")
Fetch = Callable[[Any], tuple[list[Any], Any]]


def resource(
    key: str, name: str, *, connection: str, repo: str | Sequence[str] = (), org: str | None = None, **fields: Any
) -> Asset:
    """Declare a source for the GitHub resource `name`, such as `issues` or `commits`.

    `repo` is `owner/name`, or a list of those. `org` adds all of an organization's repositories. `fields` are those of
    a source.
    """
    names, repos = (*_LISTS, "commits", *_WHOLE), [repo] if isinstance(repo, str) else list(repo)
    if name not in names:
        raise PuppiError(f"GitHub has no resource {name!r} here.{suggest(name, names)}")
    if not (repos or org) or not all(
        re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", each) for each in (*repos, f"{org or 'x'}/x")
    ):
        raise PuppiError(f'{key!r} needs repo="owner/name", a list of those, or org="name".')
    schema = {"columns": [{"name": column, "type": kind} for column, kind in _COLUMNS.items()]}
    # Keyed whole copies would fail on a record that paging gives twice.
    settings: Any = {} if name in _WHOLE else {"mode": "append", "cursor": "updated_at", "primary_key": ["repo", "id"]}

    def load(ctx: Ctx) -> None:
        client, state = ctx.connection(connection), ctx.state
        if "repos" not in state:
            listed = client.paginate(f"/orgs/{org}/repos", {**_PAGE, **_STEADY}) if org else ()
            state["repos"] = list(dict.fromkeys([*repos, *(found["full_name"] for found in listed)]))
        for each in state["repos"]:
            _load(ctx, client, name, each)
        state["done"] = state.get("done", {}) | state.pop("reached", {})
        del state["repos"]

    return source(key, run=load, connection=connection, schema=schema, **settings | fields)


def _load(ctx: Ctx, client: Client, name: str, repo: str) -> None:
    base, last = f"/repos/{repo}", ctx.state.get("done", {}).get(repo)
    # Set before the first page, so that what changes during the paging is read next time.
    reached = ctx.state.setdefault("reached", {})
    fetch: Fetch
    if name == "repositories":
        fetch = lambda _: ([client.get(base).json()], None)  # noqa: E731
    elif name == "releases":
        fetch = _once_each(client.pager(f"{base}/releases", _PAGE))
    elif name == "commits":
        reached[repo] = reached.get(repo) or _head(client, base)
        fetch = _commits(client, base, last, reached[repo])
    else:
        reached[repo] = reached.get(repo) or f"{client.now(repo) - _LATE:%Y-%m-%dT%H:%M:%SZ}"
        path, params = _LISTS[name]
        fetch = client.pager(f"{base}/{path}", {**_PAGE, **params, "since": None if name == "pull_requests" else last})
        fetch = _until(fetch, last) if name == "pull_requests" and last else fetch
    ctx.process_pages(
        fetch=fetch,
        transform=lambda page: [_row(repo, found) for found in page if name != "issues" or "pull_request" not in found],
    )


def _until(fetch: Fetch, since: str) -> Fetch:
    """Wrap a pager of pull requests, last edited first, to stop at one older than `since`. Their API has no `since`."""

    def newer(place: Any) -> tuple[list[Any], Any]:
        page, following = fetch(place)
        found = [each for each in page if each["updated_at"] >= since]
        return found, following if len(found) == len(page) else None

    return newer


def _once_each(fetch: Fetch) -> Fetch:
    """Wrap a pager to skip repeats: in a list that is newest first, a new record pushes a read one to the next page."""
    seen: set[int] = set()

    def unseen(place: Any) -> tuple[list[Any], Any]:
        page, following = fetch(place)
        found = [each for each in page if each["id"] not in seen]
        seen.update(each["id"] for each in found)
        return found, following

    return unseen


def _head(client: Client, base: str) -> str | None:
    try:
        return next((commit["sha"] for commit in client.get(f"{base}/commits", {"per_page": 1}).json()), None)
    except HttpError as error:
        # What an empty repository gives.
        if error.status != 409:
            raise
        return None


def _commits(client: Client, base: str, last: str | None, head: str | None) -> Fetch:
    """Make a pager of the commits from `last` to `head`. Dates would miss the older commits that a merge brings in."""
    if head in (None, last):
        return lambda _: ([], None)
    if last:
        try:
            client.get(compare := f"{base}/compare/{last}...{head}", {"per_page": 1})
            return client.pager(compare, _PAGE, records="commits")
        except HttpError as error:
            # History was rewritten.
            if error.status not in (404, 422):
                raise
    return client.pager(f"{base}/commits", {**_PAGE, "sha": head})


def _row(repo: str, found: dict[str, Any]) -> dict[str, Any]:
    updated = found["commit"]["committer"]["date"] if "sha" in found else found.get("updated_at") or found["created_at"]
    return {"repo": repo, "id": str(found.get("sha") or found["id"]), "updated_at": updated, "payload": found}
