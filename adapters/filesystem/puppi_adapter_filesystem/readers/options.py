"""The options of `read`."""

from __future__ import annotations

import datetime as dt
import re
import zoneinfo
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from puppi import PuppiError
from puppi.plugin import suggest

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "xls", "ods"]


class ReadOptions(TypedDict, total=False):
    """The options of `FileClient.read` and `files`, which say how a file is laid out and how it writes values."""

    # The format of files whose name and content do not show it.
    format: Format
    # The text encoding, as Python names it. By default it is detected.
    encoding: str
    # The one character between fields. By default it is detected.
    delimiter: str
    # False reads a quote as any other character, for a file that never quotes a field.
    quotes: bool
    # The header's row number, or False if there is none.
    header: int | Literal[False]
    # How many rows at the end are not data.
    footer: int
    # For a row with too few or too many fields: `pad` fills a short one with nulls, and `skip` drops either.
    ragged: Literal["pad", "skip"]
    # The name of the sheet to read in a workbook.
    sheet: str
    # In JSON, the dotted path of the list of records. Empty for the whole document.
    records: str
    # True reads folders such as `year=2026` as columns.
    hive: bool
    # The decimal mark of numbers that are text in the file.
    decimal: Literal[".", ","]
    # `dmy`, `mdy`, `ymd`, `excel` (day numbers) or a strptime format. A mapping gives one for each column.
    date_format: str | Mapping[str, str]
    # The zone of times that have none, in a column that is declared timestamptz.
    timezone: str
    # The texts that mean null, in place of the usual ones such as `NA`. They apply to text columns too.
    null_values: Sequence[str]
    # True keeps a header as it is written, where it would become lower case with underscores.
    keep_names: bool
    # False keeps every column that the schema does not declare as text.
    infer: bool


_CHOICES = {"format": get_args(Format), "ragged": ("pad", "skip"), "decimal": (".", ",")}
_PATTERN_LETTERS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d", "d": "%d"}


def check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in ReadOptions.__optional_keys__:
            raise PuppiError(f"Reading has no option `{name}`.{suggest(name, ReadOptions.__optional_keys__)}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise PuppiError(f"`{name}` cannot be {value!r}.{suggest(value, _CHOICES[name])}")
        if not _is_valid(name, value):
            raise PuppiError(f"`{name}` cannot be {value!r}. See the options of `read`.")


def _is_valid(name: str, value: Any) -> bool:
    try:
        if name in ("encoding", "timezone"):
            return bool("a".encode(value) if name == "encoding" else zoneinfo.ZoneInfo(value))
    except (LookupError, ValueError, TypeError, OSError):
        return False
    if name in ("header", "footer"):
        return value is False or (type(value) is int and value >= (name == "header"))
    if name == "delimiter":
        return isinstance(value, str) and len(value) == 1 and value not in '"\r\n\0'
    if name == "null_values":
        return isinstance(value, Collection) and not isinstance(value, str) and all(type(v) is str for v in value)
    if name == "date_format":
        return all(type(key) is str for key in value) if isinstance(value, Mapping) else isinstance(value, str | None)
    return name not in ("hive", "infer", "keep_names", "quotes") or not isinstance(value, str)


def date_format_fault(given: Any) -> str | None:
    """Say what is wrong with a date format, or return None if it has a meaning."""
    if given in ("dmy", "mdy", "ymd", "excel"):
        return None
    advice = 'Use "dmy", "mdy", "ymd", "excel" or a strptime format, such as '
    if isinstance(given, str) and "%" in given:
        probe = dt.datetime(2001, 2, 1, 4, 5, tzinfo=dt.UTC)
        try:
            found = dt.datetime.strptime(probe.strftime(given), given)
        except (ValueError, re.error):
            found = dt.datetime.min
        # A format may leave out the day, or the day and the month.
        if found.year == probe.year and (found.month == probe.month or not re.search("%[dM]", given)):
            return None
        return f'date_format={given!r} does not give a date. {advice}"%d/%m/%Y", where %m is the month.'
    spelled = re.sub("y+|m+|d+", lambda match: _PATTERN_LETTERS.get(match[0], "?"), str(given).lower())
    usable = re.fullmatch(r"(%\w\W*){3}", spelled) and not date_format_fault(spelled)
    return f'date_format={given!r} is not a format. {advice}"{spelled if usable else "%d/%m/%Y"}".'
