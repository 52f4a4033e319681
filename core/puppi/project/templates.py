"""The two template forms of SQL models: `{{ input("key") }}` and `{{ delta("key") }}`."""

from __future__ import annotations

import re
from collections.abc import Callable

from puppi.errors import PuppiError
from puppi.sql.tokens import tokenize

_FORM = re.compile(r"""\{\{\s*(input|delta)\s*\(\s*(?:"([^"]*)"|'([^']*)')\s*\)\s*\}\}""")
# Jinja's three. In DuckDB, `{#1` may begin a map whose key is the first column.
_OPENING = re.compile(r"\{\{|\{%|\{#(?!\d+\s*:)")


class TemplateError(PuppiError):
    def __init__(self, text: str, line: int) -> None:
        remedy = "for anything more, make `sql` a function of ctx"
        super().__init__(
            f'{text!r} is not a template form. Only {{{{ input("key") }}}} and {{{{ delta("key") }}}} are; '
            f"{'write a comment with -- or /* */' if text.startswith('{#') else remedy}."
        )
        self.line = line


def expand(sql: str, replace: Callable[[str, str, int], str]) -> str:
    """Replace each template form with `replace(form, key, line)`. Comments and quoted text are left alone."""
    pieces: list[str] = []
    at = resume = 0
    for token in tokenize(sql):
        if at >= resume:
            if token.kind == "symbol" and _OPENING.match(sql, at):
                line = sql.count("\n", 0, at) + 1
                if not (form := _FORM.match(sql, at)):
                    raise TemplateError(sql[at : at + 40].splitlines()[0], line)
                # With its line breaks, so that an engine's line numbers are the file's.
                pieces.append(replace(form[1], form[2] or form[3] or "", line) + "\n" * form[0].count("\n"))
                resume = form.end()
            else:
                pieces.append(token.text)
        at += len(token.text)
    return "".join(pieces)
