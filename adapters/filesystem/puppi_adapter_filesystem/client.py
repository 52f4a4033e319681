"""What `ctx.connection` gives for a folder."""

from __future__ import annotations

import builtins
import glob
from typing import IO, Any

from puppi import PuppiError
from puppi_adapter_filesystem.folder import Folder


class FileClient:
    """Paths are relative to the connection's root, and cannot leave it."""

    read_only = False

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def open(self, path: str, mode: str = "rb", **options: Any) -> IO[Any]:
        """Like the built-in `open`. Text is UTF-8 unless `encoding` says otherwise."""
        writes = bool(set(mode) & set("wax+"))
        if writes and self.read_only:
            raise PuppiError(f"Cannot write {path!r}: the connection is bound with read_only. Remove that to write.")
        fs, full = self._folder.fs, self._folder.path(path)
        if "b" not in mode:
            options.setdefault("encoding", "utf-8")
        if writes and self._folder.local:
            fs.makedirs(full.rpartition("/")[0], exist_ok=True)
        file: IO[Any] = fs.open(full, mode, **options)
        return file

    def check(self) -> str:
        """For `puppi doctor`."""
        count = len(self._folder.entries(""))
        if self._folder.local and not self._folder.exists(""):
            if self.read_only:
                raise PuppiError(f"There is no folder {self._folder}. Create it, or correct `root`.")
            return f"{self._folder} is not there yet"
        return f"{self._folder} holds {count:,} entries"

    def list(self, pattern: str = "**") -> builtins.list[str]:
        """The files that match a glob, sorted. Hidden ones are left out unless the pattern asks for them."""
        folder = self._folder
        folder.path(pattern)
        with folder.explaining("read"):
            found = folder.fs.glob(f"{glob.escape(folder.root)}/{pattern}", detail=True)
        names = [name[len(folder.root) :].lstrip("/") for name, entry in found.items() if entry["type"] != "directory"]
        return sorted(name for name in names if "/." in f"/{pattern}" or "/." not in f"/{name}")
