"""The options that describe an API's paging."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from puppi import PuppiError
from puppi.plugin import suggest
from puppi_adapter_http import graphql
from puppi_adapter_http.paths import with_value

_STYLES = ("link", "cursor", "offset", "page", "graphql", "single")
_PATHS = ("records", "next", "param", "has_more", "total", "query")


class Paging(TypedDict, total=False):
    """The options that say how an API pages a list.

    Paths are dotted, into the response's JSON: `meta.next`, or `data.-1.id` for the last record's id.
    """

    # How the next page is asked for. Default: `graphql` with a `query`, and otherwise `link`.
    style: Literal["link", "cursor", "offset", "page", "graphql", "single"]
    # The path of the list of records. Default: the response itself, or its only list.
    records: str
    # For `cursor`, the path of the next cursor. For `link`, that of the next URL, in place of the Link header.
    next: str
    # The parameter that takes the cursor, offset or page number. Default: the style's name.
    param: str
    # The first offset or page number. Default: 0 and 1.
    start: int
    # The path of a flag that says that more pages follow.
    has_more: str
    # The path of the count of all records. A list that ends short of it is an error.
    total: str
    # The path at which the API reports an error, or False if it never does. Default: the usual places.
    error: str | Literal[False]
    # Headers to send for each page.
    headers: Mapping[str, str]
    # JSON to POST for each page. `param` is then a path into it, unless it starts with `?`.
    body: Mapping[str, Any]
    # The GraphQL query. `param` is then the variable that takes the cursor, by default the one passed as `after`.
    query: str
    # The values of the GraphQL query's variables.
    variables: Mapping[str, Any]
    # Check that no record slips between numbered pages. Records are told apart by these paths, which are those of
    # the key and then that of the cursor, or with True by all that they hold.
    overlap: bool | Sequence[str]


def style_of(paging: Paging) -> str:
    return paging.get("style", "graphql" if "query" in paging else "link")


def check(paging: Paging) -> None:
    for name in paging.keys() - Paging.__optional_keys__:
        raise PuppiError(f"Paging has no option `{name}`.{suggest(name, Paging.__optional_keys__)}")
    if (style := style_of(paging)) not in _STYLES:
        raise PuppiError(f"There is no paging style {style!r}.{suggest(style, _STYLES)}")
    for name, value in paging.items():
        if name in _PATHS and not isinstance(value, str):
            raise PuppiError(f"Paging's `{name}` is {value!r}. Give it as text.")
        if name in ("body", "variables") and not isinstance(value, Mapping):
            raise PuppiError(f"Paging's `{name}` is {type(value).__name__}. Give it as a dict.")
    if isinstance(paging.get("overlap"), str):
        raise PuppiError("Paging's `overlap` is one path. Give a list of the paths of a record's key and cursor.")
    if style == "cursor" and "next" not in paging:
        raise PuppiError('style="cursor" needs `next`: the path of the next cursor in a response. Add it.')
    if style == "graphql" and ("query" not in paging or "body" in paging):
        raise PuppiError('style="graphql" needs `query`, and takes `variables` in place of `body`. Correct it.')
    if style != "graphql" and paging.keys() & {"query", "variables"}:
        raise PuppiError(f'`query` and `variables` are for style="graphql". With style="{style}", put them in `body`.')


def with_parameter(
    params: Mapping[str, Any], paging: Paging, name: str, value: Any
) -> tuple[Mapping[str, Any], Paging]:
    """Put a value where a request takes it: in the query, the body or a GraphQL variable. None is left out."""
    if name.startswith("?") or not paging.keys() & {"body", "query"}:
        return {**params, name.removeprefix("?"): value}, paging
    if "query" in paging:
        graphql.expect_variable(paging["query"], name.partition(".")[0])
    if value is None:
        return params, paging
    if "query" in paging:
        return params, {**paging, "variables": with_value(paging.get("variables"), name, value)}
    return params, {**paging, "body": with_value(paging["body"], name, value)}
