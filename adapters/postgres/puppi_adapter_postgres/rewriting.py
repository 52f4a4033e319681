"""Rewrites the stable names in a user's query to the views that show their rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from puppi.plugin import StableName, quote, tokenize


def name_stand_ins(wanted: Sequence[StableName], used: Collection[StableName]) -> dict[StableName, str]:
    """Name a temporary view for each of some stable names. It has the same name, unless that would hide another."""
    shared = {name for name, count in Counter(each.name for each in used).items() if count > 1}
    return {
        name: f"@{number}" if name.name in shared and name.schema != "main" else name.name
        for number, name in enumerate(wanted)
    }


def rewrite_names(
    sql: str, used: Collection[StableName], stand_ins: Mapping[StableName, str], schema_of: Callable[[str], str]
) -> str:
    """Point each `schema.name` that is in `used` at its stand-in, or else at the schema that `schema_of` gives."""
    tokens = [token for token in tokenize(sql) if not token.blank]
    spelled = [(token.name or token.text).lower() for token in tokens]
    named = {n for n in range(len(tokens) - 2) if spelled[n + 1] == "." and (spelled[n], spelled[n + 2]) in used}
    pieces, position = [], 0
    for token in tokenize(sql):
        start = next((n for n in (position, position - 2) if n in named and not token.blank), None)
        view = None if start is None else stand_ins.get(StableName(spelled[start], spelled[start + 2]))
        if start == position:
            pieces.append("pg_temp" if view else quote(schema_of(spelled[position])))
        else:
            pieces.append(quote(view) if view else token.text)
        position += not token.blank
    return "".join(pieces)
