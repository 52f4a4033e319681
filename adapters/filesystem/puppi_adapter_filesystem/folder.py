"""A folder on any fsspec file system, in which each write is atomic and durable."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from puppi import PuppiError

DRAFT_SUFFIX = ".draft"


class Folder:
    """A folder on the fsspec file system `fs`, or by default on the local disk. Writes are atomic and durable.

    Names are relative to `root`, with `/` between parts. A name is missing only if the file system says so: any other
    failure raises. `protocol` is the scheme of the file system's URLs, such as `s3`.
    """

    def __init__(self, root: str, fs: Any = None, protocol: str = "") -> None:
        if fs is None and "://" in root:
            raise PuppiError(f"The root {root!r} is a URL. Use a local folder, or a connection of type s3.")
        self.root, self.protocol, self._fs = root.rstrip("/") or "/", protocol, fs
        # Whether the folder is on the local disk.
        self.local = fs is None

    def __str__(self) -> str:
        return self.url("")

    @property
    def fs(self) -> Any:
        """The fsspec file system that holds the folder."""
        if self._fs is None:
            from fsspec.implementations.local import LocalFileSystem

            self._fs = LocalFileSystem()
        return self._fs

    def path(self, name: str) -> str:
        """Return the file system's path for a name. Raise if the name leaves the root."""
        if name.startswith("/") or ".." in name.split("/") or "\0" in name:
            raise PuppiError(f"The path {name!r} leaves the connection's root. Use a path inside it.")
        return posixpath.join(self.root, name).rstrip("/")

    def url(self, name: str) -> str:
        """Return the URL of a name, or its plain path if the folder has no protocol."""
        return f"{self.protocol}://{self.path(name)}" if self.protocol else self.path(name)

    def pattern(self, name: str) -> str:
        """Return the URL of a name, escaped for a reader that would take `*`, `?` and `[` as wildcards."""
        return re.sub(r"([*?\[])", r"[\1]", self.url(name))

    def explain(self, error: Exception, action: str) -> PuppiError | None:
        """Translate an error of this file system into a `PuppiError` with a remedy. Return None for any other."""
        if not isinstance(error, OSError):
            return None
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, and run again." if full else "Check that the folder is there, and its permissions."
        return PuppiError(f"Cannot {action} {self}: {os.strerror(error.errno) if error.errno else error}. {remedy}")

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Raise the block's file system errors as `explain` translates them. `action` is a verb, such as "read"."""
        try:
            yield
        except Exception as error:
            if explained := self.explain(error, action):
                raise explained from error
            raise

    def entries(self, name: str) -> dict[str, int]:
        """Map the name of each entry directly in a folder to its size."""
        with self.explaining("read"):
            try:
                if self.local:
                    return dict(_local_entries(self.path(name)))
            except (FileNotFoundError, NotADirectoryError):
                expect_reachable(self, name)
                return {}
            found = self.objects(f"{name.rstrip('/')}/".lstrip("/"))
            return {posixpath.basename(each): entry.get("size") or 0 for each, entry in found}

    def objects(self, prefix: str, *, recursive: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name and fsspec details of each entry of one folder whose name starts with `prefix`.

        With `recursive`, the files below a subfolder come in its place. Override it for a store that lists by prefix.
        """
        parent = prefix[: prefix.rfind("/") + 1]
        # Not `find` or `glob`, which pass over a folder that cannot be listed.
        try:
            found = self.fs.ls(self.path(parent) or "/", detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in found:
            path = entry["name"].rstrip("/")
            name = parent + posixpath.basename(path)
            # A file lists as itself, and so may a folder's marker.
            if path.lstrip("/") == self.path(parent).lstrip("/") or not name.startswith(prefix):
                continue
            if recursive and entry["type"] == "directory":
                yield from self.objects(f"{name}/", recursive=True)
            else:
                yield name, entry

    def exists(self, name: str) -> bool:
        """Return whether a file or folder exists."""
        with self.explaining("read"):
            # Each `exists` would answer False to a failure too.
            try:
                (os.stat if self.local else self.fs.info)(self.path(name) or "/")
            except (FileNotFoundError, NotADirectoryError):
                expect_reachable(self, posixpath.dirname(name))
                return False
        return True

    def read(self, name: str, start: int | None = None) -> bytes | None:
        """Read a file from the offset `start`, which counts from the end if negative. Return None if it is missing."""
        with self.explaining("read"):
            try:
                if not self.local:
                    return bytes(self.fs.cat_file(self.path(name), start=start))
                with open(self.path(name), "rb", buffering=0) as file:  # noqa: PTH123 - a run reads two for each asset
                    file.seek(max(file.seek(0, os.SEEK_END) + start, 0) if start and start < 0 else start or 0)
                    return file.read()
            except (FileNotFoundError, NotADirectoryError):
                expect_reachable(self, posixpath.dirname(name))
                return None

    def read_json(self, name: str, needs: set[str]) -> dict[str, Any] | None:
        """Read a JSON object, or return None if the file is missing.

        Raise if it is damaged, or if it is in format 1 and lacks one of the keys `needs`.
        """
        if (content := self.read(name)) is None:
            return None
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(data := json.loads(content), dict) and (data.keys() >= needs or data.get("format", 1) != 1):
                return data
        raise PuppiError(f"{self.url(name)} is damaged. Restore it from a backup, or delete it.")

    def create_json(self, name: str, data: dict[str, Any]) -> bool:
        """Write a JSON file unless it exists, and return whether this call created it."""
        content = json.dumps(data).encode()
        with self.explaining("write to"):
            try:
                if not self.local:
                    self.fs.pipe_file(self.path(name), content, mode="create")
                    return True
                with self._draft(name, None) as draft:
                    Path(draft).write_bytes(content)
                    _sync(draft)
                    _link(draft, self.path(name))
                _sync(posixpath.dirname(self.path(name)))
            except FileExistsError:
                return False
        return True

    def probe(self, name: str = "") -> None:
        """Raise unless the file system honours conditional writes, by creating a hidden file twice in folder `name`."""
        file = posixpath.join(name, f".probe-{uuid.uuid4().hex}")
        self.create_json(file, {"writer": 1})
        try:
            overwritten = self.create_json(file, {"writer": 2})
            found = self.read_json(file, {"writer"})
        finally:
            self.remove(file)
        if found is None:
            raise PuppiError(f"A file that was just written to {self} cannot be found. Use another server.")
        if overwritten or found["writer"] != 1:
            raise PuppiError(
                f"{self} ignores conditional writes (If-None-Match), so two writers could overwrite each other. "
                "Store and deliver on a server that honours them. To only read from this one, bind it with read_only."
            )

    def overwrite(self, name: str, content: bytes) -> None:
        """Replace a small file in one step. It is not synced, so a power cut may leave it as it was, or empty."""
        with self.explaining("write to"):
            if not self.local:
                self.fs.pipe_file(self.path(name), content)
                return
            with self._draft(name, None) as draft:
                Path(draft).write_bytes(content)
                Path(draft).replace(self.path(name))

    @contextlib.contextmanager
    def writing(self, name: str, scratch: str | None) -> Iterator[str]:
        """Yield a temporary local path to write. If the block succeeds, that file appears atomically as `name`.

        For a remote file system, the path is in the local folder `scratch`, or with None in the system's temporary one.
        """
        with self.explaining("write to"), self._draft(name, scratch) as draft:
            yield draft
            if self.local:
                _sync(draft)
                Path(draft).replace(self.path(name))
                _sync(posixpath.dirname(self.path(name)))
            else:
                self.upload(draft, name)

    def upload(self, file: str, name: str) -> None:
        """Copy the local `file` to `name` on the file system."""
        self.fs.put_file(file, self.path(name))

    def duplicate(self, name: str, to: str) -> None:
        """Give a file that never changes a second name: by a hard link, or by a copy inside the file system."""
        with self.explaining("write to"):
            if not self.local:
                self.fs.cp_file(self.path(name), self.path(to))
                return
            _make_folder(Path(self.path(to)).parent)
            _link(self.path(name), self.path(to))
            _sync(self.path(to))
            _sync(posixpath.dirname(self.path(to)))

    def move(self, name: str, to: str) -> None:
        """Move the file `name` over `to`, which is replaced in one step. Do nothing if `name` is gone."""
        with self.explaining("write to"), contextlib.suppress(FileNotFoundError):
            if self.local:
                _make_folder(Path(self.path(to)).parent)
                Path(self.path(name)).replace(self.path(to))
                _sync(posixpath.dirname(self.path(to)))
            else:
                self.fs.cp_file(self.path(name), self.path(to))
                self.fs.rm_file(self.path(name))

    def remove(self, name: str) -> None:
        """Remove a file, if it exists."""
        with self.explaining("write to"), contextlib.suppress(FileNotFoundError):
            (os.unlink if self.local else self.fs.rm_file)(self.path(name))

    def remove_folder(self, name: str) -> None:
        """Remove a folder and the files directly in it."""
        for entry in self.entries(name):
            self.remove(f"{name}/{entry}")
        if self.local:
            with contextlib.suppress(OSError):
                Path(self.path(name)).rmdir()
        else:
            # Some servers go on listing a folder that is empty.
            self.remove(name)

    @contextlib.contextmanager
    def _draft(self, name: str, scratch: str | None) -> Iterator[str]:
        folder = Path(self.path(name)).parent if self.local else Path(scratch or tempfile.gettempdir())
        _make_folder(folder)
        draft = folder / f".{uuid.uuid4().hex}{DRAFT_SUFFIX}"
        try:
            yield str(draft)
        finally:
            draft.unlink(missing_ok=True)


def expect_reachable(folder: Folder, name: str) -> None:
    """Raise if the local folder `name` is out of reach: behind a broken link, or under a root that is a file."""
    if not folder.local:
        return
    path = Path(folder.path(name) or "/")
    nearest = next((each for each in (path, *path.parents) if os.path.lexists(each)), None)
    if nearest is None or nearest.is_dir():
        return
    if not nearest.exists():
        raise PuppiError(f"Cannot read {folder}: the link {nearest} leads nowhere. Mount its folder, or correct it.")
    if Path(folder.root).is_relative_to(nearest):
        raise PuppiError(f"Cannot read {folder}: {nearest} is a file, not a folder. Correct `root`.")


def _local_entries(folder: str) -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                yield entry.name, entry.stat().st_size


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        try:
            folder.mkdir(exist_ok=True)
        except FileExistsError:
            # `create_json` would take this for the work of another writer.
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder)) from None
        _sync(str(folder.parent))


def _link(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV):
            raise
        # Some mounts have no hard links.
        with Path(draft).open("rb") as source, Path(path).open("xb") as file:
            shutil.copyfileobj(source, file)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
