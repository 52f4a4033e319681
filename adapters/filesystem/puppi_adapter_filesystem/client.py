"""The client that `ctx.connection` returns for a folder."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator
from typing import IO, Any, Unpack

from puppi import PuppiError, QueryResult
from puppi.plugin import fields_of_schema, suggest
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.listing import stamps
from puppi_adapter_filesystem.readers.options import ReadOptions, check_options


class FileClient:
    """A client for the files in a `Folder`. Paths are relative to the connection's root, and cannot leave it."""

    # Whether writing is refused, as it is for a connection that is bound with `read_only`, and in a preview.
    read_only = False

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def open(self, path: str, mode: str = "rb", **options: Any) -> IO[Any]:
        """Open a file, as the built-in `open` does. Text is UTF-8 unless `encoding` says otherwise."""
        writes = bool(set(mode) & set("wax+"))
        if writes and self.read_only:
            raise PuppiError(f"Cannot write {path!r}: the connection is bound with read_only, or this is a preview.")
        fs, full = self._folder.fs, self._folder.path(path)
        if "b" not in mode:
            options.setdefault("encoding", "utf-8")
        if writes and self._folder.local:
            fs.makedirs(full.rpartition("/")[0], exist_ok=True)
        file: IO[Any] = fs.open(full, mode, **options)
        return file

    def check(self) -> str:
        """Test the connection for `puppi doctor`, and describe what the folder holds."""
        count = len(self._folder.entries(""))
        if self._folder.local and not self._folder.exists(""):
            if self.read_only:
                raise PuppiError(f"There is no folder {self._folder}. Create it, or correct `root`.")
            return f"{self._folder} is not there yet"
        return f"{self._folder} holds {count:,} entries"

    def list(self, pattern: str = "**") -> builtins.list[str]:
        """List the files that match a glob, sorted. Hidden ones are left out unless the pattern asks for them."""
        return sorted(name for name, _ in self._stamps(pattern))

    def read(self, glob: str, schema: Any = None, **options: Unpack[ReadOptions]) -> QueryResult[dict[str, Any]]:
        """Stream the rows of all the files that match a glob, as one table. Raise if none does.

        They may be CSV, TSV, JSON, JSON Lines, Parquet or workbooks, plain or in gzip, bzip2, xz or zip. `schema`
        declares the types of columns, as an asset's does, and the others are inferred. See `ReadOptions` for `options`.
        """
        from puppi.plugin import Rows

        check_options(options)
        if not (names := self.list(glob)):
            raise PuppiError(f"No file in {self._folder} matches {glob!r}.{suggest(glob, self.list('*'))}")
        return Rows(batch for _, batch in self._batches(names, schema, options, {}))

    def _batches(
        self, names: Iterable[str], schema: Any, options: ReadOptions, known: dict[str, Any]
    ) -> Iterator[tuple[str, Any]]:
        from puppi_adapter_filesystem.readers.reader import Reader

        return Reader(self._folder, () if schema is None else fields_of_schema(schema), options, known).batches(names)

    def _stamps(self, pattern: str) -> Iterator[tuple[str, str]]:
        return stamps(self._folder, pattern)
