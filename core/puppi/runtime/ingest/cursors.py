"""Cursor values: how they compare, the greatest so far, and where to resume."""

from __future__ import annotations

import datetime as dt
import re
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.arrow import convert
from puppi.data.columns import ISO_PATTERNS, ORDER, Column
from puppi.data.records import Scalar
from puppi.data.values import to_values
from puppi.data.versions import Watermark
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec
from puppi.runtime.ingest.spool import Spool

_NUMBER_TEXT = r"-?\d{1,28}(\.\d{1,9})?"
_TEXT_ORDERS = {**ISO_PATTERNS, "decimal": _NUMBER_TEXT}
_ORDERED = ("integer", "float", "decimal", "date", "timestamp", "timestamptz", "string")


class Cursor:
    """An append source's cursor column. Text that spells instants or numbers compares as those, in a hidden column."""

    def __init__(self, column: Column, spool: Spool, before: Watermark | None) -> None:
        self.column, self.watermark = column, before
        if column.type not in (*_ORDERED, "null"):
            raise PuppiError(
                f"The cursor {column.name!r} is {column.type}, which has no order. "
                "Give all its values one type: a number, a date, a timestamp or text."
            )
        self.order = self._order_of_text(spool, before) if column.type == "string" else column.type
        self.hidden = Column(ORDER, self.order, 9 * (self.order == "decimal")) if self.order != column.type else None

    def note(self, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        """Raise the watermark to cover a batch, and return the values by which its rows compare."""
        values = batch.column(self.column.name)
        missing = pc.is_null(values, nan_is_null=True)
        if pc.any(missing).as_py():
            raise PuppiError(
                f"The cursor {self.column.name!r} is null in row {first_row + pc.index(missing, True).as_py() + 1}. "
                "Every row of an append source needs one; fill it in, or choose another column."
            )
        ordered = self._ordered(values)
        greatest = to_values(values.slice(pc.index(ordered, pc.max(ordered)).as_py(), 1))[0]
        if self.watermark is None or self._key(greatest) > self._key(self.watermark.scalar.value):
            self.watermark = Watermark(Scalar.of(greatest), self.order)
        else:
            self.watermark = Watermark(self.watermark.scalar, self.order)
        return ordered

    def _key(self, value: Any) -> Any:
        return to_values(self._ordered(pa.array([value])))[0] if self.hidden else value

    def _ordered(self, values: Any) -> Any:
        if not self.hidden:
            return values
        ordered = values.cast(self.hidden.arrow_type()) if self.order == "decimal" else convert(values, self.hidden)
        if ordered is None and self.order != "date":
            # Finer than a microsecond: rows that differ only past that are a tie, which is safe.
            ordered = convert(pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1"), self.hidden)
        if ordered is None:
            raise PuppiError(f"The cursor {self.column.name!r} holds text that is not a real {self.order}. Correct it.")
        return ordered

    def _order_of_text(self, spool: Spool, before: Watermark | None) -> str:
        if before and before.order == "string":
            return "string"
        examples = {before.order: before.scalar.text} if before else {}
        for batch in spool.batches([self.column]):
            rest = batch.column(0).drop_null()
            for order, pattern in _TEXT_ORDERS.items():
                matches = pc.match_substring_regex(rest, f"^{pattern.replace('0{0,3}', '[0-9]{0,3}')}$")
                if pc.any(matches).as_py():
                    examples.setdefault(order, rest.filter(matches)[0].as_py())
                    rest = rest.filter(pc.invert(matches))
            if len(rest):
                examples.setdefault("string", rest[0].as_py())
        if len(examples) > 1 and examples.keys() & ISO_PATTERNS.keys():
            first, second, *_ = examples.values()
            raise PuppiError(
                f"The cursor {self.column.name!r} holds both {first!r} and {second!r}, which cannot be compared. "
                "Write all its values in one form, each with a time zone or none."
            )
        return next(iter(examples)) if len(examples) == 1 else "string"


def resume_from(asset: AssetSpec, watermark: Watermark | None) -> Any:
    """Work out `ctx.cursor_from`: the watermark less the lookback, or else `cursor_start`."""
    start = _typed_start(asset)
    if watermark is None:
        return start
    value = watermark.scalar.value
    if asset.lookback is None:
        return value
    temporal = watermark.order in ISO_PATTERNS
    if watermark.order == "string" or temporal != (asset.lookback.type == "duration"):
        raise PuppiError(
            f"`lookback` does not suit the cursor value {watermark.scalar.text!r}. "
            "Use a duration for dates and timestamps, and a number for numbers."
        )
    if temporal:
        moved = _earlier(value, dt.timedelta(seconds=float(asset.lookback.text)))
    else:
        difference = Decimal(str(value)) - Decimal(asset.lookback.text)
        moved = type(value)(difference // 1 if type(value) is int else difference)
    try:
        return moved if start is None or isinstance(moved, str) else max(moved, min(start, value))
    except TypeError:
        return moved


def _earlier(value: Any, by: dt.timedelta) -> Any:
    if isinstance(value, dt.datetime):
        return value - by
    if isinstance(value, dt.date):
        return value + dt.timedelta(days=(-by).days)
    if re.fullmatch(ISO_PATTERNS["date"], value):
        return _earlier(dt.date.fromisoformat(value), by).isoformat()
    moment = dt.datetime.fromisoformat(value) - by
    # In the source's own spelling, since it may compare the text.
    precision = "microseconds" if re.search(r"\.\d{4}", value) else "milliseconds" if "." in value else "seconds"
    text = moment.isoformat(value[10], precision)
    return text.replace("+00:00", "Z") if value.endswith("Z") else text


def _typed_start(asset: AssetSpec) -> Any:
    if asset.cursor_start is None:
        return None
    value = asset.cursor_start.value
    kinds = [field.kind for field in asset.schema.columns if field.name == asset.cursor] if asset.schema else []
    typed = convert(pa.array([value]), Column("", kinds[0])) if kinds and type(value) in (str, int) else None
    return value if typed is None else to_values(typed)[0]
