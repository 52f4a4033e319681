"""Spells the values of a table's cells, so that two values which differ never look the same."""

from __future__ import annotations

import itertools
import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from puppi.data.json_text import shown

_LENGTH, _CONTEXT = 2000, 40


def quoted(value: Any, *, ascii_only: bool = False) -> str:
    """Write a value as JSON, with an escape for each character that cannot be seen."""
    text = json.dumps(shown(value), ensure_ascii=ascii_only)
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def cell(value: Any, exact: bool = False) -> str:
    """Spell a value. Text is quoted if it is to be `exact`, or if it would otherwise hide something."""
    text = _spelled(value, exact or (isinstance(value, str) and _hides_something(value)))
    return text if len(text) <= _LENGTH else f"{text[:_LENGTH]}… ({len(text):,} characters)"


def mixed_columns(rows: Sequence[Mapping[str, Any]]) -> set[str]:
    """Name the columns that hold both text and other values, as one of JSON may."""
    kinds = {(name, isinstance(value, str)) for row in rows for name, value in row.items() if value is not None}
    return {name for name, is_text in kinds if is_text and (name, False) in kinds}


def differ(old: Any, new: Any) -> bool:
    return quoted(old) != quoted(new)


def marked(value: Any, other: Any) -> tuple[str, str, str]:
    """Spell a value exactly, in three parts, of which the middle is where it differs from another."""
    text, against = _spelled(value, True), _spelled(other, True)
    if unicodedata.normalize("NFKC", text) == unicodedata.normalize("NFKC", against):
        text, against = quoted(value, ascii_only=True), quoted(other, ascii_only=True)
    if type(value) is not type(other) or not isinstance(value, str | dict | list):
        return "", text[:_LENGTH] + "…" * (len(text) > _LENGTH), ""
    start = shared_start([text, against])
    end = len(text) - shared_start([text[start:][::-1], against[start:][::-1]])
    before, middle, after = text[:start], text[start:end], text[end:]
    return (
        before if len(before) <= 2 * _CONTEXT else f"…{before[-_CONTEXT:]}",
        middle[:_LENGTH] + "…" * (len(middle) > _LENGTH),
        after if len(after) <= 2 * _CONTEXT else f"{after[:_CONTEXT]}…",
    )


def shared_start(texts: Sequence[str]) -> int:
    """Count the characters with which all these texts start."""
    return sum(1 for _ in itertools.takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False)))


def _spelled(value: Any, exact: bool) -> str:
    plain = shown(value)
    # Dates and decimals are text only for JSON's sake.
    return plain if isinstance(plain, str) and not (exact and isinstance(value, str)) else quoted(plain)


def _hides_something(text: str) -> bool:
    is_bare = text and text == text.strip() and text.replace("\n", "").isprintable()
    return not is_bare or (len(text) > 1 and text[0] == text[-1] == '"')
