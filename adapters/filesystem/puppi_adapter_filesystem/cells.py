"""Notices Parquet files with large cells, of which DuckDB's usual threads and buffers would hold too many at once."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any

_FILE_LIST = re.compile(r"read_parquet\(\[((?:'(?:[^']|'')*'(?:, )?)+)\], hive_partitioning = false\)")
_FILE = re.compile(r"'(?:[^']|'')*'")
# DuckDB reads 2,048 rows at a time, or a row group if that has fewer.
_VECTOR_ROWS, _LARGE_BYTES = 2048, 16_000_000
# No smaller file holds that much, however well it is compressed.
_SMALL_FILE_BYTES = 300_000
_MAX_REMOTE_FILES = 20


class CellSizes:
    """Reads the footers of the stored files that a session's statements name, once each."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        # The most that one read of a column has taken, and the most that a row group's cells have on average.
        self.read_bytes = self.cell_bytes = 0

    @property
    def are_large(self) -> bool:
        return self.read_bytes >= _LARGE_BYTES

    def note(self, connection: Any, sql: str) -> bool:
        """Take in the files that a statement names, and say whether their cells are large, and larger than before."""
        import duckdb

        named = (file for listed in _FILE_LIST.findall(sql) for file in _FILE.findall(listed))
        new = [file for file in dict.fromkeys(named) if file not in self._seen]
        self._seen.update(new)
        remote = [file for file in new if "://" in file][-_MAX_REMOTE_FILES:]
        if not (files := remote + [file for file in new if "://" not in file and _size(file) > _SMALL_FILE_BYTES]):
            return False
        cell = "total_uncompressed_size / greatest(row_group_num_rows, 1)"
        sizes = f"max(least(total_uncompressed_size, {_VECTOR_ROWS} * {cell})), max({cell})"
        try:
            read, cell = connection.execute(f"select {sizes} from parquet_metadata([{', '.join(files)}])").fetchall()[0]
        except duckdb.Error:
            # A file that cannot be read is for the statement itself to report.
            return False
        before = self.read_bytes
        self.read_bytes, self.cell_bytes = max(before, int(read or 0)), max(self.cell_bytes, int(cell or 0))
        return self.are_large and self.read_bytes > before


def _size(quoted: str) -> int:
    with contextlib.suppress(OSError):
        return Path(re.sub(r"\[([*?\[])\]", r"\1", quoted[1:-1].replace("''", "'"))).stat().st_size
    return 0
