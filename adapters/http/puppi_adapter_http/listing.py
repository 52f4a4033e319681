"""Requests one page of a list, and reads its records and the way to the next. It never takes an error for a page."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

from puppi import PuppiError, TransientError
from puppi.plugin import json_number, suggest
from puppi_adapter_http import envelopes, graphql, options, urls
from puppi_adapter_http.envelopes import Envelope
from puppi_adapter_http.links import next_link
from puppi_adapter_http.notes import Notes
from puppi_adapter_http.options import Paging
from puppi_adapter_http.paths import ABSENT, at

if TYPE_CHECKING:
    import httpx

_NUMBERING = re.compile(r"(page)?(offset|number|num|no|index)|page|p|skip|start(at|index)?|from")
_MAX_QUOTE = 2000


class Sender(Protocol):
    """The part of the HTTP client that paging uses."""

    _notes: Notes

    def get(
        self, path: str, params: Mapping[str, Any] | None = None, *, headers: Mapping[str, str] | None = None
    ) -> httpx.Response: ...

    def post(
        self, path: str = "", json: Any = None, params: Mapping[str, Any] | None = None, **options: Any
    ) -> httpx.Response: ...

    def _withheld(self, url: httpx.URL) -> httpx.URL: ...


@attrs.frozen
class Page:
    """One answer. A place is what asks for a page: a URL, a cursor or a number."""

    place: Any
    records: list[Any]
    following: Any = None
    # What the API gives at `has_more` and `total`.
    more: bool | None = None
    total: int | None = None
    envelope: Envelope = attrs.field(factory=lambda: Envelope(None, "", {}))
    # The server's clock.
    date: str | None = None


class Listing:
    """One list of an API."""

    def __init__(self, client: Sender, path: str, params: Mapping[str, Any], paging: Paging) -> None:
        options.check(paging)
        self._client, self._path, self._params = client, path, params
        self.paging, self.notes, self.style = paging, client._notes, options.style_of(paging)
        self.is_numbered = self.style in ("offset", "page")
        self.first = paging.get("start", int(self.style == "page")) if self.is_numbered else None
        self._param = paging.get("param", self.style)
        if self.style == "graphql":
            graphql.expect_reads(paging["query"])
            self._param = paging.get("param") or graphql.cursor_variable(paging["query"])
            graphql.expect_variable(paging["query"], self._param.partition(".")[0])
        self._subject = subject_of(path)
        self._list_name: str | None = None

    def read(self, place: Any) -> Page:
        response = self._request(place)
        if response.status_code == 204:
            return Page(place, [], total=0 if place == self.first else None)
        body = self._parse(response)
        self._expect_no_error(body)
        if self.style == "graphql":
            return self._connection(place, body, response)
        path, records = self._records(body)
        if response.status_code == 202 and not records:
            raise TransientError(f"{self._subject} gave 202 and no records, so it has not finished. Run again later.")
        envelope = Envelope(body, path, response.headers)
        more = self._more(body)
        if more is False or self.style == "single":
            following = None
        elif self.is_numbered:
            # A short page is not the last: many APIs cap a page below the size that is asked for.
            following = place + (len(records) if self.style == "offset" else 1) if records else None
        else:
            following = self._following(response, body, envelope)
        return Page(place, records, following, more, self._total(body), envelope, response.headers.get("date"))

    def counts_records(self, place: Any) -> bool:
        """Return whether a place is a count from the start of the list, so that a change before it moves records."""
        if self.style == "link" and isinstance(place, str):
            pairs = [(urls.name_of(pair), urls.value_of(pair)) for pair in place.partition("?")[2].split("&")]
        else:
            pairs = [(self._param.rpartition(".")[2], place)]
        return self.is_numbered or any(
            _NUMBERING.fullmatch(envelopes.plain(name)) and envelopes.whole_number(value) is not None
            for name, value in pairs
        )

    def error(self, what: str, kind: type[PuppiError] = PuppiError) -> PuppiError:
        return kind(f"{self._subject} {what}")

    def warn(self, topic: str, what: str) -> None:
        self.notes.warn(topic, self._subject, what)

    def _request(self, place: Any) -> httpx.Response:
        path, params, paging = self._path, self._params, self.paging
        if place is not None and self.style == "link":
            path, params = place, {}
        elif place is not None:
            params, paging = options.with_parameter(params, paging, self._param, place)
        body = {"query": paging["query"], "variables": paging.get("variables", {})} if "query" in paging else None
        if (sent := paging.get("body", body)) is None:
            return self._client.get(path, params, headers=paging.get("headers"))
        sent = json.loads(urls.json_text(sent, "The request's body"))
        return self._client.post(path, sent, params, headers=paging.get("headers"), reads=True)

    def _parse(self, response: httpx.Response) -> Any:
        try:
            return json.loads(response.content, parse_float=json_number)
        except UnicodeDecodeError:
            raise self.error("gave text that is not Unicode, as JSON must be. Ask it for UTF-8.") from None
        except (ValueError, RecursionError):
            if not response.content.strip():
                raise self.error("gave a status of success and nothing else. Run again.", TransientError) from None
            raise self.error(
                f"gave {response.headers.get('content-type', 'a page')} that is not JSON. Check its URL."
            ) from None

    def _expect_no_error(self, body: Any) -> None:
        paging = self.paging
        if path := paging.get("error"):
            if (found := at(body, path)) is not ABSENT and envelopes.is_error(found):
                raise self.error(f"gave an error{_quoted(found)}. Check the request and the credentials.")
            return
        if "error" in paging:
            return
        named = {paging.get("records", "").partition(".")[0], self._own_name()}
        rest = {k: v for k, v in body.items() if not (k in named and type(v) is list)} if type(body) is dict else body
        if not (failure := envelopes.failure_in(rest) or self._refusal_in(body)):
            return
        key, is_outright = failure
        has_records = self._has_records(body)
        # In GraphQL an error leaves holes in the data.
        is_graphql = "query" in paging or (key == "errors" and isinstance(paging.get("body", {}).get("query"), str))
        said = _quoted(body if not has_records else None) or _quoted({key: at(body, key)})
        hint = "" if is_graphql else " If that is no error, set the paging option `error` to False."
        if is_outright or is_graphql or not has_records:
            lacks = "" if is_graphql or "records" in paging or self._lists(body) else " and no one list of records"
            raise self.error(f"gave a status of success, with an error{lacks}{said}. Check the request.{hint}")
        self.warn("error", f"gave an error beside its records, so some may be missing{said}.{hint}")

    def _refusal_in(self, body: Any) -> tuple[str, bool] | None:
        """Return the key of a remark such as "Rate limit exceeded" that comes in place of records."""
        if self.style == "graphql" or not (remark := Envelope(body, "", {}).message()):
            return None
        return (remark.path, True) if envelopes.is_refusal(remark) and not self._has_records(body) else None

    def _has_records(self, body: Any) -> bool:
        """Return whether a body that may report an error has records too."""
        if "records" in self.paging:
            return isinstance(found := at(body, self.paging["records"]), list) and bool(found)
        own = (self._own_name(), self._list_name)
        return any(body[name] for name in self._lists(body) if name in own or not envelopes.is_explanation(name))

    def _own_name(self) -> str:
        """Return the last part of the list's path. A list of errors may be just what `/errors` is for."""
        return self._path.partition("?")[0].rstrip("/").rpartition("/")[2].removesuffix(".json")

    def _lists(self, body: Any) -> list[str]:
        """Return the keys of the lists that may be the records."""
        lists = [key for key, value in body.items() if isinstance(value, list)] if isinstance(body, dict) else []
        others = [key for key in lists if not envelopes.is_remarks(key) or key == self._own_name()]
        only_warnings = lists == ["warnings"] and body["warnings"]
        return others or (lists if only_warnings or self.paging.get("error") is False else [])

    def _records(self, body: Any) -> tuple[str, list[Any]]:
        if "records" in self.paging:
            path, found = self.paging["records"], self._required(body, "records")
        elif len(lists := self._lists(body)) == 1:
            path, found = lists[0], body[lists[0]]
            if (usual := self._list_name or path) != path:
                raise self.error(f"gave {usual!r} on one page, and only {path!r} on another{_quoted(body)}. Run again.")
            self._list_name = path
        else:
            path, found = "", body
        if not isinstance(found, list):
            raise self.error(f"gave no one list of records. Set `records` to its path.{suggest('', _keys(body))}")
        return path, found

    def _more(self, body: Any) -> bool | None:
        if "has_more" not in self.paging:
            return None
        return bool(found := self._required(body, "has_more")) and str(found).lower() not in ("false", "0", "no")

    def _total(self, body: Any) -> int | None:
        """Some APIs count on the first page alone, so it is for the pager to miss a total."""
        if "total" not in self.paging or (found := at(body, self.paging["total"])) in (ABSENT, None):
            return None
        if (total := envelopes.whole_number(found)) is None:
            raise self.error(f"gave no count at {self.paging['total']!r}{_quoted(found)}. Check `total`.")
        return total

    def _following(self, response: httpx.Response, body: Any, envelope: Envelope) -> Any:
        found: Any
        if "next" not in self.paging:
            found = self._link(response) or self._link_in_body(response, envelope)
        elif (found := at(body, self.paging["next"], null_is_absent=False)) is not ABSENT:
            self.notes.proven.add(self.paging["next"])
        if found is ABSENT or found in (None, "") or found is False:
            return None
        return self._url(response, found) if self.style == "link" else found

    def _link(self, response: httpx.Response) -> str | None:
        try:
            return next_link(response.headers.get_list("link"))
        except ValueError:
            raise self.error("gave a Link header that cannot be read. Page it by another `style`.") from None

    def _link_in_body(self, response: httpx.Response, envelope: Envelope) -> str | None:
        """Return the next URL of an API that does not page by the Link header, if there is no doubt which it is."""
        links = envelope.next_urls()
        if (
            not links
            or envelope.flag(more=False)
            or re.search(r"(?i)prev|first|last", response.headers.get("link", ""))
        ):
            return None
        targets = {self._url(response, link.value) for link in links}
        if len(targets) > 1 or not urls.same_origin(response.url, targets.pop()):
            return None
        self.warn(
            "link",
            f"gives a next link at {links[0].path!r}, which is followed. To confirm that, set the paging option "
            f'next={links[0].path!r}. For the first page alone, set style="single".',
        )
        return str(links[0].value)

    def _url(self, response: httpx.Response, link: Any) -> str:
        import httpx

        try:
            url = urls.resolve(response.url, link["href"] if isinstance(link, dict) else link)
        except (KeyError, TypeError, httpx.InvalidURL):
            raise self.error('gave a next link that is no URL. If it is a cursor, set style="cursor".') from None
        if "body" in self.paging and urls.origin(url) != urls.origin(response.url):
            raise self.error(f"gave a next link to {url.host}, which would expose the request's body. Check `next`.")
        return str(self._client._withheld(url))

    def _connection(self, place: Any, body: Any, response: httpx.Response) -> Page:
        chosen = self.paging.get("records", "")
        paths = [path for path in graphql.connections(body) if not chosen or f"{chosen}.".startswith(f"{path}.")]
        if len(paths) != 1:
            raise self.error(
                "gave no one connection. Select `pageInfo { hasNextPage endCursor }`, check that what holds it "
                f"exists, and set `records` if there are several.{suggest(chosen, graphql.connections(body))}"
            )
        connection = at(body, paths[0])
        name = chosen.removeprefix(paths[0]).lstrip(".") or ("nodes" if "nodes" in connection else "edges")
        more, records = at(connection, "pageInfo.hasNextPage"), at(connection, name)
        if not isinstance(more, bool) or not isinstance(records, list):
            raise self.error(f"gave no `nodes`, `edges` or `pageInfo.hasNextPage` in {paths[0]!r}. Select them.")
        cursors = (at(connection, path) for path in ("pageInfo.endCursor", "edges.-1.cursor"))
        if (following := next((each for each in cursors if each not in (ABSENT, None)), None)) is None and more:
            raise self.error(f"says that more pages follow, and gives no `endCursor` in {paths[0]!r}. Select it.")
        if inner := graphql.cut_short(records):
            self.warn("inner", f"gave only the first page of {inner!r} in a record. Load that as a child resource.")
        records = graphql.nodes(records) if name == "edges" and not chosen.endswith(".edges") else records
        envelope = Envelope(connection, name, {})
        return Page(
            place, records, following if more else None, more, self._total(body), envelope, response.headers.get("date")
        )

    def _required(self, body: Any, option: Literal["records", "has_more"]) -> Any:
        path = self.paging[option]
        if (found := at(body, path)) is ABSENT:
            raise self.error(f"gave a page with no {path!r}. Check `{option}`.{suggest(path, _keys(body))}")
        return found


def subject_of(path: str) -> str:
    """Name a list at the start of a message, without its query."""
    return f"The API at {path.partition('?')[0] or 'the base URL'}"


def _keys(body: Any) -> list[str]:
    return list(body) if isinstance(body, dict) else []


def _quoted(value: Any) -> str:
    """It is never truncated: a secret that is cut short would no longer be recognised and masked."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return f": {text}" if value is not None and len(text) < _MAX_QUOTE else ""
