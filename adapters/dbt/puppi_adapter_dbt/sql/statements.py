"""Small facts about statements: what they start with, what they write to, and their spelling without layout."""

from __future__ import annotations

import itertools
import re

from puppi.plugin import subquery, tokenize

# These change no rows, and what they do to a table would not outlast its version.
_UPKEEP = re.compile(r"(grant|revoke|analy[sz]e|vacuum|cluster|reindex|comment|checkpoint|commit|begin|end)\b")
_INDEXES = re.compile(r"(create (unique )?|drop )index\b|alter (table|view) .* owner to\b")
_WRITE = re.compile(r"(delete from|insert into|update|alter table) ")


def split(sql: str) -> list[str]:
    """List the statements in some SQL, but for empty ones."""
    groups = itertools.groupby(tokenize(sql), lambda token: token.text == ";")
    parts = [list(tokens) for is_end, tokens in groups if not is_end]
    return ["".join(token.text for token in part) for part in parts if not all(token.blank for token in part)]


def spelling(sql: str) -> str:
    """Spell SQL without its comments and its layout."""
    return " ".join(token.text for token in tokenize(sql) if not token.blank)


def is_select(sql: str) -> bool:
    first = spelling(sql).lstrip("( ").partition(" ")[0].lower()
    return len(split(sql)) == 1 and first in ("select", "with", "values", "table", "from", "describe", "show", "pivot")


def is_upkeep(statement: str) -> bool:
    words = spelling(statement).lower()
    return bool(_UPKEEP.match(words) or _INDEXES.match(words))


def writes_to(statement: str, table: str) -> bool:
    """Say whether a statement changes the rows or the columns of a table, given by its quoted name."""
    words = spelling(statement)
    return bool((found := _WRITE.match(words.lower())) and words[found.end() :].startswith(table))


def literals(sql: str) -> set[str]:
    """Return the strings in some SQL, in lower case."""
    return {token.text[1:-1].replace("''", "'").lower() for token in tokenize(sql) if token.kind == "string"}


def bare_names(sql: str) -> tuple[set[str], set[str]]:
    """Return the names in some SQL that may be those of tables, and those of the functions that it calls."""
    code = [token for token in tokenize(sql) if not token.blank]
    pairs = list(itertools.pairwise(code))
    tables = {b.name for a, b in pairs if b.name and a.text.lower() in ("from", "join", "using", ",")}
    return tables, {a.name for a, b in pairs if a.name and b.text == "("}


def enclosed(sql: str) -> str:
    """Wrap a select as a table does, which on DuckDB renames repeated columns."""
    return f"select * from {subquery(sql)} _dbt"
