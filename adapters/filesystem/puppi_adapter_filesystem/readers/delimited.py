"""A reader of CSV and other delimited files, as rows of text."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

from puppi_adapter_filesystem.readers.documents import Document
from puppi_adapter_filesystem.readers.grids import Grid, Line, looks_like_data
from puppi_adapter_filesystem.readers.options import ReadOptions

MAX_FIELD = 10_000_000
_SAMPLE_LINES = 200


def read_delimited(document: Document, options: ReadOptions) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))
    encoding = document.encoding(options)
    with document.text(encoding) as text:
        sample = list(itertools.islice(_lines(document, text), _SAMPLE_LINES))
    given = re.fullmatch(r'"?sep=(.)"?[,;\t]*', sample[0].rstrip("\r\n")) if sample else None
    sample = sample[bool(given) :]
    delimiter = options.get("delimiter") or (given[1] if given else _delimiter(sample, document.format))
    tokens = re.compile(rf'(?:^|{re.escape(delimiter)}) *("(?:[^"]|"")*"|[^{re.escape(delimiter)}\r\n]*)')
    first = next((cells for line in sample if len(cells := tokens.findall(line)) > 1), None)
    header = next((line for line in sample if len(tokens.findall(line)) > 1), "")
    spaced = bool(first) and header.count(f"{delimiter} ") == len(first or ()) - 1
    # Where every field is quoted, an empty one is how that program writes a null.
    quotes_all = all(
        cell[:1] == '"' for line in sample if line.strip() and line.count('"') % 2 == 0 for cell in tokens.findall(line)
    )

    def lines() -> Iterator[Line]:
        raw: list[str] = []
        with document.text(encoding) as text:
            source = (raw.append(line) or line for line in _lines(document, text))  # type: ignore[func-returns-value]
            reader, number = csv.reader(source, delimiter=delimiter, strict=True, skipinitialspace=spaced), 0
            try:
                for number, cells in enumerate(reader, 1):
                    row: list[str | None] = cells  # type: ignore[assignment]
                    if "" in cells:
                        quoted = (
                            tokens.findall("".join(raw)) if not quotes_all and any('""' in line for line in raw) else ()
                        )
                        row = [cell or ("" if quoted[n : n + 1] == ['""'] else None) for n, cell in enumerate(cells)]
                    raw.clear()
                    if not (given and number == 1):
                        yield number, row
            except csv.Error as error:
                what = (
                    f"A field is over {MAX_FIELD:,} characters" if "limit" in str(error) else "A quote is out of place"
                )
                raise document.error(
                    f"{what}, or never closed. Correct that row, or set `delimiter`.", number + 1
                ) from None

    return Grid(lines(), delimiter)


def _lines(document: Document, text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(4 * MAX_FIELD), ""), 1):
        if "\0" in line:
            raise document.error(
                "It holds a NUL character, so it is not plain text. Check `encoding` and `format`.", number
            )
        # A byte order mark comes again where files were joined, and DOS ends a file with Ctrl-Z.
        yield line.removeprefix("\ufeff").removesuffix("\x1a")


def _delimiter(sample: Iterable[str], kind: str) -> str:
    """Guess the delimiter: the one under which most rows agree on a width, below a row that could be their header."""

    def score(delimiter: str) -> tuple[float, bool, int]:
        try:
            rows = [
                row
                for row in csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
                if any(map(str.strip, row))
            ]
        except csv.Error:
            return 0, False, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0, False, 0
        width, count = widths.most_common(1)[0]
        named = not looks_like_data(next(row for row in rows if len(row) > 1))
        return count / len(rows) * (1 if named else 0.3), delimiter == "\t" and kind == "tsv", width

    scores = {delimiter: score(delimiter) for delimiter in ",;\t|"}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][0] else "\t" if kind == "tsv" else ","
