"""Parsers of values as people write them. Each converts trimmed text to one type, or returns None if some fails."""

from __future__ import annotations

import base64
import binascii
import contextlib
import datetime as dt
import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi import PuppiError
from puppi.plugin import ISO_PATTERNS, array_of, json_number, to_json

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_BY_NAME = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ]) ?"
    r"(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:\2|, |\. ) ?(\d{1,4})"
    r"(?:(?:t|,? +)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,6})0*)?)?\s?([ap]m)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
)
CURRENCY = "[$€£¥₹]"
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "wahr", "vrai"), ("false", "f", "no", "n", "0", "falsch", "faux")


def all_match(texts: Any, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(texts, f"^(?:{pattern})$")).as_py() is not False


def booleans(texts: Any, *, declared: bool) -> Any:
    count = None if declared else 1
    lower = pc.utf8_lower(texts)
    if not all_match(lower, "|".join((*_TRUE[:count], *_FALSE[:count]))):
        return None
    return pc.if_else(pc.is_null(lower), None, pc.is_in(lower, pa.array(_TRUE)))


def digits(texts: Any, mark: str, *, declared: bool) -> Any:
    """Rewrite numbers whose decimal mark is `mark` as plain digits. Unless `declared`, 007 or +49 is not a number."""
    point, group = re.escape(mark), f"[{',' if mark == '.' else '.'} '\u2019\u00a0\u202f]"
    sign, whole = ("[-+\u2212]?", r"\d+") if declared else ("[-\u2212]?", r"0|[1-9]\d*")
    if all_match(texts, rf"-?(?:{whole})"):
        return texts
    if declared:
        # As accounts write them: (12.50), 12.50- and $12.50.
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), rf" ?{CURRENCY} ?", "")
        texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
    # A bare 1e5 may be a code too, but no code has a signed exponent.
    infinity = '|"?-?(?i:inf|infinity)"?' * declared
    exponent = r"(?:[eE][-+]?\d{1,3})?" if declared else r"(?:[eE][-+]\d{1,3})?"
    if not all_match(
        texts, rf"{sign}(?:(?:{whole}|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:{point}\d+)?|{point}\d+){exponent}{infinity}"
    ):
        return None
    plain = pc.replace_substring_regex(texts, rf'{group}|^\+|"', "")
    return pc.replace_substring(pc.replace_substring(plain, mark, "."), "\u2212", "-")


def numbers(plain: Any, kind: str | None) -> Any:
    """Convert the output of `digits` exactly to the type `kind`, or by default to the narrowest that holds it."""
    if kind in (None, "integer"):
        with contextlib.suppress(pa.ArrowInvalid):
            return (pc.replace_substring_regex(plain, r"\.0+$", "") if kind else plain).cast(pa.int64())
    short = (pc.max(pc.utf8_length(plain)).as_py() or 0) < 16 and not pc.any(
        pc.match_substring(pc.utf8_lower(plain), "e")
    ).as_py()
    if kind in (None, "float") and short:
        return plain.cast(pa.float64())
    values = [None if text is None else Decimal(text) for text in plain.to_pylist()]
    present = [value for value in values if value is not None]
    if kind in (None, "float") and all(_float_holds(value) for value in present):
        return plain.cast(pa.float64())
    if not all(value.is_finite() for value in present):
        return None
    if kind == "integer":
        whole = all(value == value.to_integral_value() and abs(value) < 2**63 for value in present)
        return pa.array([None if value is None else int(value) for value in values], pa.int64()) if whole else None
    if kind == "float" or (kind is None and all_match(plain, r"-?\d+")):
        return None
    return found if pa.types.is_decimal((found := array_of("", values)).type) else None


def _float_holds(value: Decimal) -> bool:
    if value.is_infinite():
        return True
    return abs(value) <= 2**53 if value.as_tuple().exponent == 0 else isinstance(json_number(str(value)), float)


def moments(texts: Any, order: str, kind: str | None, zone: dt.tzinfo | None) -> Any:
    """Parse dates or timestamps. `order` is dmy, mdy, excel or a strptime format."""
    for each, arrow in (
        ("date", pa.date32()),
        ("timestamp", pa.timestamp("us")),
        ("timestamptz", pa.timestamp("us", "UTC")),
    ):
        if (
            kind in (None, each)
            and "%" not in order
            and all_match(texts, ISO_PATTERNS[each].replace(r"\d{4}", r"[1-9]\d{3}"))
        ):
            with contextlib.suppress(pa.ArrowInvalid):
                return texts.cast(arrow)
    return each_distinct(texts, lambda text: _as_kind(_moment(text, order, declared=bool(kind)), kind, zone))


def _moment(text: str, order: str, *, declared: bool) -> dt.date:
    if "%" in order:
        moment = dt.datetime.strptime(text, order)
        return moment if re.search("%[HIXcT]", order) else moment.date()
    if order == "excel" and re.fullmatch(r"\d{3,6}(\.\d+)?", text):
        moment = dt.datetime(1899, 12, 30) + dt.timedelta(milliseconds=round(float(text) * 86_400_000))
        return moment if "." in text else moment.date()
    if declared and re.fullmatch(r"\d{8}", text):
        return dt.date.fromisoformat(text)
    if not (match := _MOMENT.fullmatch(text.lower())):
        raise ValueError(text)
    a, mark, b, c, hour, minute, second, fraction, half, zone = match.groups()
    if len(a) == 4 and a.isdigit():
        year, month, day = a, b, c
    else:
        year, (month, day) = c, (a, b) if a.isalpha() or (order == "mdy" and mark != "." and b.isdigit()) else (b, a)
    # Undeclared, 1.2.10 is more likely a version, and 12 10 2026 three numbers.
    unlikely = (mark == "." and len(year) == 2 and len(a + b) < 4) or (mark == " " and month.isdigit())
    if len(year) not in (2, 4) or (unlikely and not declared):
        raise ValueError(text)
    date = dt.date(
        dt.datetime.strptime(year, "%y").year if len(year) == 2 else int(year),
        _BY_NAME.get(month) or int(month),
        int(day),
    )
    if hour is None:
        return date
    if half and not 0 < int(hour) <= 12:
        raise ValueError(text)
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    offset = "+00:00" if zone in ("z", "utc", "gmt") else zone or ""
    return dt.datetime.fromisoformat(f"{date}T{hours:02}:{minute}:{second or '00'}.{fraction or '0'}{offset}")


def _as_kind(moment: dt.date, kind: str | None, zone: dt.tzinfo | None) -> dt.date:
    if kind is None:
        return moment
    full = moment if isinstance(moment, dt.datetime) else dt.datetime.combine(moment, dt.time())
    if kind == "timestamptz" and not full.tzinfo and zone:
        full = full.replace(tzinfo=zone)
        # When the clocks change, a time may be two moments, or none.
        if full.utcoffset() != full.replace(fold=1).utcoffset():
            raise ValueError(moment)
    if bool(full.tzinfo) != (kind == "timestamptz") or (kind == "date" and full.time() != dt.time()):
        raise ValueError(moment)
    return full.date() if kind == "date" else full


def documents(texts: Any) -> Any:
    found = each_distinct(texts, lambda text: to_json(json.loads(text, parse_float=json_number)))
    return None if found is None else pa.ExtensionArray.from_storage(pa.json_(), found)


def binaries(texts: Any) -> Any:
    return each_distinct(texts, lambda text: base64.b64decode(text, validate=True))


def each_distinct(texts: Any, convert: Callable[[str], Any]) -> Any:
    encoded = texts.dictionary_encode()
    try:
        # One first, since most columns are not this at all.
        convert(encoded.dictionary[0].as_py())
        found = array_of("", [convert(text) for text in encoded.dictionary.to_pylist()])
    except (ValueError, OverflowError, RecursionError, binascii.Error, PuppiError):
        return None
    return None if isinstance(found.type, pa.JsonType) else found.take(encoded.indices)
