"""What the text of a template shows that it may use, in branches that are not taken too."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import jinja2

_EACH_RUN = {"run_started_at", "invocation_id", "thread_id", "dbt_metadata_envs"}
_CLOCK = {"now", "today", "utcnow"}
_MAY_VARY = re.compile("|".join([*_EACH_RUN, *_CLOCK, "random"]))
_LEXER = jinja2.Environment()


class Uses(NamedTuple):
    # The names that it calls or dispatches, and those of the vars that it asks for.
    calls: frozenset[str]
    vars: frozenset[str]
    # Each name that is followed by a field, as `graph.nodes`.
    fields: frozenset[str]
    varies: bool
    # Every name in it, but for those of keyword arguments and constants.
    names: frozenset[str]


@functools.lru_cache(4096)
def uses(text: str) -> Uses:
    code: list[tuple[str, str]] = []
    with contextlib.suppress(jinja2.TemplateSyntaxError):
        code += ((kind, value) for _, kind, value in _LEXER.lex(text) if kind in ("name", "string", "operator"))
    calls, var_names, fields, varies, names = set(), set(), set(), False, set()
    padded = [("", ""), *code, ("", ""), ("", ""), ("", "")]
    for before, (kind, word), after, argument, rest in zip(*(padded[n:] for n in range(5)), strict=False):
        if kind != "name":
            continue
        if after[1] != "=" and word.lower() not in ("true", "false", "none"):
            names.add(word)
        text_argument = argument[1][1:-1] if argument[0] == "string" else None
        if after[1] == "(":
            calls.add(text_argument if word == "dispatch" and text_argument else word)
            if word in ("var", "has_var") and text_argument and rest[1] in ",)":
                var_names.add(text_argument)
        elif after[1] in (".", "["):
            fields.add(f"{word}.{text_argument or argument[1]}")
        elif word == "graph":
            fields.add("graph.nodes")
        varies |= word in _EACH_RUN or (before[1] == "." and word in _CLOCK) or (before[1], word) == ("|", "random")
    return Uses(frozenset(calls), frozenset(var_names), frozenset(fields), varies, frozenset(names))


def varies(texts: Iterable[str]) -> bool:
    """Say whether any of these templates may render differently on each run."""
    return any(_MAY_VARY.search(text) and uses(text).varies for text in texts)


def templates_in(values: Iterable[object]) -> list[str]:
    """Pick the values of vars that dbt renders."""
    return [value for value in values if isinstance(value, str) and "{" in value]


def words_in(texts: Iterable[str]) -> set[str]:
    return set(itertools.chain.from_iterable(re.findall(r"\w+", text.lower()) for text in texts))
