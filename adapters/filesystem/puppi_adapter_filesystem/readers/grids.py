"""Detection of the table in rows of text: its header, and which rows are data."""

from __future__ import annotations

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from puppi.plugin import Field
from puppi_adapter_filesystem.readers.documents import Document
from puppi_adapter_filesystem.readers.options import ReadOptions

Cells = Sequence[str | None]
Line = tuple[int, Cells]
_LOOK_AHEAD = 50
_BATCH_CELLS, _BATCH_CHARACTERS = 200_000, 8_000_000
_VALUE = re.compile(r"[-+]?[\d.,]*\d|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([T ].*)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Grid(NamedTuple):
    """The numbered rows of text in a delimited file or a sheet."""

    lines: Iterator[Line]
    # None for a sheet, in which a row simply ends at its last cell.
    delimiter: str | None


class Chunk(NamedTuple):
    """A batch of a file's rows, with their row `numbers`. `text` names the columns that have no type yet."""

    batch: pa.RecordBatch
    numbers: Sequence[int]
    text: frozenset[str]


def match_key(name: str) -> str:
    """Normalize a column name for matching, so that case, spaces and separators do not count."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", clean_name(name)).casefold()) or name


def clean_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", name)).split())


def looks_like_data(row: Cells) -> bool:
    return all(_VALUE.fullmatch(cell) for cell in _filled(row))


def matches_schema(row: Cells, fields: Sequence[Field]) -> bool:
    """Return whether a row names more than half of the schema's fields."""
    return 2 * len({match_key(cell) for cell in _filled(row)} & {match_key(field.name) for field in fields}) > len(
        fields
    )


def _filled(row: Cells) -> list[str]:
    return [text for cell in row if cell and (text := cell.strip())]


def table_of(document: Document, grid: Grid, options: ReadOptions, fields: Sequence[Field]) -> Iterator[Chunk]:
    """Find a grid's header, and yield the data rows below it as chunks of text."""
    lines: Iterator[Line] = (
        line for line in grid.lines if (line[1] and line[1][0] and line[1][0].strip()) or _filled(line[1])
    )
    if options.get("header") is False:
        if not fields:
            raise document.error("With header=False, the columns come from the schema. Give `schema`.")
        header: Cells = [field.name for field in fields]
    else:
        header, lines = _header(document, lines, options, fields)
    names = [clean_name(cell or "") for cell in header]
    names = names if options.get("keep_names") else [name.lower().replace(" ", "_") for name in names]
    while not names[-1]:
        names.pop()
    width, widest = len(names), len(header) if grid.delimiter else 16_384
    rows: list[Cells] = []
    numbers: list[int] = []
    size, emitted = 0, False
    for number, row in _without_footer(document, lines, options):
        if len(row) != width:
            short = len(row) < width and grid.delimiter is not None and options.get("ragged") != "pad"
            if short or any(_filled(row[widest:])):
                fault = f"It has {len(row)} fields, and the header has {width}."
                if options.get("ragged") != "skip":
                    ways = 'ragged="pad" or ragged="skip"' if short else 'ragged="skip"'
                    raise document.error(
                        f"{fault} Correct it, or set {ways}, `delimiter`, `header` or `footer`.", number
                    )
                document.warn(f"Row {number:,} was skipped. {fault}")
                continue
            width = max(width, len(row) if _filled(row[width:]) else 0)
            row = row[:width]
        if row[0] == header[0] and _filled(row) == _filled(header) and options.get("header") is not False:
            document.warn(f"Row {number:,} repeats the header, and was skipped.")
            continue
        rows.append(row)
        numbers.append(number)
        if len(rows) % 32 == 1:
            size += 32 * sum(len(cell or "") for cell in row)
            if len(rows) * width > _BATCH_CELLS or size > _BATCH_CHARACTERS:
                yield _chunk(names, rows, numbers)
                rows, numbers, size, emitted = [], [], 0, True
    if rows or not emitted:
        yield _chunk(names, rows, numbers)


def _chunk(names: Sequence[str], rows: Sequence[Cells], numbers: Sequence[int]) -> Chunk:
    columns = itertools.zip_longest(names, itertools.zip_longest(*rows))
    found = [
        (name or f"column_{place}", pa.array(values or [None] * len(rows), pa.string()))
        for place, (name, values) in enumerate(columns, 1)
        if name or _filled(values or ())
    ]
    batch = pa.RecordBatch.from_arrays([array for _, array in found], names=[name for name, _ in found])
    return Chunk(batch, numbers, frozenset(batch.schema.names))


def _header(
    document: Document, lines: Iterator[Line], options: ReadOptions, fields: Sequence[Field]
) -> tuple[Cells, Iterator[Line]]:
    if given := options.get("header"):
        lines = itertools.dropwhile(lambda line: line[0] < given, lines)
    if not (top := list(itertools.islice(lines, _LOOK_AHEAD))):
        raise document.error("It is empty, with not even a header. Export it again, or remove it.")
    named = (index for index, (_, row) in enumerate(top) if fields and matches_schema(row, fields))
    index = 0 if given else next(named, None)
    if index is None:
        index = _header_index(top)
        if looks_like_data(top[index][1]):
            raise document.error(
                "This looks like data, and not a header. Set `header` to a row number, or to False.", top[index][0]
            )
    if index:
        document.warn(
            f"The header is row {top[index][0]}, and what is above it was skipped. If that is wrong, set `header`."
        )
    return top[index][1], itertools.chain(top[index + 1 :], lines)


def _header_index(top: Sequence[Line]) -> int:
    """Return the index of the header, which is the first row below any titles.

    A title is one cell, a label with a value, or a narrower row that a blank one sets apart from the header.
    """
    filled = [_filled(row) for _, row in top]
    for index in range(1, min(len(top), 15)):
        cells, above = filled[index], filled[:index]
        apart = top[index][0] > top[index - 1][0] + 1
        # Or it is a row of headings over groups of columns, with gaps where cells were merged.
        typed_below = any(map(_VALUE.fullmatch, next(iter(filled[index + 1 :]), ()))) and not any(
            map(_VALUE.fullmatch, cells)
        )
        apart = apart or (typed_below and len(above[-1]) <= len(cells) - 2 and len(top[index - 1][1]) > len(above[-1]))
        titles = all(
            len(row) < len(cells) and (apart or len(row) == 1 or row[0].endswith(":") or row[0][0] == "#")
            for row in above
        )
        widest = len(cells) >= max(map(len, filled)) - 1
        if (
            titles
            and widest
            and not any(_VALUE.fullmatch(cell) for cell in cells[:1])
            and not looks_like_data(cells[1:])
        ):
            return index
    return 0


def _without_footer(document: Document, lines: Iterator[Line], options: ReadOptions) -> Iterator[Line]:
    held: collections.deque[Line] = collections.deque()
    count, last = options.get("footer", 1), (0, 0)
    for line in lines:
        held.append(line)
        if len(held) > count:
            last = held[0][0], len(held[0][1])
            yield held.popleft()
    if "footer" not in options and held:
        number, cells = held[0][0], _filled(held[0][1])
        # A lone remark, set apart at the end, would pass for a row that is mostly empty.
        if _TOTAL.fullmatch(cells[0]) or (len(cells) == 1 and last[1] > 2 and number > last[0] + 1):
            raise document.error(
                "This looks like a total or a remark. Set footer=1 to drop it, or footer=0 to keep it.", number
            )
        yield from held
