"""A ready-made source for an API's list."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from puppi import Asset, Ctx, PuppiError, raw, source
from puppi.plugin import key_of
from puppi_adapter_http import children, options, resuming
from puppi_adapter_http.client import Client
from puppi_adapter_http.envelopes import plain, whole_number
from puppi_adapter_http.listing import Listing, subject_of
from puppi_adapter_http.options import Paging
from puppi_adapter_http.pages import Pager
from puppi_adapter_http.paths import ABSENT, at

# The key of `ctx.state` that holds the path of `next`, once a page has had it.
_PROVEN = "http_next"
# The key that holds a hash of the path, once that is known to have no page 0.
_FROM_ONE = "http_from_one"
_PAGE_SIZE = re.compile(r"(page)?(limit|size)|perpage|max(results|records)|count|top|take")


def resource(
    key: str,
    path: str,
    *,
    connection: str,
    params: Mapping[str, Any] | None = None,
    paging: Paging | None = None,
    since: str | None = None,
    parent: Asset | str | None = None,
    parent_fields: Mapping[str, str] | None = None,
    **fields: Any,
) -> Asset:
    """Declare a source that loads every page of an API's list, with a checkpoint after each.

    `path` is added to the base URL of the `http` connection `connection`. `params` are the query parameters, and
    `paging` says how the API pages the list. `fields` are those of a source.

    With a `schema` the source has those columns, and otherwise it is raw. With `cursor` it appends, and `since` is the
    parameter that takes the value to resume from.

    With `parent` it loads one list for each row of that asset. `parent_fields` maps names to paths in such a row. Each
    name fills its `{name}` in the request, and is added to the records.
    """
    if since and not fields.get("cursor"):
        raise PuppiError(f"{key!r}: `since` needs `cursor`, the field whose greatest value it is given. Add that.")

    # Its name and the variables that it closes over are in the code version of every such source. They must stay.
    def load(ctx: Ctx) -> None:
        _load(ctx, ctx.connection(connection), path, params or {}, paging or {}, since)

    settings: Any = {"mode": "append" if fields.get("cursor") else "full_refresh", **fields}
    run: Callable[[Ctx], None] = load
    if parent is not None:
        parent_key, names = key_of(parent), parent_fields or {}
        children.check(key, names, path, params or {}, paging or {})
        if since:
            raise PuppiError(
                f"{key!r}: one watermark cannot serve every parent, since a new parent's older records would be "
                "missed. Remove `since`. With `cursor` alone, only new and changed records are added."
            )

        def load_children(ctx: Ctx) -> None:
            open_list = functools.partial(_Remembering, ctx, ctx.connection(connection))
            lists = children.Children(parent_key, names, (path, params or {}, paging or {}), open_list)
            lists.load(ctx, lambda records: _checked(ctx, records))

        run, settings["deps"] = load_children, [*fields.get("deps", ()), parent_key]
    elif parent_fields:
        raise PuppiError(f"{key!r}: `parent_fields` needs `parent`, the asset whose rows have them. Add that.")
    return (source if fields.get("schema") else raw)(key, run=run, connection=connection, **settings)


def _load(ctx: Ctx, client: Any, path: str, params: Mapping[str, Any], paging: Paging, since: str | None) -> None:
    options.check(paging)
    start = resuming.start_of(ctx)
    if since:
        params, paging = options.with_parameter(params, paging, since, start)
    # With `since`, the next run would not go back for a record that this one missed.
    if ctx.cursor and paging.get("overlap", bool(since)) is True:
        paging = {**paging, "overlap": [*ctx.primary_key, ctx.cursor] if ctx.primary_key else True}
    pager, first_page = _Remembering(ctx, client, path, params, paging), list[Any]()

    def fetch(position: Any) -> tuple[list[Any], Any]:
        records, following = pager(position)
        if since:
            resuming.note(ctx, start, records, pager.date)
        if position is None and ctx.cursor_from is None:
            first_page.extend(records)
        if position is None and following is None and (doubt := _doubt(ctx, params, paging, len(records))):
            ctx.log(f"{subject_of(path)} {doubt}", "warn")
        return records, following

    ctx.process_pages(fetch=fetch, transform=lambda records: _checked(ctx, records))
    resuming.finish(ctx)
    if first_page and paging.get("style") == "page" and "start" not in paging and isinstance(client, Client):
        _check_start(ctx, Listing(client, path, params, paging), first_page, path.partition("?")[0])


def _check_start(ctx: Ctx, listing: Listing, first_page: list[Any], path: str) -> None:
    """Warn if there is a page 0 before page 1. An API that has none is asked only once."""
    if ctx.state.get(_FROM_ONE) == (known := hashlib.sha256(path.encode()).hexdigest()[:12]):
        return
    records = []
    # Most APIs refuse that page, or take it for the first.
    with contextlib.suppress(PuppiError):
        records = listing.read(0).records
    if records and not any(record in records for record in first_page):
        listing.warn(
            "start",
            "has a page 0 with other records than page 1, and those were not loaded. Set the paging option `start` "
            "to 0, or to 1 if that is its first page.",
        )
    else:
        ctx.state[_FROM_ONE] = known


class _Remembering:
    """A pager that notes in `ctx.state` that `next` exists. Many APIs leave it out of a short run's only page."""

    def __init__(self, ctx: Ctx, client: Any, path: str, params: Mapping[str, Any], paging: Paging) -> None:
        self._ctx, self._next, self._fetch = ctx, paging.get("next"), client.pager(path, params, **paging)
        self._pager = self._fetch if isinstance(self._fetch, Pager) else None
        if self._pager and _PROVEN in ctx.state:
            self._pager.notes.proven.add(ctx.state[_PROVEN])

    def __call__(self, position: Any) -> tuple[list[Any], Any]:
        records, following = self._fetch(position)
        if self._pager and self._next in self._pager.notes.proven:
            self._ctx.state[_PROVEN] = self._next
        return records, following

    @property
    def date(self) -> str | None:
        return self._pager.date if self._pager else None


def _doubt(ctx: Ctx, params: Mapping[str, Any], paging: Paging, count: int) -> str | None:
    """Say what is odd about a list that was only one page."""
    if not count:
        return None if ctx.cursor_from is not None else "gave no records at all."
    for name, value in {**params, **paging.get("body", {})}.items():
        is_size = _PAGE_SIZE.fullmatch(plain(name)) and whole_number(value) == count
        if is_size and not paging.keys() & {"style", "next", "has_more", "total", "query"}:
            return (
                f"gave exactly the {count:,} records that `{name}` asks for, and no next link, so there may be more. "
                "Set the paging option `style`."
            )
    return None


def _checked(ctx: Ctx, records: list[Any]) -> list[Any]:
    if ctx.cursor and records and all(at(record, ctx.cursor) is ABSENT for record in records):
        names = ", ".join(map(str, list(records[0])[:12])) if isinstance(records[0], dict) else "no fields"
        raise PuppiError(
            f"No record of a page has the cursor {ctx.cursor!r}. The first has: {names}. Correct `cursor`, which may "
            "be a dotted path."
        )
    return records
