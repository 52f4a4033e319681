"""The template forms of SQL: `input("key")` and `var("name")`, a model's `delta("key")` and a check's `output`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from puppi.errors import PuppiError
from puppi.sql.tokens import tokenize

_FORM = re.compile(r"""\{\{\s*(?:(input|delta|var)\s*\(\s*(?:"([^"]*)"|'([^']*)')\s*\)|output)\s*\}\}""")
# Jinja's three. In DuckDB, `{#1` may begin a map whose key is the first column.
_OPENING = re.compile(r"\{\{|\{%|\{#(?!\d+\s*:)")
_VAR = re.compile(r"\{\{\s*var\s*\(")
_ARGUMENTS = {"output": "", "var": '("name")'}


class TemplateError(PuppiError):
    def __init__(self, text: str, line: int, forms: Sequence[str]) -> None:
        remedy = f"for anything more, make {'the check' if 'output' in forms else '`sql`'} a function of ctx"
        *others, last = ("{{ " + form + _ARGUMENTS.get(form, '("key")') + " }}" for form in forms)
        super().__init__(
            f"{text!r} is not a template form. Only {', '.join(others)} and {last} are; "
            f"{'write a comment with -- or /* */' if text.startswith('{#') else remedy}."
        )
        self.line = line


def expand(sql: str, replace: Callable[[str, str, int], str]) -> str:
    """Replace each `{{ input("key") }}` and `{{ delta("key") }}` in SQL with `replace(form, key, line)`.

    `form` is `input` or `delta`, and `line` counts from 1. Comments and quoted text are left alone. Any other template
    syntax raises `PuppiError`.
    """
    return _expand(sql, replace, ("input", "delta"))


def expand_with_vars(sql: str, replace: Callable[[str, str, int], str]) -> str:
    """Replace template forms as `expand` does, and also `{{ var("name") }}`, as `replace("var", name, line)`."""
    return _expand(sql, replace, ("input", "delta", "var"))


def expand_check(sql: str, replace: Callable[[str, str, int], str]) -> str:
    """Do as `expand`, with the forms of a check. That of `output` has an empty key."""
    return _expand(sql, replace, ("input", "output", "var"))


def quoted_vars(sql: str) -> list[int]:
    """List the lines on which `{{ var(...) }}` stands inside quotes, where it is only text."""
    lines, at = [], 0
    for token in tokenize(sql) if _VAR.search(sql) else ():
        if token.kind in ("string", "quoted") and (found := _VAR.search(token.text)):
            lines.append(sql.count("\n", 0, at + found.start()) + 1)
        at += len(token.text)
    return lines


def _expand(sql: str, replace: Callable[[str, str, int], str], forms: Sequence[str]) -> str:
    pieces: list[str] = []
    at = resume = 0
    for token in tokenize(sql):
        if at >= resume:
            if token.text == "{" and _OPENING.match(sql, at):
                line = sql.count("\n", 0, at) + 1
                if not (form := _FORM.match(sql, at)) or (name := form[1] or "output") not in forms:
                    raise TemplateError(sql[at : at + 40].splitlines()[0], line, forms)
                # With its line breaks, so that an engine's line numbers are the file's.
                pieces.append(replace(name, form[2] or form[3] or "", line) + "\n" * form[0].count("\n"))
                resume = form.end()
            else:
                pieces.append(token.text)
        at += len(token.text)
    return "".join(pieces)
