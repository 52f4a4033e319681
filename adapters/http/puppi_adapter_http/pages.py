"""Pagination of an API's lists, which never takes an error for the last page."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from puppi import PuppiError
from puppi.plugin import json_number, suggest

if TYPE_CHECKING:
    import httpx

_STYLES = ("link", "cursor", "offset", "page")
_MAX_EMPTY_PAGES = 100
_ABSENT: Any = object()


class Paging(TypedDict, total=False):
    """The options that say how an API pages a list.

    Paths are dotted, into the response's JSON: `meta.next`, or `data.-1.id` for the last record's id.
    """

    style: Literal["link", "cursor", "offset", "page"]
    # The path of the list of records. Default: the response itself, or its only list.
    records: str
    # For `cursor`, the path of the next cursor. For `link`, that of the next URL, in place of the Link header.
    next: str
    # The query parameter that takes the cursor, offset or page number. Default: the style's name.
    param: str
    # The first offset or page number. Default: 0 and 1.
    start: int
    # The paths of a flag that more pages follow, and of the count of all records.
    has_more: str
    total: str
    headers: Mapping[str, str]


class _Getter(Protocol):
    """The part of the HTTP client that paging uses."""

    def get(
        self, path: str, params: Mapping[str, Any] | None = None, *, headers: Mapping[str, str] | None = None
    ) -> httpx.Response: ...

    def without_credentials(self, url: httpx.URL) -> str: ...


class Pager:
    """A function that fetches one page, and returns its records and the position of the next.

    Call it with None, and then with each position that it returns, until that is None.
    """

    def __init__(self, client: _Getter, path: str, params: Mapping[str, Any], paging: Paging) -> None:
        for name in paging.keys() - Paging.__optional_keys__:
            raise PuppiError(f"Paging has no option `{name}`.{suggest(name, Paging.__optional_keys__)}")
        self._client, self._path, self._params, self._paging = client, path, params, paging
        self._style = paging.get("style", "link")
        if self._style not in _STYLES:
            raise PuppiError(f"There is no paging style {self._style!r}.{suggest(self._style, _STYLES)}")
        if self._style == "cursor" and "next" not in paging:
            raise PuppiError('style="cursor" needs `next`: the path of the next cursor in a response. Add it.')
        self._seen: set[bytes] = set()
        self._empty, self._count, self._from_start = 0, 0, False

    def __call__(self, position: Any) -> tuple[list[Any], Any]:
        paging, numbered = self._paging, self._style in ("offset", "page")
        if position is None:
            self._seen, self._count, self._from_start = set(), 0, True
            position = paging.get("start", int(self._style == "page")) if numbered else None
        if self._style == "link" and position is not None:
            response = self._client.get(position, headers=paging.get("headers"))
        else:
            params = (
                {**self._params, paging.get("param", self._style): position} if position is not None else self._params
            )
            response = self._client.get(self._path, params, headers=paging.get("headers"))
        body = self._parse(response)
        records = self._records(body)
        self._count += len(records)
        self._empty = 0 if records else self._empty + 1
        more = self._required(body, "has_more") if "has_more" in paging else None
        following = None if more is not None and not more else self._next_position(response, body, records, position)
        if following is None and more:
            raise self._error("says that more pages follow, and gives no way to them. Check `next`.")
        if following is None or (not records and following == position and not more):
            self._expect_total(body)
            return records, None
        # With numbered pages, only the records show that the API is ignoring the number.
        mark = hashlib.blake2b(ascii(records if numbered else following).encode(), digest_size=12).digest()
        if (
            following == position
            or (mark in self._seen and (records or not numbered))
            or self._empty > _MAX_EMPTY_PAGES
        ):
            raise self._error("repeats itself, so paging would never end. Check `param`, `next` and `has_more`.")
        self._seen.add(mark)
        return records, following

    def _next_position(self, response: httpx.Response, body: Any, records: list[Any], position: Any) -> Any:
        if self._style in ("offset", "page"):
            # A short page is not the last: many APIs cap a page below the size that is asked for.
            finished = (
                "total" in self._paging and self._from_start and self._count >= int(self._required(body, "total"))
            )
            return None if finished or not records else position + (len(records) if self._style == "offset" else 1)
        found = _at(body, self._paging["next"]) if "next" in self._paging else response.links.get("next", {}).get("url")
        if found is _ABSENT or found in (None, "") or found is False:
            return None
        return self._client.without_credentials(response.url.join(found)) if self._style == "link" else found

    def _expect_total(self, body: Any) -> None:
        if "total" in self._paging and self._from_start and self._count < (total := int(self._required(body, "total"))):
            raise self._error(
                f"gave {self._count:,} records of the {total:,} that it counts. Run again, or ask for fewer."
            )

    def _parse(self, response: httpx.Response) -> Any:
        try:
            return json.loads(response.content, parse_float=json_number) if response.status_code != 204 else []
        except (ValueError, RecursionError):
            raise self._error(
                f"gave {response.headers.get('content-type', 'a page')} that is not JSON. Check its URL."
            ) from None

    def _records(self, body: Any) -> list[Any]:
        if "records" in self._paging:
            found = self._required(body, "records")
        else:
            lists = [value for value in body.values() if isinstance(value, list)] if isinstance(body, dict) else [body]
            found = lists[0] if len(lists) == 1 else None
        if not isinstance(found, list):
            raise self._error(
                "gave no one list of records. Set `records` to its "
                f"path.{suggest('', body if isinstance(body, dict) else ())}"
            )
        return found

    def _required(self, body: Any, option: Literal["records", "has_more", "total"]) -> Any:
        path = self._paging[option]
        if (found := _at(body, path)) is _ABSENT:
            raise self._error(
                f"gave a page with no {path!r}. Check "
                f"`{option}`.{suggest(path, body if isinstance(body, dict) else ())}"
            )
        return found

    def _error(self, what: str) -> PuppiError:
        return PuppiError(f"The API at {self._path.partition('?')[0] or 'the base URL'} {what}")


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in filter(None, path.split(".")):
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            return _ABSENT
    return value
