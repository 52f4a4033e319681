"""Type inference for a text column, which tries each possible notation against all its values."""

from __future__ import annotations

import base64
import bisect
import contextlib
import json
import zoneinfo
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.plugin import Column, columns_of, json_number, to_json
from puppi_adapter_filesystem.dialect import TRAILING_ZEROS
from puppi_adapter_filesystem.readers import dates, numbers
from puppi_adapter_filesystem.readers.documents import Origin
from puppi_adapter_filesystem.readers.grids import TYPED, match_key
from puppi_adapter_filesystem.readers.numbers import all_match, matches
from puppi_adapter_filesystem.readers.options import ReadOptions, date_format_fault

NUMBER_TYPES, TIME_TYPES = ("integer", "float", "decimal"), ("date", "timestamp", "timestamptz")
DECIMAL_MARKS, DATE_ORDERS = (".", ","), ("dmy", "mdy")
_NULLS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", '"NaN"', "-", "\u2013", "\u2014", "\\N")
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "wahr", "vrai"), ("false", "f", "no", "n", "0", "falsch", "faux")
# How many of a file's first rows are compared with other files, for numbers that are spelled in two ways.
_COMPARED = 1000
# Text that every notation reads alike, and that Arrow casts to the type as it stands.
_PLAIN = {
    "integer": r"-?(?:0|[1-9]\d{0,14})",
    "float": r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?",
    "boolean": "(?i:true|false)",
    **dates.ISO,
}
# What a column that is read as dates may hold, and that bears on how sure that reading is.
_TRAITS = {
    "short year": r"[^:]*?\D\d\d(?:[Tt, ]+\d\d?:.*)?",
    "dots": r"\d\d?\. ?\d\d?\..*",
    "day first": r"(?:1[3-9]|[23]\d)\..*",
}


class TextColumn:
    """The type inference and conversion of one text column of one file.

    `candidates` maps each notation that fits the values so far, such as a decimal mark or a date order, to the types
    that it yields.
    """

    def __init__(self, origin: Origin, name: str, declared: str | None, options: ReadOptions) -> None:
        self.origin, self.name, self.declared, self._options = origin, name, declared, options
        given = options.get("date_format") or {}
        order = given if isinstance(given, str) else {match_key(k): v for k, v in given.items()}.get(match_key(name))
        self.format_fault = date_format_fault(order) if order else None
        self.order = order = None if self.format_fault else order
        marks = [options["decimal"]] if "decimal" in options else DECIMAL_MARKS
        orders = [order] if order else DATE_ORDERS
        if declared:
            by_kind = dict.fromkeys(NUMBER_TYPES, marks) | dict.fromkeys(TIME_TYPES, orders)
            notations = by_kind.get(declared, [declared] * (declared in ("boolean", "json", "binary")))
        else:
            # A format given for this very column comes before any other reading of it.
            own = order and not isinstance(given, str)
            notations = orders if own else [*marks, "boolean", *orders] * options.get("infer", True)
        self.candidates: dict[str, set[str]] = {notation: set() for notation in notations}
        self.filled, self.has_text = 0, False
        # The first row and text of each of `_TRAITS`, and of a value that is `ambiguous` between two notations.
        self.traits: dict[str, tuple[int, str]] = {}
        # The first distinct numbers with a point, as they are spelled, to compare with those of other files.
        self.fractions: list[str] = []
        self._currencies: set[str] = set()
        self._spellings: list[Any] = []
        self._plain_kind: str | None = None

    def observe(self, raw: Any, rows: Any) -> str | None:
        """Drop the candidates that a batch does not fit. Return a type to which a mere cast converts it, if known."""
        self.has_text = self.has_text or raw.null_count < len(raw)
        if not self.candidates or self._is_plain(raw):
            return self._plain_kind if self.candidates else None
        texts, typed = self._trimmed(raw)
        if texts.null_count == len(texts):
            return None
        self.filled += len(texts) - texts.null_count
        if self.declared in NUMBER_TYPES:
            self._check_currencies(texts)
        before = list(self.candidates)
        found = {
            each: values for each in before if (values := self._read(each, texts, typed, self.declared)) is not None
        }
        if not found:
            self._explain_misfit(before, texts, typed, rows)
        self.candidates = {each: self.candidates[each] | _kinds(values) for each, values in found.items()}
        self._note_traits(found, texts, rows)
        if self.origin.format == "workbook" and not self.declared and found.keys() & DECIMAL_MARKS:
            self._spellings.append((texts, typed))
        kinds = {self.kind(each) for each in self.candidates}
        usable = len(kinds) == 1 and self.origin.format in ("csv", "tsv") and "%" not in (self.order or "")
        self._plain_kind = kinds.pop() if usable and (kinds != {"float"} or list(found) == ["."]) else None
        return None

    def finish(self) -> None:
        """Keep a workbook's cells as text if two that differ, such as 1.10 and 1.1, would be one number."""
        cells, self._spellings = self._spellings, []
        if cells and (mark := next((each for each in self.candidates if each in DECIMAL_MARKS), None)):
            plain = pa.chunked_array([self._plain(mark, texts, typed) for texts, typed in cells]).unique().drop_null()
            bare = pc.replace_substring_regex(plain, TRAILING_ZEROS, r"\1")
            if len(bare.unique()) < len(plain):
                self.candidates = {}
            elif (index := pc.index(pc.not_equal(plain, bare), True).as_py()) >= 0:
                self.traits["padded"] = 0, plain[index].as_py()

    def kind(self, notation: str | None) -> str:
        """Return the column's type if it is read in this notation, or in none."""
        if self.declared or (notation and self.filled):
            return self.declared or widest(self.candidates[notation or ""])
        return "string" if self.has_text else "null"

    def convert(self, raw: Any, notation: str | None, kind: str) -> Any:
        """Convert a batch of text to the type `kind`. Return None if the values do not all fit it."""
        if kind == "string":
            raw = raw if self.origin.format != "workbook" else pc.ascii_ltrim(raw, TYPED)
            nulls = list(self._options.get("null_values", ()))
            return pc.if_else(pc.is_in(raw, pa.array(nulls)), None, raw) if nulls else raw
        texts, typed = self._trimmed(raw)
        if not notation or texts.null_count == len(texts):
            return pa.nulls(len(raw)) if kind == "json" else pa.nulls(len(raw), Column("", kind).arrow_type())
        return self._read(notation, texts, typed, kind)

    def _is_plain(self, raw: Any) -> bool:
        if (kind := self._plain_kind) not in _PLAIN or not all_match(raw, _PLAIN[kind]):
            return False
        if (nulls := self._options.get("null_values")) and pc.any(pc.is_in(raw, pa.array(nulls))).as_py():
            return False
        with contextlib.suppress(pa.ArrowInvalid):
            if kind in TIME_TYPES:
                raw.cast(Column("", kind).arrow_type())
            if kind != "float" or (pc.max(pc.binary_length(raw)).as_py() or 0) <= 15 or numbers.fits_float(raw):
                self.filled += len(raw) - raw.null_count
                return True
        return False

    def _trimmed(self, raw: Any) -> tuple[Any, Any]:
        """Return the texts without spaces and nulls, and which of them the file has typed, if any."""
        typed = pc.starts_with(raw, TYPED) if self.origin.format not in ("csv", "tsv") else None
        texts = pc.utf8_trim_whitespace(raw if typed is None else pc.ascii_ltrim(raw, TYPED))
        nulls = self._options.get("null_values", () if self.declared in ("json", "binary") else _NULLS)
        return pc.if_else(pc.is_in(texts, pa.array(["", *nulls])), None, texts), typed

    def _plain(self, notation: str, texts: Any, typed: Any) -> Any:
        """Rewrite numbers as plain digits, or dates in ISO 8601. Those that the file has typed are so already."""
        is_number = notation in DECIMAL_MARKS
        if typed is not None:
            typed = pc.and_(typed, matches(texts, numbers.PLAIN if is_number else dates.ANY_ISO))
            if (written := pc.if_else(typed, None, texts)).null_count == len(texts):
                return texts
            return None if (plain := self._plain(notation, written, None)) is None else pc.coalesce(plain, texts)
        if is_number:
            return numbers.digits(texts, notation, declared=bool(self.declared))
        return dates.iso_texts(texts, notation, given=bool(self.order), declared=bool(self.declared))

    def _read(self, notation: str, texts: Any, typed: Any, kind: str | None) -> Any:
        if notation == "boolean":
            count, lower = None if self.declared else 1, pc.utf8_lower(texts)
            fits = all_match(lower, "|".join((*_TRUE[:count], *_FALSE[:count])))
            return pc.if_else(pc.is_null(lower), None, pc.is_in(lower, pa.array(_TRUE))) if fits else None
        if notation == "json":
            found = dates.each_distinct(texts, lambda text: to_json(json.loads(text, parse_float=json_number)))
            return None if found is None else pa.ExtensionArray.from_storage(pa.json_(), found)
        if notation == "binary":
            return dates.each_distinct(texts, lambda text: base64.b64decode(text, validate=True))
        if (plain := self._plain(notation, texts, typed)) is None:
            return None
        if notation in DECIMAL_MARKS:
            return numbers.numbers(plain, kind)
        zone = self._options.get("timezone")
        return dates.moments(plain, kind, zoneinfo.ZoneInfo(zone) if zone else None)

    def _check_currencies(self, texts: Any) -> None:
        signs = pc.extract_regex(texts, f"(?P<sign>{numbers.CURRENCY})").drop_null().field(0)
        self._currencies |= set(signs.unique().to_pylist())
        if len(self._currencies) > 1:
            raise self.origin.error(f"Column {self.name!r} mixes currencies. Declare it as string.")

    def _note_traits(self, found: dict[str, Any], texts: Any, rows: Any) -> None:
        masks = {}
        for first, second in (DECIMAL_MARKS, DATE_ORDERS):
            if first in found and second in found and not found[first].equals(found[second]):
                common = pa.float64() if first == "." else found[first].type
                masks["ambiguous"] = pc.not_equal(*(found[each].cast(common, safe=False) for each in (first, second)))
        has_fractions = "." in found and not pa.types.is_integer(found["."].type)
        if has_fractions and not self.declared and self.origin.format != "workbook":
            shorter = pc.replace_substring_regex(texts, numbers.PADDED, r"\1")
            masks["twins"] = pc.and_(pc.not_equal(shorter, texts), pc.is_in(shorter, texts))
            self.fractions = self.fractions or texts[:_COMPARED].drop_null().unique().to_pylist()
        if found.keys() & {"dmy", "mdy", "ymd"} and not all_match(texts, dates.ANY_ISO):
            masks |= {trait: matches(texts, pattern) for trait, pattern in _TRAITS.items()}
            masks["short year"] = pc.and_not(masks["short year"], matches(texts, r"[^:]*\d{4}.*"))
        for trait, mask in masks.items():
            if (index := pc.index(mask, True).as_py()) >= 0:
                self.traits.setdefault(trait, (rows[index].as_py(), texts[index].as_py()))

    def _explain_misfit(self, notations: Sequence[str], texts: Any, typed: Any, rows: Any) -> None:
        """Raise for the first value that a declared column cannot hold, or warn of one that keeps a column as text."""

        def fails(count: int) -> bool:
            part, marks = texts[:count], None if typed is None else typed[:count]
            return part.null_count < count and all(self._read(n, part, marks, self.declared) is None for n in notations)

        option = "`decimal`, " if self.declared in NUMBER_TYPES else "`date_format`, " * (self.declared in TIME_TYPES)
        why = None if self.declared else self._why_text(notations, texts, typed)
        if self.declared or why:
            index = bisect.bisect_left(range(1, len(texts)), True, key=fails)
            row, text = rows[index].as_py(), texts[index].as_py()
            shown = repr(text if len(text) < 200 else "...")
            if why:
                return self.origin.warn(f"Column {self.name!r} is kept as text, since {shown} {why}.", row)
            zone = self._options.get("timezone") if self.declared == "timestamptz" else None
            if zone and any(self._read(each, texts[index:][:1], None, "timestamp") is not None for each in notations):
                raise self.origin.error(
                    f"Column {self.name!r} holds {shown}, which clocks in {zone} show twice or never. Add its offset "
                    "in the file, or declare it timestamp and convert it in a model.",
                    row,
                )
            raise self.origin.error(
                f"Column {self.name!r} is declared {self.declared}, and holds {shown}. Correct it, or set "
                f"{'`timezone`, ' * (self.declared == 'timestamptz')}{option}`null_values` or another type."
                f"{f' {self.format_fault}' if self.format_fault else ''}",
                row,
            )
        return None

    def _why_text(self, notations: Sequence[str], texts: Any, typed: Any) -> str | None:
        for option, rivals in (("decimal", DECIMAL_MARKS), ("date_format", DATE_ORDERS)):
            if option in self._options and any(self._read(each, texts, typed, None) is not None for each in rivals):
                return f"does not fit `{option}`, or the values above it"
        if list(notations) == [self.order]:
            return "does not fit `date_format`"
        if set(notations) & {*DATE_ORDERS} and all_match(texts, dates.ANY_ISO):
            return "is not a real date, or has a time or a zone where others have none"
        for what, pattern in (("number", r"-?[\d.,]+"), ("date", r"\d{1,4}[-/]\d\d?[-/]\d{1,4}(?:[T, ].*)?")):
            odd = pc.sum(pc.invert(matches(texts, pattern))).as_py()
            if 0 < odd <= self.filled / 2 and bool(set(notations) & {*DECIMAL_MARKS}) >= (what == "number"):
                return f"is not a plain {what}"
        return None


def _kinds(values: Any) -> set[str]:
    wide = pa.types.is_integer(values.type) and any(abs(bound) > 2**53 for bound in pc.min_max(values).as_py().values())
    return {columns_of(pa.schema([("", values.type)]))[0].type, *["wide"] * wide}


def widest(kinds: Collection[str]) -> str:
    """Return the one type that holds all these types. `wide` stands for integers that a float would round."""
    present = set(kinds) - {"null", "wide"}
    if len(present) > 1 and present <= set(NUMBER_TYPES):
        return "decimal" if "decimal" in present or "wide" in kinds else "float"
    return "string" if len(present) > 1 else next(iter(present), "null")
