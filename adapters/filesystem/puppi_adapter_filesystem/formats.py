"""The file formats that a destination can write, and the SQL that writes each."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from puppi import PuppiError
from puppi.plugin import Column, literal, quote, suggest, to_json
from puppi_adapter_filesystem.dialect import DIALECT, each_leaf, valid_json
from puppi_adapter_filesystem.duck import DuckSession
from puppi_adapter_filesystem.encoding import encoded_query

_SUFFIXES = {"parquet": "parquet", "csv": "csv", "csv-verbatim": "csv", "jsonl": "jsonl"}
_SPELLED = ("timestamp", "timestamptz", "binary", "decimal", "float")
_SYNONYMS = {"ndjson": "jsonl", "jsonlines": "jsonl"}
# Text that a spreadsheet would run as a formula. A signed number is not one.
_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_LONG_NUMBER = r"(^|[\[:,])\s*-?[0-9.]{17}"
_PLAIN_LINES = "format csv, header false, quote '', escape '', delimiter e'\\x01'"
_log = logging.getLogger("puppi.filesystem")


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


def file_supports(column: Column, held: Sequence[Sequence[Any]]) -> bool:
    """Say whether a file takes a column's own type. `held` are the name, type and scale of each column that it has.

    A file's numbers need a scale, and a column that it has as text or JSON stays so.
    """
    kept = any(name == column.name and kind in ("string", "json") for name, kind, _ in held)
    return not kept and not column.holds("numeric")


def keep_rows(duck: DuckSession, sql: str, columns: Sequence[Column], file: str) -> None:
    """Write a query's rows to a local Parquet file, in the forms that `read_parquet` decodes."""
    duck.copy_to(encoded_query(sql, columns), file)


def write_file(duck: DuckSession, name: str, relation: str, columns: Sequence[Column], file: str) -> None:
    """Write a relation to a local file, in the format `name`."""
    if name == "parquet":
        listed = [f"{_parquet_form(duck, relation, column)} as {quote(column.name)}" for column in columns]
        duck.copy_to(f"select {', '.join(listed) or '*'} from {relation}", file)
        return
    if name == "jsonl" and _has_long_numbers(duck, relation, columns):
        duck.copy_to(f"select {_json_line(columns)} from {relation}", file, _PLAIN_LINES)
        return
    listed = []
    for column in columns:
        value, title = _text_form(column, name), column.name
        if name == "csv":
            title = f"'{title}" if title.lstrip(" ")[:1] in tuple("=+-@\t\r") else title
            if column.type in ("string", "binary"):
                value = f"case when {looks_like_formula(value)} then '''' || {value} else {value} end"
        listed.append(f"{value} as {quote(title)}")
    options = "format json" if name == "jsonl" else "format csv, header true"
    duck.copy_to(f"select {', '.join(listed)} from {relation}", file, options)


def _has_long_numbers(duck: DuckSession, relation: str, columns: Sequence[Column]) -> bool:
    """Say whether any JSON may have a number that DuckDB's writer, which parses it, would round to a float."""
    tests = [f"regexp_matches({quote(c.name)}, {literal(_LONG_NUMBER)})" for c in columns if c.type == "json"]
    return bool(tests and duck.execute(f"select 1 from {relation} where {' or '.join(tests)} limit 1"))


def _json_line(columns: Sequence[Column]) -> str:
    """Build a row's line of JSON, with the text of its JSON columns as it is, but for line breaks."""
    pieces = []
    for index, column in enumerate(columns):
        value = _text_form(column, "jsonl")
        text = rf"regexp_replace({value}, '[\r\n]', ' ', 'g')" if column.type == "json" else f"to_json({value})"
        label = literal(f"{',' if index else '{'}{to_json(column.name)}:")
        pieces += [label, f"coalesce(cast({text} as text), 'null')"]
    return f"concat({', '.join(pieces)}, '}}')"


def _parquet_form(duck: DuckSession, relation: str, column: Column) -> str:
    value = quote(column.name)
    if column.holds("interval"):
        whole = each_leaf(value, column, ["interval"], lambda each, _: _in_parquet(each))
        if duck.execute(
            f"select 1 from {relation} where cast({whole} as text) is distinct from cast({value} as text) limit 1"
        ):
            _log.warning(
                "Column %r has intervals that Parquet cannot hold, which are negative, finer than a millisecond or of "
                "over 1,000 hours, so it is written as text.",
                column.name,
            )
            return each_leaf(value, column, ["interval"], lambda each, _: f"cast({each} as text)")
    return valid_json(value) if column.type == "json" else value


def _in_parquet(interval: str) -> str:
    """Build an expression that is an interval if Parquet holds that exactly, and else null."""
    fits = f"not contains(cast({interval} as text), '-') and datepart('microsecond', {interval}) % 1000 = 0"
    return f"case when {fits} and datepart('hour', {interval}) < 1000 then {interval} end"


def _text_form(column: Column, name: str) -> str:
    value = quote(column.name)
    if column.children():
        inside = each_leaf(value, column, _SPELLED, lambda each, leaf: _spelled(each, leaf, "jsonl"))
        return valid_json(f"to_json({inside})") if column.holds("json") else f"to_json({inside})"
    if column.type in ("interval", "time", "uuid"):
        return DIALECT.cast(value, Column(column.name, "string"))
    return valid_json(value) if column.type == "json" else _spelled(value, column, name)


def _spelled(value: str, column: Column, name: str) -> str:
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
