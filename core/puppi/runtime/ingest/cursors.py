"""Cursor values: how they compare, the greatest so far, and where to resume."""

from __future__ import annotations

import datetime as dt
import logging
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.arrow import convert, plain_numbers
from puppi.data.columns import ISO_PATTERNS, Column
from puppi.data.records import Scalar
from puppi.data.values import array_of, to_values
from puppi.data.versions import Watermark
from puppi.data.widen import widen
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.ingest.text_order import EXACT, FINER, NUMBER, PATTERNS, order_column, split

_ORDERED = ("integer", "float", "decimal", "numeric", "date", "timestamp", "timestamptz", "string")
_log = logging.getLogger("puppi")


class Cursor:
    """An append source's cursor column. Text that spells instants or numbers compares as those, in hidden columns."""

    def __init__(self, column: Column, spool: Spool, before: Watermark | None) -> None:
        self.column, self.watermark = column, before
        if column.type not in (*_ORDERED, "null"):
            raise PuppiError(
                f"The cursor {column.name!r} is {column.type}, which has no order. "
                "Give all its values one type: a number, a date, a timestamp or text."
            )
        self.order = self._order_of_text(spool, before) if column.type == "string" else column.type
        self.hidden = order_column(self.order) if self.order != column.type else None
        # The hidden columns by which staged rows compare. Only the first is stored.
        self.staged_columns = (self.hidden, FINER) if self.hidden else ()
        self._warned = False

    def note(self, batch: pa.RecordBatch, first_row: int) -> tuple[Any, ...]:
        """Raise the watermark to cover a batch, and return the batch's values for `staged_columns`."""
        values = plain_numbers(batch.column(self.column.name))
        if isinstance(values.type, pa.OpaqueType):
            raise PuppiError(f"The cursor {self.column.name!r} holds NaN, infinity or over 38 digits. Round it.")
        missing = pc.is_null(values, nan_is_null=True)
        if pc.any(missing).as_py():
            raise PuppiError(
                f"The cursor {self.column.name!r} is null in row {first_row + pc.index(missing, True).as_py() + 1}. "
                "Every row of an append source needs one; fill it in, or choose another column."
            )
        hidden = self.split(values) if self.hidden else ()
        greatest = _greatest(values, hidden or (values,))
        if self.watermark and self.order == "string":
            self._warn_of_numbers(greatest, self.watermark.scalar.text)
        if self.watermark is None or self._key(greatest) > self._key(self.watermark.scalar.value):
            self.watermark = Watermark(Scalar.of(greatest), self.order)
        else:
            self.watermark = Watermark(self.watermark.scalar, self.order)
        return hidden

    def split(self, texts: Any) -> tuple[Any, Any]:
        """Return the typed forms of some of a text cursor's values, and the digits that those leave out."""
        if (found := split(texts, self.order)) is None:
            raise PuppiError(f"The cursor {self.column.name!r} holds text that is not a real {self.order}. Correct it.")
        return found

    def _key(self, value: Any) -> Any:
        return [to_values(each)[0] for each in self.split(pa.array([value]))] if self.hidden else value

    def _warn_of_numbers(self, text: str, watermark: str) -> None:
        numbers = re.fullmatch(NUMBER, text, re.ASCII) and re.fullmatch(NUMBER, watermark, re.ASCII)
        if numbers and text < watermark and Decimal(text) > Decimal(watermark) and not self._warned:
            self._warned = True
            _log.warning(
                "The cursor %r compares as text, so %r comes before the watermark %r. If all its values are numbers, "
                "run the source with --full-refresh, and they compare as numbers.",
                *(self.column.name, text, watermark),
            )

    def _order_of_text(self, spool: Spool, before: Watermark | None) -> str:
        if before and before.order == "string":
            return "string"
        examples = {before.order: before.scalar.text} if before else {}
        for batch in spool.batches([self.column]):
            rest = batch.column(0).unique().drop_null()
            for order, pattern in PATTERNS.items():
                matches = pc.match_substring_regex(rest, f"^{pattern}$")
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


def _greatest(values: Any, keys: Sequence[Any]) -> Any:
    """Return the value whose keys are greatest, taking each key in turn."""
    while keys:
        top = pc.equal(keys[0], pc.max(keys[0]))
        values, keys = values.filter(top), [key.filter(top) for key in keys[1:]]
    return to_values(values.slice(0, 1))[0]


def cannot_widen(stored: Sequence[Column], cursor: Column) -> bool:
    """Say whether no one type holds both the stored values of the cursor and its new ones."""
    return any(old.name == cursor.name and widen(old, cursor) is None for old in stored)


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
    try:
        if temporal:
            moved = earlier(value, dt.timedelta(seconds=float(asset.lookback.text)))
        else:
            moved = less(value, Decimal(asset.lookback.text))
    except OverflowError:
        # Before the year 1, and so before every row.
        return start
    try:
        return moved if start is None or isinstance(moved, str) else max(moved, min(start, value))
    except TypeError:
        return moved


def less(value: Any, by: Decimal) -> Any:
    """Subtract from a cursor value that is a number, or spells one."""
    difference = EXACT.subtract(Decimal(str(value)), by)
    if not isinstance(value, str):
        return type(value)(difference)
    # With its leading zeros, since the source may compare the text.
    width = len(value.partition(".")[0]) if re.match(r"0\d", value) else 0
    whole, point, fraction = format(difference, "f").partition(".")
    return whole.zfill(width) + point + fraction


def earlier(value: Any, by: dt.timedelta) -> Any:
    """Move back a cursor value that is a date or a timestamp, or spells one."""
    if isinstance(value, dt.datetime):
        return value - by
    if isinstance(value, dt.date):
        return value + dt.timedelta(days=(-by).days)
    if re.fullmatch(ISO_PATTERNS["date"], value):
        return earlier(dt.date.fromisoformat(value), by).isoformat()
    moment = dt.datetime.fromisoformat(value) - by
    # In the source's own spelling, since it may compare the text.
    precision = "microseconds" if re.search(r"\.\d{4}", value) else "milliseconds" if "." in value else "seconds"
    text = moment.isoformat(value[10], precision)
    if finer := re.search(r"\.\d{6}(\d+)", value):
        text = re.sub(r"\.\d{6}", lambda found: found[0] + finer[1], text)
    return text.replace("+00:00", "Z") if value.endswith("Z") else text


def _typed_start(asset: AssetSpec) -> Any:
    if asset.cursor_start is None:
        return None
    value = asset.cursor_start.value
    kinds = [field.kind for field in asset.schema.columns if field.name == asset.cursor] if asset.schema else []
    typed = (
        convert(array_of("cursor_start", [value]), Column("", kinds[0]))
        if kinds and type(value) in (str, int)
        else None
    )
    return value if typed is None else to_values(typed)[0]
