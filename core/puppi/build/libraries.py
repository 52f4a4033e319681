"""Telling installed libraries from code that a user edits, wherever they are installed."""

from __future__ import annotations

import csv
import functools
import sys
import sysconfig
from pathlib import Path

_ARCHIVES = (".egg", ".whl", ".pex")


@functools.cache
def is_user_code(file: str) -> bool:
    """Return whether a file is source that a user edits: the project's, or a package of theirs outside it."""
    return is_outside_site_packages(file) and not _is_installed(Path(file))


@functools.cache
def is_outside_site_packages(file: str) -> bool:
    """Return whether a file is outside the standard library, `site-packages` and Puppi. 0.1.0 hashed all of these."""
    parts = (path := Path(file)).parts
    if not path.is_absolute() or {"site-packages", "dist-packages"} & set(parts):
        return False
    if parts[: len(_standard_library())] == _standard_library():
        return False
    depths = (depth for depth, name in enumerate(parts[:-1], 1) if name.partition("_")[0] == "puppi")
    return not any(_is_puppi(Path(*parts[:depth])) for depth in depths)


@functools.cache
def _standard_library() -> tuple[str, ...]:
    return Path(sysconfig.get_path("stdlib")).parts


def _is_puppi(folder: Path) -> bool:
    module = sys.modules.get(folder.name)
    bundled = getattr(getattr(module, "__loader__", None), "reads_bundle", False)
    return not bundled and str(folder) in getattr(module, "__path__", ())


def _is_installed(path: Path) -> bool:
    """Return whether an installer put a file there, as `pip install --target` does. An editable install does not."""
    for folder in path.parents:
        if folder.name.endswith(_ARCHIVES) or path.relative_to(folder).as_posix() in _recorded_in(folder):
            return True
    return False


@functools.cache
def _recorded_in(folder: Path) -> frozenset[str]:
    """List the files of the distributions that are installed in a folder."""
    names: set[str] = set()
    try:
        for record in folder.glob("*.dist-info/RECORD"):
            names.update(row[0] for row in csv.reader(record.read_text("utf-8").splitlines()) if row)
        for record in folder.glob("*.egg-info/installed-files.txt"):
            names.update(line.removeprefix("../") for line in record.read_text("utf-8").splitlines())
    except (OSError, ValueError, csv.Error):
        pass
    return frozenset(names)
