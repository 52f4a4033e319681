"""Type inference for a text column, which tries each possible notation against all its values."""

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

NUMBER_TYPES, TIME_TYPES = ("integer", "float", "decimal"), ("date", "timestamp", "timestamptz")
DECIMAL_MARKS, DATE_ORDERS = (".", ","), ("dmy", "mdy")
_NULLS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", '"NaN"', "-", "\u2013", "\u2014", "\\N")


class TextColumn:
    """The type inference and conversion of one text column of one file.

    `candidates` maps each notation that fits the values so far, such as a decimal mark or a date order, to the types
    that it yields.
    """

    def __init__(self, document: Document, name: str, declared: str | None, options: ReadOptions) -> None:
        self._document, self.name, self.declared, self._options = document, name, declared, options
        self._zone = zoneinfo.ZoneInfo(options["timezone"]) if "timezone" in options else None
        given = options.get("date_format")
        order = given if isinstance(given, str) else (given or {}).get(name)
        marks = [options["decimal"]] if "decimal" in options else DECIMAL_MARKS
        by_kind = {"boolean": ["boolean"], "json": ["json"], "binary": ["binary"], **dict.fromkeys(NUMBER_TYPES, marks)}
        by_kind |= dict.fromkeys(TIME_TYPES, [order] if order else DATE_ORDERS)
        candidates = (
            by_kind.get(declared, ())
            if declared
            else [*marks, "boolean", *by_kind["date"]] * options.get("infer", True)
        )
        # A format given for this very column comes before any other reading of it.
        if order and not declared and not isinstance(given, str):
            candidates = [order]
        self.candidates: dict[str, set[str]] = {notation: set() for notation in candidates}
        self.notation: str | None = None
        self._currencies: set[str] = set()
        self.filled = self._has_text = False
        # The first row that two notations read differently, and its text.
        self._ambiguity: tuple[int, str] | None = None

    def observe(self, raw: Any, numbers: Sequence[int]) -> None:
        """Drop the candidates that a batch of values does not fit. `numbers` are the values' row numbers."""
        self._has_text = self._has_text or raw.null_count < len(raw)
        if not self.candidates or (texts := self._trimmed(raw)).null_count == len(texts):
            return
        self.filled, found = True, {}
        if self.declared in NUMBER_TYPES:
            self._currencies |= set(
                pc.extract_regex(texts, f"(?P<sign>{spellings.CURRENCY})").drop_null().field(0).unique().to_pylist()
            )
            if len(self._currencies) > 1:
                raise self._document.error(f"Column {self.name!r} mixes currencies. Declare it as string.")
        for notation in list(self.candidates):
            if (values := self._read(notation, texts, self.declared)) is not None:
                found[notation] = values
                self.candidates[notation].add(columns_of(pa.schema([("", values.type)]))[0].type)
                if not self.declared and pa.types.is_integer(values.type) and self._is_wide(values):
                    self.candidates[notation].add("wide")
            elif self.declared and len(self.candidates) == 1:
                raise self._mismatch_error(notation, texts, numbers)
            else:
                del self.candidates[notation]
        if not self.candidates:
            self._explain_text(texts, numbers)
        for first, second in (DECIMAL_MARKS, DATE_ORDERS):
            if not self._ambiguity and first in found and second in found and not found[first].equals(found[second]):
                pairs = zip(found[first].to_pylist(), found[second].to_pylist(), strict=True)
                if (index := next((n for n, (a, b) in enumerate(pairs) if a != b), None)) is not None:
                    self._ambiguity = numbers[index], texts[index].as_py()

    @property
    def evidence(self) -> set[str]:
        """The decimal mark or date order that this column's values prove, as a set that is empty if they prove none."""
        if not self.filled or len(self.candidates) != 1:
            return set()
        return set(self.candidates) & {*DECIMAL_MARKS, *DATE_ORDERS}

    def infer_type(self, evidence: Collection[str], delimiter: str | None) -> str:
        """Choose the column's notation and return its type, given the `evidence` of all the file's columns."""
        if not self.filled:
            return self.declared or ("string" if self._has_text else "null")
        candidates = [notation for notation, kinds in self.candidates.items() if self._kind(kinds) != "string"]
        if len(candidates) > 1 and self._ambiguity:
            row, text = self._ambiguity
            candidates = [notation for notation in candidates if notation in evidence] or candidates
            if len(candidates) > 1 and candidates[0] == "." and "," not in text and delimiter != ";":
                candidates = ["."]
            if len(candidates) > 1:
                option = (
                    'decimal="." or decimal=","'
                    if candidates[0] in DECIMAL_MARKS
                    else 'date_format="dmy" or date_format="mdy"'
                )
                raise self._document.error(
                    f"{text!r} in column {self.name!r} can be read in two ways. Set {option}.", row
                )
        # Beside commas between fields, "1,2" is as likely a list.
        if candidates == [","] and delimiter == "," and not self.declared and "decimal" not in self._options:
            if "." not in evidence:
                raise self._document.error(
                    f'Column {self.name!r} may hold decimal commas. Set decimal="," or decimal=".".'
                )
            candidates = []
        self.notation = candidates[0] if candidates else None
        return self._kind(self.candidates[self.notation]) if self.notation else "string"

    def convert(self, raw: Any, kind: str) -> Any:
        """Convert a batch of text to the type `kind`. Return None if the values do not all fit it."""
        if kind == "string":
            return pc.if_else(pc.is_in(raw, pa.array(self._options.get("null_values", ()), pa.string())), None, raw)
        if not self.notation or (texts := self._trimmed(raw)).null_count == len(texts):
            return pa.nulls(len(raw)) if kind == "json" else pa.nulls(len(raw), Column("", kind).arrow_type())
        return self._read(self.notation, texts, kind)

    def _explain_text(self, texts: Any, numbers: Sequence[int]) -> None:
        odd = pc.invert(pc.match_substring_regex(texts, r"^-?[\d.,]+$"))
        if 0 < (count := pc.sum(odd).as_py() or 0) < (len(texts) - texts.null_count) / 2:
            row = numbers[pc.index(odd, True).as_py()]
            self._document.warn(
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

    def _read(self, notation: str, texts: Any, kind: str | None) -> Any:
        if notation in DECIMAL_MARKS:
            plain = spellings.digits(texts, notation, declared=bool(self.declared))
            return None if plain is None else spellings.numbers(plain, kind)
        if notation == "boolean":
            return spellings.booleans(texts, declared=bool(self.declared))
        if notation in ("json", "binary"):
            return spellings.documents(texts) if notation == "json" else spellings.binaries(texts)
        return spellings.moments(texts, notation, kind, self._zone)

    def _mismatch_error(self, notation: str, texts: Any, numbers: Sequence[int]) -> Exception:
        def fits(notation: str, count: int) -> bool:
            part = texts.slice(0, count)
            return part.null_count == count or self._read(notation, part, self.declared) is not None

        low, high = 1, len(texts)
        candidates = next(
            (
                pair
                for pair in (DECIMAL_MARKS, DATE_ORDERS)
                if notation in pair and not self._options.keys() & {"decimal", "date_format"}
            ),
            (notation,),
        )
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if any(fits(each, middle) for each in candidates) else (low, middle)
        if any(fits(each, low) for each in candidates):
            low = next(count for count in range(1, len(texts) + 1) if not fits(notation, count))
        option = {
            **dict.fromkeys(NUMBER_TYPES, "`decimal`, "),
            **dict.fromkeys(TIME_TYPES, "`date_format`, "),
            "timestamptz": "`timezone`, `date_format`, ",
        }
        text = texts[low - 1].as_py()
        return self._document.error(
            f"Column {self.name!r} is declared {self.declared}, and holds {text if len(text) < 200 else '...'!r}. "
            f"Correct it, or set {option.get(self.declared or '', '')}`null_values` or another type.",
            numbers[low - 1],
        )


def widest(kinds: Collection[str]) -> str:
    """Return the one type that holds all these types. `wide` stands for integers that a float would round."""
    present = set(kinds) - {"null", "wide"}
    if len(present) > 1 and present <= set(NUMBER_TYPES):
        return "decimal" if "decimal" in present or "wide" in kinds else "float"
    return "string" if len(present) > 1 else next(iter(present), "null")
