"""Reads the value of `--since` as a value of an append source's cursor."""

from __future__ import annotations

import datetime as dt
from decimal import Decimal
from typing import Any

from puppi.data.columns import ISO_PATTERNS
from puppi.data.versions import Watermark
from puppi.errors import PuppiError
from puppi.runtime.ingest.cursors import earlier, less
from puppi.runtime.ingest.text_order import EXACT


def reread_from(since: str, watermark: Watermark | None, usual: Any) -> Any:
    """Return `ctx.cursor_from` under `--since`, in the cursor's own type. It is never after the `usual` one."""
    if watermark is None:
        raise PuppiError("It has no watermark yet, so there is nothing to read again. Run it without --since.")
    top, order = watermark.scalar.value, watermark.order
    try:
        asked, greatest = _comparable(since, order), _comparable(top, order)
        is_late = asked > greatest
    except (ValueError, ArithmeticError):
        raise PuppiError(
            f"--since {since!r} is not a value of its cursor. Write it like {watermark.scalar.text}."
        ) from None
    if is_late:
        raise PuppiError(
            f"--since {since} is after its watermark, {watermark.scalar.text}, so the rows between would be missed. "
            "Give an earlier value."
        )
    if usual is None or _comparable(usual, order) <= asked:
        return usual
    if order in ISO_PATTERNS:
        return earlier(top, greatest - asked)
    return since if order == "string" else less(top, EXACT.subtract(greatest, asked))


def _comparable(value: Any, order: str) -> Any:
    if order == "string":
        return value
    if order not in ISO_PATTERNS:
        if not (number := Decimal(str(value))).is_finite() or (order == "integer" and number % 1):
            raise ValueError
        return number
    moment = dt.datetime.fromisoformat(str(value))
    if moment.tzinfo and order != "timestamptz":
        raise ValueError
    return moment.replace(tzinfo=moment.tzinfo or dt.UTC)
