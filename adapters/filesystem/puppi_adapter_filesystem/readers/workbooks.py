"""A reader of an xlsx sheet, as rows of text."""

from __future__ import annotations

import datetime as dt
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from puppi import PuppiError
from puppi.plugin import Field, suggest
from puppi_adapter_filesystem.readers.documents import Document
from puppi_adapter_filesystem.readers.grids import Grid, Line, matches_schema
from puppi_adapter_filesystem.readers.options import ReadOptions

_UNCALCULATED = re.compile(
    rb'<(?:\w+:)?c r="(\w+)"(?![^>]*t="str")[^>]*>'
    rb"<(?:\w+:)?f(?:[^>]*/>|[^>]*>[^<]*</[\w:]+>)(?:<v ?/>|<v></v>)?</(?:\w+:)?c>"
)
_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')


def read_workbook(document: Document, options: ReadOptions, fields: Sequence[Field]) -> Grid:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(document.stream, read_only=True, data_only=True)
    except Exception as error:
        raise _damaged(document, error) from None
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if (name := options.get("sheet")) is None:
        visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
        tops = {sheet.title: list(itertools.islice(_lines(document, sheet), 50)) for sheet in visible}
        found = [title for title, top in tops.items() if any(any(row) for _, row in top)] or list(sheets)[:1]
        if len(found) > 1 and fields:
            found = [title for title in found if any(matches_schema(row, fields) for _, row in tops[title])] or found
        # Beside one table, a sheet of one column is notes.
        if (
            len(found) > 1
            and len(tables := [t for t in found if any(sum(map(bool, row)) > 1 for _, row in tops[t])]) == 1
        ):
            document.warn(f"Only the sheet {tables[0]!r} was read. If that is wrong, set `sheet`.")
            found = tables
        if len(found) != 1:
            raise document.error(f"It has several sheets. Set `sheet`.{suggest('', found)}")
        name = found[0]
    if name not in sheets:
        raise document.error(f"It has no sheet {name!r}.{suggest(name, sheets)}")
    _expect_calculated(document, sheets[name]._worksheet_path)  # type: ignore[attr-defined]
    return Grid(_lines(document, sheets[name]), None)


def _lines(document: Document, sheet: Any) -> Iterator[Line]:
    # The size that a sheet states is often wrong, and rows past it would be lost.
    sheet.reset_dimensions()
    try:
        for number, row in enumerate(sheet.iter_rows(), 1):
            yield number, [_text(cell) for cell in row]
    except Exception as error:
        raise _damaged(document, error) from None


def _text(cell: Any) -> str | None:
    value = cell.value
    if value is None or isinstance(value, str):
        return re.sub(r"_x([0-9A-F]{4})_", lambda match: chr(int(match[1], 16)), value) if value else None
    if isinstance(value, dt.datetime):
        timed = value.time() != dt.time() or "h" in _LITERALS.sub("", cell.number_format).lower()
        return (value if timed else value.date()).isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and value == int(value) and abs(value) < 10**15:
        # A code such as 00123 is often a number with a format that pads it.
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return value.isoformat() if isinstance(value, dt.date | dt.time) else str(value)


def _expect_calculated(document: Document, path: str) -> None:
    """Raise if a sheet has a formula with no saved result, which would read as empty."""
    with zipfile.ZipFile(document.stream).open(path) as xml:
        tail = b""
        while chunk := xml.read(1 << 20):
            if found := _UNCALCULATED.search(tail + chunk):
                raise document.error(
                    f"The formula in {found[1].decode()} has no saved result. Open it, and save it again."
                )
            tail = chunk[-10_000:]


def _damaged(document: Document, error: Exception) -> PuppiError:
    return document.error(f"It is not a whole xlsx workbook ({type(error).__name__}). Save it again.")
