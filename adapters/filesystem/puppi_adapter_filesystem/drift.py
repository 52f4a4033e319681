"""Notices that a delivered file's columns were changed from outside, by reading only its header or its footer."""

from __future__ import annotations

import contextlib
import csv
import io
import json
from collections.abc import Collection, Sequence
from pathlib import Path

from puppi.plugin import Drift
from puppi_adapter_filesystem.folder import Folder

_MAGIC = b"PAR1"


def file_drift(folder: Folder, path: str, form: str, names: Sequence[str], kept: str) -> Drift:
    """Compare the file at `path`, in the format `form`, with the columns `names` of the Parquet file `kept`."""
    if form != "parquet":
        if (found := _text_names(folder, path, form)) is None:
            return Drift()
        # A heading that a spreadsheet would run has gained an apostrophe.
        return Drift(missing=tuple(n for n in names if n not in found and f"'{n}" not in found), restorable=True)
    footer, expected = _footer(folder, path), _footer(folder, kept)
    if footer == expected:
        return Drift()
    now, was = _parquet_types(footer), _parquet_types(expected)
    return Drift(
        missing=tuple(name for name in names if name not in now),
        retyped=tuple(name for name in names if name in now and was.get(name, now[name]) != now[name]),
        restorable=True,
    )


def _text_names(folder: Folder, path: str, form: str) -> Collection[str] | None:
    """Return the names in a text file's first record, or None if it is empty, as one with no rows may be."""
    with (
        folder.explaining("read"),
        Path(folder.path(path)).open("rb") if folder.local else folder.fs.open(folder.path(path), "rb") as file,
    ):
        lines = io.TextIOWrapper(file, "utf-8", errors="replace", newline="")
        with contextlib.suppress(ValueError, csv.Error, RecursionError):
            if form != "jsonl":
                header = next(csv.reader(lines), None)
                return header and {*header, header[0].removeprefix("\ufeff")}
            if not (line := lines.readline()):
                return None
            if isinstance(record := json.loads(line, parse_int=str), dict):
                return record.keys()
    return ()


def _footer(folder: Folder, path: str) -> bytes:
    end = folder.read(path, -8) or b""
    if len(end) < 8 or not end.endswith(_MAGIC):
        return b""
    return folder.read(path, -8 - int.from_bytes(end[:4], "little")) or b""


def _parquet_types(footer: bytes) -> dict[str, str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_metadata(io.BytesIO(_MAGIC + footer)).schema.to_arrow_schema()
    except (pa.ArrowException, OSError):
        return {}
    return {field.name: str(field.type).replace("large_", "") for field in schema}
