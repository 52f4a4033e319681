"""One hinted column: its type, and the conversion of values to that."""

from __future__ import annotations

import datetime as dt
import decimal
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
from dlt.common.data_types import coerce_value, py_type_to_sc_type
from dlt.common.time import normalize_timezone

from puppi import PuppiError
from puppi.plugin import from_json

# For each of dlt's types: the Python types that need no conversion, and the Arrow type of a column with no values.
_TYPES: dict[str, tuple[set[type], Any]] = {
    "text": ({str}, pa.string()),
    "bigint": ({int}, pa.int64()),
    "double": ({float}, pa.float64()),
    "bool": ({bool}, pa.bool_()),
    "binary": ({bytes}, pa.binary()),
    "date": ({dt.date}, pa.date32()),
    "json": ({dict, list}, pa.json_()),
    "timestamp": (set(), pa.timestamp("us", "UTC")),
    "decimal": (set(), pa.decimal128(38, 0)),
    "wei": (set(), pa.decimal128(38, 0)),
    "time": (set(), pa.null()),
}
_NANOSECONDS = re.compile(r":\d\d[.,]\d{6}0*[1-9]")


class HintedColumn:
    """A column that a hint names. `about` is dlt's description of it."""

    def __init__(self, name: str, about: Mapping[str, Any]) -> None:
        self.name, self.data_type = name, about.get("data_type")
        self.required = about.get("nullable") is False
        self._zoned = about.get("timezone") is not False
        kept, self.arrow_type = _TYPES.get(self.data_type or "", (set(), pa.null()))
        self._kept = kept | {type(None)}
        self._scale: int | None = about.get("scale") if self.data_type == "decimal" else None
        self._digits = decimal.Context(prec=about.get("precision") or 38, rounding=decimal.ROUND_HALF_UP)
        if self.data_type == "timestamp" and not self._zoned:
            self.arrow_type = pa.timestamp("us")
        elif self._scale is not None and self._scale <= 38:
            self.arrow_type = pa.decimal128(38, self._scale)

    def convert(self, rows: list[dict[str, Any]]) -> None:
        """Give this column's values their type, in place."""
        name, kept = self.name, self._kept
        for row in rows if self.data_type else ():
            if type(value := row.get(name)) not in kept:
                try:
                    row[name] = self._converted(value)
                except (ValueError, TypeError, ArithmeticError):
                    raise PuppiError(
                        f"The column {name!r} is hinted as {self._described()}, which cannot hold {value!r:.80}. "
                        "Convert it with add_map, or change the hint."
                    ) from None

    def fits(self, found: pa.DataType) -> bool:
        """Say whether an Arrow column needs no conversion."""
        if self.data_type == "timestamp":
            return bool(pa.types.is_timestamp(found) and bool(found.tz) == self._zoned)
        if self.data_type == "decimal":
            return bool(pa.types.is_decimal(found) and self._scale in (None, found.scale))
        alike = {"bigint": pa.types.is_integer, "text": pa.types.is_large_string, "time": pa.types.is_time}
        return (
            not self.data_type or found == self.arrow_type or (self.data_type in alike and alike[self.data_type](found))
        )

    def _converted(self, value: Any) -> Any:
        target = self.data_type
        if target == "json":
            # dlt's parser would round a long number.
            return from_json(value) if isinstance(value, str) else value
        if target in ("timestamp", "time") and isinstance(value, str) and _NANOSECONDS.search(value):
            raise ValueError
        if target == "text" and not isinstance(value, str) and type(value).__module__ == "uuid":
            return str(value)
        if not (target == "timestamp" and type(value) is dt.datetime):
            value = coerce_value(target, py_type_to_sc_type(type(value)), value)  # type: ignore[arg-type]
        if target == "timestamp":
            return normalize_timezone(value, self._zoned, dt.UTC)
        if self._scale is not None:
            return Decimal(value).quantize(Decimal(1).scaleb(-self._scale), context=self._digits)
        return value

    def _described(self) -> str:
        if self.data_type in ("timestamp", "time"):
            return f"{self.data_type} (to the microsecond)"
        return str(self.data_type) if self._scale is None else f"decimal({self._digits.prec}, {self._scale})"
