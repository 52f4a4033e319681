"""The file formats that a destination can write, and the SQL that writes each."""

from __future__ import annotations

from collections.abc import Sequence

from puppi import PuppiError
from puppi.plugin import Column, literal, quote, suggest

_SUFFIXES = {"parquet": "parquet", "csv": "csv", "csv-verbatim": "csv", "jsonl": "jsonl"}
_SYNONYMS = {"ndjson": "jsonl", "jsonlines": "jsonl"}
# Text that a spreadsheet would run as a formula. A signed number is not one.
_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


def choose_format(given: str | None, path: str | None) -> tuple[str, str]:
    """Return the format that is given or that the path implies, and the suffix of a file in that format."""
    name = (given or (path.rpartition(".")[2] if path else "parquet")).lower()
    name = _SYNONYMS.get(name, name)
    if name not in _SUFFIXES:
        fault = (
            f"`format` cannot be {given!r}." if given else f"The name {path!r} does not tell its format. Set `format`."
        )
        raise PuppiError(fault + suggest(given or "", _SUFFIXES))
    return name, _SUFFIXES[name]


def looks_like_formula(text: str) -> str:
    return f"(regexp_matches({text}, {literal(_FORMULA)}) and not regexp_full_match({text}, {literal(_NUMBER)}))"


def render(name: str, relation: str, columns: Sequence[Column], file: str) -> str:
    """Build the statement that writes a relation to a local file, in the format `name`."""
    if name == "parquet":
        return f"copy (select * from {relation}) to {literal(file)} (format parquet, use_tmp_file false)"
    listed = []
    for column in columns:
        value, title = _text_form(column, name), column.name
        if name == "csv":
            title = f"'{title}" if title.lstrip(" ")[:1] in tuple("=+-@\t\r") else title
            if column.type in ("string", "binary"):
                value = f"case when {looks_like_formula(value)} then '''' || {value} else {value} end"
        listed.append(f"{value} as {quote(title)}")
    options = "format json" if name == "jsonl" else "format csv, header true"
    return f"copy (select {', '.join(listed)} from {relation}) to {literal(file)} ({options}, use_tmp_file false)"


def _text_form(column: Column, name: str) -> str:
    value = quote(column.name)
    if column.type.startswith("timestamp"):
        zone = " || '+00:00'" if column.type == "timestamptz" else ""
        return f"replace(cast(cast({value} as timestamp) as text), ' ', 'T'){zone}"
    if column.type == "binary":
        return f"to_base64({value})"
    if column.type == "decimal":
        return f"cast({value} as text)"
    if column.type == "float" and name == "jsonl":
        word = f"case when isnan({value}) then 'NaN' when {value} > 0 then 'Infinity' else '-Infinity' end"
        return f"case when not isfinite({value}) then to_json({word}) else to_json({value}) end"
    return value
