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
    path = Path(file)
    if not path.is_absolute() or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    packages = (folder for folder in path.parents if folder.name.partition("_")[0] == "puppi")
    if any(_is_puppi(folder) for folder in packages):
        return False
    return not path.is_relative_to(sysconfig.get_path("stdlib"))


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
