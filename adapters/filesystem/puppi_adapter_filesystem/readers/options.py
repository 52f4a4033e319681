"""The options of `read`."""

from __future__ import annotations

import codecs
import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from puppi import PuppiError
from puppi.plugin import suggest


class ReadOptions(TypedDict, total=False):
    """The options of `FileClient.read` and `files`, which say how a file is laid out and how it writes values."""

    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
    encoding: str
    delimiter: str
    # The header's row number, or False if there is none and the schema gives the columns in order.
    header: int | Literal[False]
    # How many rows at the end are not data.
    footer: int
    ragged: Literal["pad", "skip"]
    sheet: str
    # In JSON, the dotted path of the list of records. Empty for the whole document.
    records: str
    decimal: Literal[".", ","]
    # `dmy`, `mdy`, `excel` (day numbers) or a strptime format. A mapping gives one for each column.
    date_format: str | Mapping[str, str]
    # The zone of times that have none, in a column that is declared timestamptz.
    timezone: str
    null_values: Sequence[str]
    # True keeps a header as it is written, where it would become lower case with underscores.
    keep_names: bool
    # False keeps every column that the schema does not declare as text.
    infer: bool


_CHOICES = {
    "format": ("csv", "tsv", "json", "jsonl", "parquet", "xlsx"),
    "ragged": ("pad", "skip"),
    "decimal": (".", ","),
}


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
            return bool(codecs.lookup(value) if name == "encoding" else zoneinfo.ZoneInfo(value))
    except (LookupError, ValueError, TypeError, OSError):
        return False
    if name in ("header", "footer"):
        return value is False or (type(value) is int and value >= (name == "header"))
    if name == "delimiter":
        return isinstance(value, str) and len(value) == 1
    return name != "null_values" or not isinstance(value, str)
