"""Calls the functions that a pipeline has given to `generate`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from puppi.build.code import code_of
from puppi.build.problems import Problems
from puppi.build.project import known_connection
from puppi.build.sources import Sources
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import ConnectionSpec
from puppi.sdk import registry
from puppi.sdk.declarations import Asset
from puppi.spi.generation import cache_folder

_WATCHED = "watched.json"


class Place(NamedTuple):
    """The `location` and the `code` of a generated asset."""

    location: str
    code: tuple[str, ...] = ()


@attrs.frozen
class Generator:
    """The `Generation` of one build. `storages` has the default storage of each role."""

    _declared: registry.Registry
    _sources: Sources
    _problems: Problems
    _connections: Mapping[str, ConnectionSpec]
    _storages: Mapping[str, str]
    _places: dict[Asset, Place] = attrs.field(factory=dict)
    _watched: list[str] = attrs.field(factory=list)

    def run(self) -> Mapping[Asset, Place]:
        """Add the generated assets to those that are declared, and return the place of each."""
        for function, origin in self._declared.generators:
            location = self._sources.location(origin)
            with registry.collecting() as made, self._problems.at(location):
                function(self)
            self._declared.assets += made.assets
            self._declared.groups += made.groups
            for asset in made.assets:
                with self._problems.at(self._places.setdefault(asset, Place(location)).location, repr(asset.key)):
                    code = code_of(asset, self._sources)
                    if code.function or code.sql or any(code.checks):
                        raise PuppiError("A generated asset can have no function or `sql`. Give it a `producer`.")
        return self._places

    @property
    def root(self) -> Path:
        return self._sources.root

    @property
    def cache(self) -> Path:
        try:
            return cache_folder(self.root)
        except OSError as error:
            raise PuppiError(f"Cannot write to {error.filename}: {error.strerror}. Check the folder.") from None

    def storage_of(self, key: str | None = None) -> str | None:
        if key is None:
            return self._storages.get(Role.MODEL)
        found = next((asset for asset in self._declared.assets if asset.key == key), None)
        return (found._fields.get("storage") or self._storages.get(found.role)) if found else None

    def connection_type(self, name: str) -> str:
        return self._connections[known_connection(name, self._connections, "`storage`")].type

    def bundle(self, name: str, content: bytes) -> None:
        if {"", ".", ".."} & set(name.split("/")) or "\\" in name:
            raise PuppiError(f"{name!r} cannot be a path in the bundle. Rename the file.")
        if self._sources.files.setdefault(name, content) != content:
            raise PuppiError(f"The bundle already has another file {name}. Rename one.")

    def watch(self, folder: Path) -> None:
        # In a file, so that a build which fails has said it too.
        self._watched.append(str(self.root / folder))
        (self.cache / _WATCHED).write_text(json.dumps(self._watched))

    def locate(self, asset: Any, location: str, files: Sequence[str] = ()) -> None:
        self._places[asset] = Place(location, tuple(f"{name}:1" for name in files))

    def error(self, location: str, message: str) -> None:
        self._problems.error(location, message)

    def warn(self, location: str, message: str) -> None:
        self._problems.warn(location, message)
        self._problems.generated_warnings.append(self._problems.warnings[-1])


def watched_folders(root: Path) -> list[Path]:
    """List the folders that the last build was asked to `watch`."""
    try:
        return [Path(each) for each in json.loads((root / ".puppi" / "cache" / _WATCHED).read_bytes())]
    except (OSError, ValueError):
        return []
