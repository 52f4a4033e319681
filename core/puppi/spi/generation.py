"""What a plugin that generates assets is given: by the build, and then by each worker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import attrs

from puppi.errors import PuppiError


def cache_folder(root: Path) -> Path:
    """Create the folder in which plugins keep what they have worked out for a project, and return it."""
    if not (state := root / ".puppi").exists():
        state.mkdir(0o700, exist_ok=True)
        (state / ".gitignore").write_text("*\n")
    (folder := state / "cache").mkdir(exist_ok=True)
    return folder


class Generation(Protocol):
    """The build of a project, as the function given to `generate` sees it."""

    @property
    def root(self) -> Path:
        """The project's folder."""

    @property
    def cache(self) -> Path:
        """A private folder for what is slow to work out. It lasts between builds, unless someone empties it."""

    def storage_of(self, key: str | None = None) -> str | None:
        """Name the storage of a declared asset, or with no key the default for models. Return None if there is none."""

    def connection_type(self, name: str) -> str:
        """Return the type of one of the config's connections."""

    def bundle(self, name: str, content: bytes) -> None:
        """Add a file to the bundle under a relative path, for workers to read from `ProjectFiles`.

        It is in no code version, so put a hash of it in the `options` of the assets that depend on it.
        """

    def watch(self, folder: Path) -> None:
        """Have `puppi dev` build again when a file in this folder is saved."""

    def locate(self, asset: Any, location: str, files: Sequence[str] = ()) -> None:
        """Give a generated asset the `location` that messages name, and the bundled files that it is written in."""

    def error(self, location: str, message: str) -> None:
        """Report a problem that fails the build. `location` is where it is, such as a file and a line."""

    def warn(self, location: str, message: str) -> None:
        """Add to the build's warnings. `location` is where the cause is, such as a file and a line."""


@attrs.frozen(eq=False)
class ProjectFiles:
    """The files of the bundle that a worker runs. It is one object for as long as the worker runs that bundle."""

    _files: Mapping[str, bytes] = attrs.field(factory=dict, repr=False)
    _root: Path = Path()

    def read(self, name: str) -> bytes:
        """Return the content of a bundled file, by its relative path. Raise `PuppiError` if there is none."""
        if name not in self._files:
            raise PuppiError(f"The bundle has no file {name}. Build the project again.")
        return self._files[name]

    @property
    def cache(self) -> Path:
        """`Generation.cache` where a worker runs in the project's folder, and elsewhere a folder that starts empty."""
        return cache_folder(self._root)
