"""Settles a text column's type from all its values, by trying each way that it might be spelled."""

from __future__ import annotations

import zoneinfo
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.plugin import Column, columns_of
from puppi_adapter_filesystem.readers import spellings
from puppi_adapter_filesystem.readers.documents import Document
from puppi_adapter_filesystem.readers.options import ReadOptions

NUMBERS, MOMENTS = ("integer", "float", "decimal"), ("date", "timestamp", "timestamptz")
MARKS, ORDERS = (".", ","), ("dmy", "mdy")
_NULLS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", '"NaN"', "-", "\u2013", "\u2014", "\\N")


class TextColumn:
    """One column of one file. `ways` are the spellings that its values so far allow, each with the types it gives."""

    def __init__(self, document: Document, name: str, declared: str | None, options: ReadOptions) -> None:
        self._document, self.name, self.declared, self._options = document, name, declared, options
        self._zone = zoneinfo.ZoneInfo(options["timezone"]) if "timezone" in options else None
        given = options.get("date_format")
        order = given if isinstance(given, str) else (given or {}).get(name)
        marks = [options["decimal"]] if "decimal" in options else MARKS
        by_kind = {"boolean": ["boolean"], "json": ["json"], "binary": ["binary"], **dict.fromkeys(NUMBERS, marks)}
        by_kind |= dict.fromkeys(MOMENTS, [order] if order else ORDERS)
        ways = (
            by_kind.get(declared, ())
            if declared
            else [*marks, "boolean", *by_kind["date"]] * options.get("infer", True)
        )
        # A format given for this very column comes before any other reading of it.
        if order and not declared and not isinstance(given, str):
            ways = [order]
        self.ways: dict[str, set[str]] = {way: set() for way in ways}
        self.way: str | None = None
        self._currencies: set[str] = set()
        self.filled = self._has_text = False
        # The first row at which two spellings of it disagree, and its text.
        self._doubt: tuple[int, str] | None = None

    def see(self, raw: Any, numbers: Sequence[int]) -> None:
        self._has_text = self._has_text or raw.null_count < len(raw)
        if not self.ways or (texts := self._trimmed(raw)).null_count == len(texts):
            return
        self.filled, found = True, {}
        if self.declared in NUMBERS:
            self._currencies |= set(
                pc.extract_regex(texts, f"(?P<sign>{spellings.CURRENCY})").drop_null().field(0).unique().to_pylist()
            )
            if len(self._currencies) > 1:
                raise self._document.fault(f"Column {self.name!r} mixes currencies. Declare it as string.")
        for way in list(self.ways):
            if (values := self._read(way, texts, self.declared)) is not None:
                found[way] = values
                self.ways[way].add(columns_of(pa.schema([("", values.type)]))[0].type)
                if not self.declared and pa.types.is_integer(values.type) and self._is_wide(values):
                    self.ways[way].add("wide")
            elif self.declared and len(self.ways) == 1:
                raise self._unfit(way, texts, numbers)
            else:
                del self.ways[way]
        if not self.ways:
            self._explain_text(texts, numbers)
        for first, second in (MARKS, ORDERS):
            if not self._doubt and first in found and second in found and not found[first].equals(found[second]):
                pairs = zip(found[first].to_pylist(), found[second].to_pylist(), strict=True)
                if (index := next((n for n, (a, b) in enumerate(pairs) if a != b), None)) is not None:
                    self._doubt = numbers[index], texts[index].as_py()

    @property
    def evidence(self) -> set[str]:
        """The convention that only its own values could have."""
        if not self.filled or len(self.ways) != 1:
            return set()
        return set(self.ways) & {*MARKS, *ORDERS}

    def settle(self, evidence: Collection[str], delimiter: str | None) -> str:
        """Its type, given what the file's other columns show."""
        if not self.filled:
            return self.declared or ("string" if self._has_text else "null")
        ways = [way for way, kinds in self.ways.items() if self._kind(kinds) != "string"]
        if len(ways) > 1 and self._doubt:
            row, text = self._doubt
            ways = [way for way in ways if way in evidence] or ways
            if len(ways) > 1 and ways[0] == "." and "," not in text and delimiter != ";":
                ways = ["."]
            if len(ways) > 1:
                option = 'decimal="." or decimal=","' if ways[0] in MARKS else 'date_format="dmy" or date_format="mdy"'
                raise self._document.fault(
                    f"{text!r} in column {self.name!r} can be read in two ways. Set {option}.", row
                )
        # Beside commas between fields, "1,2" is as likely a list.
        if ways == [","] and delimiter == "," and not self.declared and "decimal" not in self._options:
            if "." not in evidence:
                raise self._document.fault(
                    f'Column {self.name!r} may hold decimal commas. Set decimal="," or decimal=".".'
                )
            ways = []
        self.way = ways[0] if ways else None
        return self._kind(self.ways[self.way]) if self.way else "string"

    def convert(self, raw: Any, kind: str) -> Any:
        """None if the values do not all fit `kind`."""
        if kind == "string":
            return pc.if_else(pc.is_in(raw, pa.array(self._options.get("null_values", ()), pa.string())), None, raw)
        if not self.way or (texts := self._trimmed(raw)).null_count == len(texts):
            return pa.nulls(len(raw)) if kind == "json" else pa.nulls(len(raw), Column("", kind).arrow_type())
        return self._read(self.way, texts, kind)

    def _explain_text(self, texts: Any, numbers: Sequence[int]) -> None:
        odd = pc.invert(pc.match_substring_regex(texts, r"^-?[\d.,]+$"))
        if 0 < (count := pc.sum(odd).as_py() or 0) < (len(texts) - texts.null_count) / 2:
            row = numbers[pc.index(odd, True).as_py()]
            self._document.note(
                f"Column {self.name!r} is kept as text, since {count:,} of its values, as in row {row:,}, are not "
                "numbers."
            )

    def _kind(self, kinds: set[str]) -> str:
        return self.declared or widest(kinds)

    def _is_wide(self, integers: Any) -> bool:
        return any(abs(bound) > 2**53 for bound in pc.min_max(integers).as_py().values())

    def _trimmed(self, raw: Any) -> Any:
        texts = pc.utf8_trim_whitespace(raw)
        nulls = self._options.get("null_values", () if self.declared in ("json", "binary") else _NULLS)
        return pc.if_else(pc.is_in(texts, pa.array(["", *nulls])), None, texts)

    def _read(self, way: str, texts: Any, kind: str | None) -> Any:
        if way in MARKS:
            plain = spellings.digits(texts, way, declared=bool(self.declared))
            return None if plain is None else spellings.numbers(plain, kind)
        if way == "boolean":
            return spellings.booleans(texts, declared=bool(self.declared))
        if way in ("json", "binary"):
            return spellings.documents(texts) if way == "json" else spellings.binaries(texts)
        return spellings.moments(texts, way, kind, self._zone)

    def _unfit(self, way: str, texts: Any, numbers: Sequence[int]) -> Exception:
        def fits(way: str, count: int) -> bool:
            part = texts.slice(0, count)
            return part.null_count == count or self._read(way, part, self.declared) is not None

        low, high = 1, len(texts)
        ways = next(
            (pair for pair in (MARKS, ORDERS) if way in pair and not self._options.keys() & {"decimal", "date_format"}),
            (way,),
        )
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if any(fits(each, middle) for each in ways) else (low, middle)
        if any(fits(each, low) for each in ways):
            low = next(count for count in range(1, len(texts) + 1) if not fits(way, count))
        option = {
            **dict.fromkeys(NUMBERS, "`decimal`, "),
            **dict.fromkeys(MOMENTS, "`date_format`, "),
            "timestamptz": "`timezone`, `date_format`, ",
        }
        text = texts[low - 1].as_py()
        return self._document.fault(
            f"Column {self.name!r} is declared {self.declared}, and holds {text if len(text) < 200 else '...'!r}. "
            f"Correct it, or set {option.get(self.declared or '', '')}`null_values` or another type.",
            numbers[low - 1],
        )


def widest(kinds: Collection[str]) -> str:
    """The type for a column whose parts have these. `wide` stands for integers that a float would round."""
    present = set(kinds) - {"null", "wide"}
    if len(present) > 1 and present <= set(NUMBERS):
        return "decimal" if "decimal" in present or "wide" in kinds else "float"
    return "string" if len(present) > 1 else next(iter(present), "null")
