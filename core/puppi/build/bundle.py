"""The choice of which of a project's files go in its bundle."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from puppi.build.libraries import is_outside_site_packages
from puppi.build.sources import Sources
from puppi.sdk.config import CONFIG_FILE

_FOREIGN_FOLDERS = ("__pycache__", "node_modules", "site-packages")
# A folder with one of these is a virtual environment, or a storage's.
_FOREIGN_MARKS = ("pyvenv.cfg", "conda-meta", ".puppi-owner.json")


def gather(sources: Sources, entry: str, out: Path) -> None:
    """Read the project's SQL, and the Python around the entry, which a producer may import only once it runs."""
    code = sources.root / sources.import_folders(entry)[0]
    for folder, folders, files in os.walk(sources.root):
        here = Path(folder)
        if here != sources.root and (here == out or any(mark in (*files, *folders) for mark in _FOREIGN_MARKS)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _FOREIGN_FOLDERS]
        near = here.is_relative_to(code)
        if near or here.is_relative_to(sources.root / "sql"):
            prefix = "".join(f"{part}/" for part in here.relative_to(sources.root).parts)
            for name in files:
                if name.endswith((".py", ".sql") if near else ".sql") and name[0] != "." and name != CONFIG_FILE:
                    _read_if_code(sources, prefix + name)
        elif here != sources.root and not code.is_relative_to(here):
            folders.clear()


def _read_if_code(sources: Sources, name: str) -> None:
    # A large .sql file that no asset names is a database dump, which is data.
    if sources.exists(name) and (name.endswith(".py") or (sources.root / name).stat().st_size < 1_000_000):
        sources.read(name)


def gather_imported(sources: Sources) -> None:
    """Read project modules that were imported by other means, such as a change to `sys.path`."""
    name_of_root = sources.root.name
    for module in list(sys.modules.values()):
        file = getattr(getattr(module, "__spec__", None), "origin", "")
        near = isinstance(file, str) and name_of_root in file and file.endswith(".py")
        if near and is_outside_site_packages(file) and (name := sources.relative(file)):
            _read_if_code(sources, name)
