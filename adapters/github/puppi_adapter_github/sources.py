"""Ready-made GitHub sources. The state keeps each repository's position, so one can be added later."""

from __future__ import annotations

import datetime as dt
import functools
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from puppi import Asset, Ctx, PuppiError, source
from puppi.plugin import suggest
from puppi_adapter_github.client import Client
from puppi_adapter_github.pages import PAGE, STAMP, Fetch, Listing
from puppi_adapter_github.releases import releases
from puppi_adapter_github.repositories import Repositories
from puppi_adapter_http import HttpError

# Lists may lag a little behind an edit.
_LATE = dt.timedelta(minutes=5)
_COLUMNS = {"repo": "string", "id": "string", "updated_at": "timestamptz", "payload": "json"}
_BY_TIME = {"sort": "updated", "direction": "asc"}
_LISTS = {
    "issues": ("issues", {"state": "all", **_BY_TIME}),
    "comments": ("issues/comments", _BY_TIME),
    "review_comments": ("pulls/comments", _BY_TIME),
    "pull_requests": ("pulls", {"state": "all", "sort": "updated", "direction": "desc"}),
}
_WHOLE = ("repositories", "releases")
_log = logging.getLogger("puppi.github")


def resource(
    key: str, name: str, *, connection: str, repo: str | Sequence[str] = (), org: str | None = None, **fields: Any
) -> Asset:
    """Declare a source for the GitHub resource `name`.

    `name` is `issues`, `pull_requests`, `comments`, `review_comments`, `commits`, `repositories` or `releases`. The
    columns are `repo`, `id`, `updated_at`, and the record as `payload`.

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
        known = Repositories(client, repos, org)
        if "repos" not in state:
            ids = known.ids()
            if name not in _WHOLE:
                _follow_renames(ctx, known, ids)
            state["repos"] = list(ids)
        for each in state["repos"]:
            _load(ctx, client, known, name, each)
        state["done"] = state.get("done", {}) | state.pop("reached", {})
        del state["repos"]

    return source(key, run=load, connection=connection, schema=schema, **settings | fields)


def _follow_renames(ctx: Ctx, known: Repositories, ids: dict[str, Any]) -> None:
    """Drop the rows that a repository has under another name than today's, which is then loaded from the start."""
    done, before, names = ctx.state.get("done", {}), ctx.state.get("ids", {}), {id: name for name, id in ids.items()}
    for old in list(done):
        # Release 0.1.0 kept no ids, but GitHub redirects an old name.
        if old not in before:
            before[old] = ids[old] if old in ids else known.id_of(old)
        if (new := names.get(before[old], old)) != old:
            _log.warning("%s is the same repository as %s, so its rows are kept under the second name only.", old, new)
            if ctx.cursor:
                ctx.discard("repo", [old])
            del done[old], before[old]
        elif ids.get(old, before[old]) != before[old]:
            _log.warning("Another repository has taken the name %s. The rows of both are kept under it.", old)
            del done[old]
    ctx.state["ids"] = before | ids


def _load(ctx: Ctx, client: Client, known: Repositories, name: str, repo: str) -> None:
    # Made on first use, so that a resumed attempt asks nothing about a repository that it has finished.
    pager = functools.cache(lambda: _pager(ctx.state, client, name, repo))

    def fetch(place: Any) -> tuple[Any, Any]:
        try:
            return pager()(place)
        except HttpError as error:
            if not (reason := known.why_empty(repo, name, error)):
                raise
            _log.warning("%s was skipped, since %s.", repo, reason)
            ctx.state["reached"].pop(repo, None)
            return [], None

    ctx.process_pages(
        fetch=fetch,
        transform=lambda page: (_row(repo, found) for found in page if name != "issues" or "pull_request" not in found),
    )


def _pager(state: dict[str, Any], client: Client, name: str, repo: str) -> Fetch:
    base, last = f"/repos/{repo}", state.get("done", {}).get(repo)
    # Set before the first page, so that what changes during the paging is read next time.
    reached = state.setdefault("reached", {})
    if name == "repositories":
        return lambda _: ([client.get(base).json()], None)
    if name == "releases":
        return lambda link: (_started(releases(client, repo, link)), None)
    if name == "commits":
        reached[repo] = reached.get(repo) or _head(client, base)
        return _commits(client, base, last, reached[repo])
    reached[repo] = reached.get(repo) or f"{client.now(repo) - _LATE:{STAMP}}"
    path, params = _LISTS[name]
    if name == "pull_requests":
        return _until(Listing(client, f"{base}/{path}", params), last or "")
    return Listing(client, f"{base}/{path}", {**params, "since": last}, by_time=True)


def _started(records: Iterator[Any]) -> Iterator[Any]:
    """Take the first record at once, so that a failure to start is raised here."""
    return itertools.chain(list(itertools.islice(records, 1)), records)


def _until(fetch: Fetch, since: str) -> Fetch:
    """Wrap a pager of pull requests, last edited first, to stop at one older than `since`. Their API has no `since`."""

    def newer(place: Any) -> tuple[list[Any], Any]:
        page, following = fetch(place)
        found = [each for each in page if each["updated_at"] >= since]
        return found, following if len(found) == len(page) else None

    return newer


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
            return client.pager(compare, PAGE, records="commits")
        except HttpError as error:
            # History was rewritten.
            if error.status not in (404, 422):
                raise
    return client.pager(f"{base}/commits", {**PAGE, "sha": head})


def _row(repo: str, found: dict[str, Any]) -> dict[str, Any]:
    updated = found["commit"]["committer"]["date"] if "sha" in found else found.get("updated_at") or found["created_at"]
    return {"repo": repo, "id": str(found.get("sha") or found["id"]), "updated_at": updated, "payload": found}
