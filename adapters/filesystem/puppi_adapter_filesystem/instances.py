"""Reuse of DuckDB instances. Starting one costs more than a small model does, so a clean one is kept."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puppi import PuppiError
from puppi.plugin import literal
from puppi_adapter_filesystem.folder import Folder

if TYPE_CHECKING:
    import duckdb

# A session that only moves rows has this much on any machine.
_LOAD_THREADS, _MEGABYTES_PER_THREAD = 2, 100
# The part of the machine's memory that users' SQL divides. The rest is for Python, and for what DuckDB does not count.
_SQL_PART = 0.5
# The most threads among which a `PUPPI_SQL_MEMORY` is divided.
_FIXED_THREADS = 8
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

# At most one, by the process and the `PUPPI_SQL_MEMORY` that it is for.
_spare: dict[tuple[int, str | None], _Instance] = {}


def allowance(cores: int, megabytes: int, crowd: int | None) -> tuple[int, int]:
    """Return the threads and the megabytes of a session, which `crowd` share the machine with, or which only loads."""
    least = _LOAD_THREADS * _MEGABYTES_PER_THREAD
    memory = max(int(megabytes * _SQL_PART / crowd), least) if crowd else least
    return min(cores, memory // _MEGABYTES_PER_THREAD), memory


class _Instance:
    """A DuckDB instance, with the cores and the memory that it found. Those are a container's, if it is in one."""

    def __init__(self) -> None:
        import duckdb

        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
        self.database = duckdb.connect(config=settings | {"memory_limit": "100%"})
        self.database.execute("set global TimeZone = 'UTC'")
        found = "select current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit')) // 1000000"
        cores, self.megabytes = self.database.execute(found).fetchall()[0]
        # DuckDB goes by a container's quota, and not by which cores the process may use.
        self.cores = min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
        # What its limits were last set to.
        self.limits = ""


class Lease:
    """One session's exclusive use of a DuckDB instance. The session's temporary views end with the lease."""

    def __init__(self, folder: Folder, spill: str, crowd: int | None) -> None:
        self._fixed = os.environ.get("PUPPI_SQL_MEMORY") or None
        self.reusable, self._key, self._spill = folder.local, (os.getpid(), self._fixed), spill
        spare = _spare.pop(self._key, None) if self.reusable else None
        self._instance = spare or _Instance()
        self.connection: duckdb.DuckDBPyConnection = self._instance.database.cursor()
        self.connection.execute(f"set temp_directory = {literal(spill)}; set enable_progress_bar = false")
        self.size(crowd)
        if not folder.local:
            from puppi_adapter_filesystem.remote import CachingFileSystem

            self.connection.execute("set autoload_known_extensions = false")
            self.connection.register_filesystem(CachingFileSystem(folder.fs, folder.protocol))
        self._began = time.monotonic()

    def size(self, crowd: int | None) -> None:
        """Set the threads and the memory for one of `crowd` sessions of users' SQL, or with None for a load."""
        import duckdb

        instance = self._instance
        threads, self._megabytes = allowance(instance.cores, instance.megabytes, crowd)
        if self._fixed:
            threads = min(instance.cores, _FIXED_THREADS)
        limits = f"set threads = {threads}; set memory_limit = {literal(self._fixed or f'{self._megabytes}MB')}"
        try:
            if limits != instance.limits:
                self.connection.execute(limits)
                instance.limits = limits
        except duckdb.Error as error:
            raise PuppiError(f"DuckDB cannot start: {error}. Set PUPPI_SQL_MEMORY to a size such as 4GB.") from error

    def spare_memory(self, read_bytes: int) -> None:
        """Have DuckDB hold as few rows at once as it can, with room for reads of this size."""
        import duckdb

        self.reusable = False
        for setting in _SPARING:
            # Not every release has each.
            with contextlib.suppress(duckdb.CatalogException):
                self.connection.execute(f"set {setting}")
        if not self._fixed:
            megabytes = self._megabytes + _COPIES_OF_A_READ * read_bytes // 10**6
            self.connection.execute(f"set memory_limit = '{megabytes}MB'")

    def end(self) -> None:
        """End the session. Keep the instance for the next one if it is clean and was used briefly, or else close it."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._instance.database.close)
            self.connection.close()
            clean = self.reusable and time.monotonic() - self._began < _BRIEF_SECONDS and not Path(self._spill).exists()
            if clean and _spare.setdefault(self._key, self._instance) is self._instance:
                stack.pop_all()
