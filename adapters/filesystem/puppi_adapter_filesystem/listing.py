"""Finds the files that match a glob, each with a stamp: text that changes when the file does."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import glob
import os
import re
import stat
from collections.abc import Iterator

from puppi_adapter_filesystem.folder import Folder

_HIDDEN = re.compile(r"(^|/)(\.|~\$)")
# What a link that leads to no file gives, and a file that has gone since it was listed.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def stamps(folder: Folder, pattern: str) -> Iterator[tuple[str, str]]:
    """Yield each file's name and stamp, in no order. Hidden ones are left out unless the pattern asks for them."""
    path, hidden = folder.path(pattern), "/." in f"/{pattern}"
    with folder.explaining("read"):
        found = _on_disk(folder, pattern, hidden) if folder.local else _in_store(folder, pattern, path)
        yield from (each for each in found if hidden or not _HIDDEN.search(each[0]))


def _in_store(folder: Folder, pattern: str, path: str) -> Iterator[tuple[str, str]]:
    # A name such as `report [1].csv` means itself, if there is such a file.
    found = {path: folder.fs.info(path)} if "*" not in pattern and folder.fs.isfile(path) else {}
    for name, entry in (found or folder.fs.glob(f"{glob.escape(folder.root)}/{pattern}", detail=True)).items():
        if entry["type"] != "directory" and not name.endswith("/"):
            yield name[len(folder.root) :].lstrip("/"), f"{entry['size']} {entry.get('ETag')}"


def _on_disk(folder: Folder, pattern: str, hidden: bool) -> Iterator[tuple[str, str]]:
    """Walk a local folder as a stream. fsspec's own glob holds a kilobyte for each file, and hides a failed listing."""
    from fsspec.utils import glob_translate

    if "*" not in pattern and (stamp := _stamp(folder.path(pattern))):
        yield pattern.rstrip("/"), stamp
        return
    matches, steps = re.compile(glob_translate(pattern)).match, pattern.split("/")
    fixed = next((index for index, step in enumerate(steps) if glob.has_magic(step)), None)
    if fixed is None or "//" in pattern:
        return
    waiting = ["".join(f"{step}/" for step in steps[:fixed])]
    while waiting:
        prefix = waiting.pop()
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(folder.path(prefix) or "/") as found,
        ):
            for entry in found:
                name = prefix + entry.name
                if not entry.is_dir(follow_symlinks=False):
                    if matches(name) and (stamp := _stamp(entry.path)):
                        yield name, stamp
                elif (hidden or not _HIDDEN.match(entry.name)) and _may_hold_matches(name, steps):
                    waiting.append(f"{name}/")


def _may_hold_matches(folder: str, steps: list[str]) -> bool:
    depth, name = folder.count("/"), folder.rpartition("/")[2]
    # Each mount has one of these, which only root may list.
    if name == "lost+found":
        return False
    return "**" in steps[: depth + 1] or (depth + 1 < len(steps) and fnmatch.fnmatchcase(name, steps[depth]))


def _stamp(path: str) -> str | None:
    try:
        found = os.stat(path)  # noqa: PTH116 - a Path for each of a million files takes seconds
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    # With the change time, which no copy can carry over from another file.
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}" if stat.S_ISREG(found.st_mode) else None
