"""Splits SQL text into tokens, so that quoted text and comments can be told from code."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | (?P<comment>--[^\n\r]*|/\*)
    | (?P<string>[eE]'(?:[^'\\]++|\\.|'')*+'|'(?:[^']++|'')*+'|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$)
    | (?P<quoted>"(?:[^"]++|"")*+")
    | (?P<parameter>\$\d+)
    | (?P<word>\w[\w$]*)
    | (?P<symbol>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_SHORT = 20_000
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    """A piece of SQL text, as `tokenize` yields it."""

    # One of `space`, `comment`, `string`, `quoted` (an identifier in double quotes), `parameter`, `word` and `symbol`.
    kind: str
    # The text as it was written, with any quotes.
    text: str

    @property
    def blank(self) -> bool:
        """Whether it is space or a comment."""
        return self.kind in ("space", "comment")

    @property
    def name(self) -> str | None:
        """The identifier that this token spells, or None. A word is lower-cased, and a quoted one keeps its case."""
        if self.kind == "quoted":
            return self.text[1:-1].replace('""', '"')
        return self.text.lower() if self.kind == "word" else None


def tokenize(sql: str) -> Iterator[Token]:
    """Split SQL into tokens, to tell code from quoted text and comments. Joining their `text` gives it back."""
    return iter(_remembered(sql)) if len(sql) <= _SHORT else _split(sql)


@functools.lru_cache(16)
def _remembered(sql: str) -> tuple[Token, ...]:
    if "/*" in sql:
        return tuple(_split(sql))
    return tuple([_token(match.lastgroup, match[0]) for match in _TOKEN.finditer(sql)])


# Most tokens come again and again, and looking one up is quicker than making it.
_token = functools.lru_cache(1024)(Token)


def _split(sql: str) -> Iterator[Token]:
    at = 0
    while True:
        for match in _TOKEN.finditer(sql, at):
            if (text := match[0]) == "/*":
                at = _comment_end(sql, match.start())
                yield Token("comment", sql[match.start() : at])
                break
            yield Token(match.lastgroup or "symbol", text)
        else:
            return


def _comment_end(sql: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge.group() == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(sql)


def subquery(sql: str) -> str:
    """Put a query in parentheses, without any closing semicolon or comment."""
    tokens = list(tokenize(sql))
    while tokens and (tokens[-1].blank or tokens[-1].text == ";"):
        tokens.pop()
    return f"({''.join(token.text for token in tokens)})"


def without_values(sql: str) -> str:
    """Empty the strings of SQL and drop its comments. What is left shows its structure, and holds no secret."""
    return "".join(" " if token.blank else "''" if token.kind == "string" else token.text for token in tokenize(sql))
