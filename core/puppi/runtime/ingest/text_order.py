"""The exact order of text that spells instants or numbers.

Each value has a typed form, which is stored beside it and may be rounded down, and the digits that the rounding left
out. Two values compare by their typed forms, and then by those digits as text.
"""

from __future__ import annotations

import decimal
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.arrow import convert
from puppi.data.columns import ISO_PATTERNS, ORDER, Column

NUMBER = r"-?\d+(\.\d+)?"
PATTERNS = {
    **{order: pattern.replace("0{0,3}", "[0-9]*") for order, pattern in ISO_PATTERNS.items()},
    "decimal": NUMBER,
}
# Adds and subtracts without rounding.
EXACT = decimal.Context(prec=decimal.MAX_PREC)
# The digits that the typed form leaves out, in a staged table.
FINER = Column("_puppi_finer", "string")
_WHOLE_DIGITS, _SCALE, _MAX_DIGITS = 28, 9, 10_000
_SHORT_NUMBER = rf"^-?\d{{1,{_WHOLE_DIGITS}}}(\.\d{{1,{_SCALE}}})?$"


def order_column(order: str) -> Column:
    """Return the hidden column that holds the typed forms."""
    return Column(ORDER, order, _SCALE * (order == "decimal"))


def split(texts: Any, order: str) -> tuple[Any, Any] | None:
    """Return the typed forms of some texts and their finer digits, or None if one spells no real value."""
    column, none = order_column(order), pa.repeat("", len(texts))
    if order == "decimal":
        if pc.all(pc.match_substring_regex(texts, _SHORT_NUMBER)).as_py():
            return texts.cast(column.arrow_type()), none
        if pc.max(pc.binary_length(texts)).as_py() > _MAX_DIGITS:
            return None
        typed, finer = zip(*map(_split_number, texts.to_pylist()), strict=True)
        return pa.array(typed, column.arrow_type()), pa.array(finer, pa.string())
    if (exact := convert(texts, column)) is not None:
        return exact, none
    if (rounded := convert(pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1"), column)) is None:
        return None
    return rounded, pc.utf8_rtrim(pc.replace_substring_regex(texts, r"^[^.]*(?:\.\d{1,6}(\d*).*)?$", r"\1"), "0")


def _split_number(text: str) -> tuple[Decimal, str]:
    with decimal.localcontext(EXACT):
        value = Decimal(text)
        if (digits := value.adjusted() + 1) > _WHOLE_DIGITS:
            # The column has one digit to spare. There, a longer number goes by its length, and then by its digits.
            value = (10**_WHOLE_DIGITS + digits * 10**24 + abs(value).scaleb(24 - digits)).copy_sign(value)
        rounded = value.quantize(Decimal(1).scaleb(-_SCALE), decimal.ROUND_FLOOR)
        return rounded, format(value - rounded, "f").partition(".")[2][_SCALE:].rstrip("0")
