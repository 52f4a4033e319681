"""The type `numeric`: exact numbers with no fixed scale, which travel through Arrow as text."""

from __future__ import annotations

import contextlib
from decimal import Decimal
from typing import Any

import attrs
import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.columns import DECIMAL_DIGITS, Column

_PLAIN = r"^-?\d+(\.\d+)?$"


def is_numeric(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.OpaqueType) and kind.vendor_name == "puppi"


def numeric_array(array: Any, scale: int = 0) -> Any:
    """Make a `numeric` array from integers, decimals or their text."""
    texts = array.storage if is_numeric(array.type) else array.cast(pa.string())
    if not is_numeric(array.type) and not pc.all(pc.match_substring_regex(texts, _PLAIN), min_count=0).as_py():
        texts = pa.array([text and format(Decimal(text), "f") for text in texts.to_pylist()], pa.string())
    return pa.ExtensionArray.from_storage(Column("", "numeric", scale).arrow_type(), texts)


def numeric_values(array: Any) -> list[Any]:
    """Return a `numeric` array's values: an `int` for each that is written with no point, and else a `Decimal`."""
    numbers = [text and Decimal(text) for text in array.storage.to_pylist()]
    return [int(n) if n is not None and n.as_tuple().exponent == 0 and n.adjusted() < 4000 else n for n in numbers]


@attrs.define
class Digits:
    """The digits that the numbers of one column have needed so far."""

    # After the point: as written, and without trailing zeros.
    scale: int = 0
    places: int = 0
    # No whole part is larger. Past 64 bits, this is only as exact as a count of digits.
    largest: int = 0
    fits_integer: bool = True
    finite: bool = True

    def note(self, array: Any) -> None:
        """Take in an array of integers, decimals or `numeric`."""
        if array.null_count == len(array):
            return
        if is_numeric(array.type):
            with contextlib.suppress(pa.ArrowInvalid):
                array = array.storage.cast(pa.int64())
        if is_numeric(array.type):
            self._note_texts(array.storage)
        else:
            self.largest = max(self.largest, *(abs(int(bound)) for bound in pc.min_max(array).as_py().values()))
            scale = getattr(array.type, "scale", 0)
            self.scale, self.places = max(self.scale, scale), max(self.places, scale)
        self.fits_integer &= pa.types.is_integer(array.type)

    def plain(self, name: str, *, whole: bool = True) -> Column | None:
        """Return the `integer` (unless not `whole`) or `decimal` column that holds the numbers as written, if any."""
        if self.fits_integer and whole:
            return Column(name, "integer")
        return Column(name, "decimal", self.scale) if self._fit(self.scale) else None

    def exact_scale(self) -> int | None:
        """Return a scale with which 38 digits hold the numbers, if need be without trailing zeros, or else None."""
        return next(filter(self._fit, (self.scale, self.places)), None)

    def _fit(self, scale: int) -> bool:
        return self.finite and scale <= DECIMAL_DIGITS and self.largest < 10 ** (DECIMAL_DIGITS - scale)

    def _note_texts(self, texts: Any) -> None:
        def longest(part: Any) -> int:
            return int(pc.max(pc.binary_length(part)).as_py() or 0)

        parts = pc.extract_regex(texts, r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)$")
        self.finite &= parts.null_count == texts.null_count
        whole, fraction = parts.flatten()
        trimmed = pc.ascii_rtrim(fraction, "0")
        self.scale, self.places = max(self.scale, longest(fraction)), max(self.places, longest(trimmed))
        self.largest = max(self.largest, 10 ** min(longest(whole), DECIMAL_DIGITS + 1) - 1)
