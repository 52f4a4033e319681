"""Finds the tables that SQL names with a schema, and puts other SQL in their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from puppi.plugin import Token, quote, tokenize

_BEFORE_A_TABLE = {"from", "join", "using", "update", "lateral", "only"}
# These take a table, and no alias after it.
_BEFORE_A_BARE_TABLE = {"describe", "summarize", "pivot", "unpivot", "table", "into", "analyze", "vacuum"}
_ENDS_FROM = {
    *("select", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch"),
    *("union", "except", "intersect", "returning", "set", "when", "values"),
}
_NO_ALIAS = {
    *_ENDS_FROM,
    *("join", "inner", "left", "right", "full", "cross", "natural", "positional", "asof", "semi", "anti"),
    *("on", "using", "for", "tablesample", "pivot", "unpivot", "with"),
}


class Replacement(NamedTuple):
    """A `from` item, and the name by which the SQL may qualify its columns. With no `alias` it is a plain name."""

    sql: str
    alias: str | None = None


# Takes the two or three parts of a name, with unquoted ones in lower case, and whether only a table can stand there.
Resolve = Callable[[Sequence[str], bool], Replacement | None]


def replace_tables(sql: str, resolve: Resolve) -> str:
    """Replace each table that `resolve` knows. Lines keep their numbers, and text and comments stay as they are."""
    tokens = list(tokenize(sql))
    places = [n for n, token in enumerate(tokens) if not token.blank]
    code = [tokens[n] for n in places]
    pieces = [token.text for token in tokens]
    scopes, at = [_Scope(is_query=True)], 0
    while at < len(code):
        parts, before = _dotted(code, at), _keyword(code[at - 1]) if at else ""
        is_table = scopes[-1].expects_table or before in _BEFORE_A_BARE_TABLE
        length, text = _replacement(code, at, parts, resolve, is_table=is_table, aliased=scopes[-1].expects_table)
        if text is not None:
            for n in places[at : at + length]:
                pieces[n] = ""
            pieces[places[at]] = text
        if len(parts) > 1:
            scopes[-1].expects_table = False
            at += 2 * len(parts) - 1
        else:
            _follow(scopes, _keyword(code[at]), before)
            at += 1
    return "".join(pieces)


class _Scope:
    """Where the reading of one pair of parentheses has come to."""

    def __init__(self, *, is_query: bool = False, in_from: bool = False) -> None:
        self.is_query, self.in_from, self.expects_table = is_query or in_from, in_from, in_from


def _follow(scopes: list[_Scope], word: str, before: str) -> None:
    scope, expected = scopes[-1], scopes[-1].expects_table
    scope.expects_table = False
    if word in ("(", "[", "{"):
        scopes.append(_Scope(in_from=expected and word == "(" and before != "using"))
    elif word in (")", "]", "}") and len(scopes) > 1:
        scopes.pop()
    elif word in _ENDS_FROM or word == ";":
        scope.is_query, scope.in_from = scope.is_query or word == "select", False
    elif word == "from":
        # Not that of `extract(year from t.day)`, or of `is distinct from t.day`.
        scope.in_from = scope.expects_table = (scope.is_query or before == "(") and before != "distinct"
        scope.is_query |= scope.in_from
    elif word in _BEFORE_A_TABLE or (word == "," and scope.in_from):
        scope.expects_table = True


def _replacement(
    code: Sequence[Token], at: int, parts: Sequence[str], resolve: Resolve, *, is_table: bool, aliased: bool
) -> tuple[int, str | None]:
    """Return how many tokens of a dotted name to replace, and by what."""
    following = code[at + 2 * len(parts) - 1 : at + 2 * len(parts) + 1] if parts else ()
    after = _keyword(following[0]) if following else ";"
    if len(parts) < 2:
        return 0, None
    qualifies_star = after == "." and following[-1].text == "*"
    is_call = after == "(" and not (is_table and not aliased)
    may_be_table = len(parts) <= 3 and (is_table or len(parts) == 3) and not (qualifies_star or is_call)
    if may_be_table and (found := resolve(parts, is_table)):
        has_alias = bool(following) and following[0].name is not None and after not in _NO_ALIAS
        alias = f" as {quote(found.alias)}" if found.alias and aliased and not has_alias else ""
        return 2 * len(parts) - 1, found.sql + alias
    if not is_table:
        # The name qualifies a column.
        for length in (3, 2):
            if len(parts) + qualifies_star > length and (found := resolve(parts[:length], False)):
                return 2 * length - 1, quote(found.alias) if found.alias else found.sql
    return 0, None


def _dotted(code: Sequence[Token], at: int) -> list[str]:
    parts: list[str] = []
    while at < len(code) and (name := code[at].name) is not None:
        parts.append(name)
        if at + 1 == len(code) or code[at + 1].text != ".":
            break
        at += 2
    return parts


def _keyword(token: Token) -> str:
    return "" if token.kind in ("quoted", "string") else token.text.lower()
