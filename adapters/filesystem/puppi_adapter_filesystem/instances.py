"""Reuse of DuckDB instances. Starting one costs more than a small model does, so a clean one is kept."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from puppi import PuppiError
from puppi.plugin import literal
from puppi_adapter_filesystem.folder import Folder

_MEGABYTES_PER_THREAD = 100
# Hashing a value, or writing it as JSON, takes this many times its size.
_COPIES_OF_A_READ = 16
_SPARING = (
    # One thread keeps the order of rows by itself, and need not hold any back for that.
    "threads = 1",
    "preserve_insertion_order = false",
    "enable_external_file_cache = false",
    "read_ahead_depth = 0",
    # These gather small chunks of rows into full ones, and put the side with fewer rows in a join's hash table.
    "enable_caching_operators = false",
    "disabled_optimizers = 'build_side_probe_side'",
)
# After longer work a new one costs little, and closing the old gives its memory back.
_BRIEF_SECONDS = 1
# At most one, by the process and memory limit that it is for.
_spare: dict[tuple[int, str], Any] = {}


class Lease:
    """One session's exclusive use of a DuckDB instance. The session's temporary views end with the lease."""

    def __init__(self, folder: Folder, spill: str) -> None:
        import duckdb

        threads = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
        memory = os.environ.get("PUPPI_SQL_MEMORY") or f"{max(threads, 2) * _MEGABYTES_PER_THREAD}MB"
        self.reusable, self._key, self._spill = folder.local, (os.getpid(), memory), spill
        self._instance: Any = _spare.pop(self._key, None) if self.reusable else None
        if self._instance is None:
            settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
            try:
                self._instance = duckdb.connect(config=settings | {"threads": threads, "memory_limit": memory})
            except duckdb.Error as error:
                fault = f"DuckDB cannot start: {error}. Set PUPPI_SQL_MEMORY to a size such as 4GB."
                raise PuppiError(fault) from error
            self._instance.execute("set global TimeZone = 'UTC'")
        self.connection: duckdb.DuckDBPyConnection = self._instance.cursor()
        self.connection.execute(f"set temp_directory = {literal(spill)}; set enable_progress_bar = false")
        if not folder.local:
            from puppi_adapter_filesystem.remote import CachingFileSystem

            self.connection.execute("set autoload_known_extensions = false")
            self.connection.register_filesystem(CachingFileSystem(folder.fs, folder.protocol))
        self._began = time.monotonic()

    def spare_memory(self, read_bytes: int) -> None:
        """Have DuckDB hold as few rows at once as it can, with room for reads of this size."""
        import duckdb

        self.reusable = False
        for setting in _SPARING:
            # Not every release has each.
            with contextlib.suppress(duckdb.CatalogException):
                self.connection.execute(f"set {setting}")
        if not os.environ.get("PUPPI_SQL_MEMORY"):
            megabytes = 2 * _MEGABYTES_PER_THREAD + _COPIES_OF_A_READ * read_bytes // 10**6
            self.connection.execute(f"set memory_limit = '{megabytes}MB'")

    def end(self) -> None:
        """End the session. Keep the instance for the next one if it is clean and was used briefly, or else close it."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._instance.close)
            self.connection.close()
            clean = self.reusable and time.monotonic() - self._began < _BRIEF_SECONDS and not Path(self._spill).exists()
            if clean and _spare.setdefault(self._key, self._instance) is self._instance:
                stack.pop_all()
