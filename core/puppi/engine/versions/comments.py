"""Keeps the comments on stable names and on targets in step with the assets' descriptions."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import attrs

from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.spi.connector import Connection
from puppi.spi.storage import Comments, Storage
from puppi.spi.target import Target, address_of
from puppi.state.records import AssetMetadata


def description_of(asset: AssetSpec, column: str | None) -> str | None:
    """Return the description of a column, whose name may be in any case, or with None that of the asset."""
    if column is None:
        return asset.description or None
    given = asset.column_descriptions
    return given.get(column) or next((text for name, text in given.items() if name.lower() == column.lower()), None)


def comment_hash(column: str | None, text: str) -> str:
    """Hash a comment. The hash is stored."""
    return hashlib.sha256(ascii((column, text)).encode()).hexdigest()[:16]


def comment_changes(asset: AssetSpec, found: Comments, written: Collection[str]) -> Comments:
    """Return the comments that must change. One with no description goes only if its hash is among those `written`."""
    changes = {}
    for column, comment in found.items():
        wanted = description_of(asset, column)
        if wanted != comment and (wanted or (comment and comment_hash(column, comment) in written)):
            changes[column] = wanted
    return changes


def update_comments(
    workspace: Workspace, manifest: Manifest, keys: Iterable[str], known: Mapping[str, AssetMetadata]
) -> list[str]:
    """Update the comments of those assets that have descriptions, or had some. Return a warning for each fault."""
    places: dict[tuple[str, Role], list[AssetSpec]] = {}
    written = {key: metadata.comments for key, metadata in known.items()}
    for asset in (manifest.by_key[key] for key in keys):
        name = asset.connection if asset.role is Role.DESTINATION else asset.storage
        if workspace.is_preview and asset.role is Role.DESTINATION:
            continue
        if name and (asset.description or asset.column_descriptions or written.get(asset.key)):
            places.setdefault((name, asset.role), []).append(asset)
    updater = _Updater(workspace, written)
    with workspace.storages(manifest) as storages:
        for (name, role), assets in places.items():
            with updater.warning_of(f"the assets on {name!r}"):
                if (connection := workspace.connection(manifest, name)).read_only:
                    continue
                if role is Role.DESTINATION:
                    updater.on_targets(connection, assets)
                else:
                    updater.on_storage(storages.get(name, role), assets)
    return updater.warnings


@attrs.frozen
class _Updater:
    """`written` has the hashes of the comments that Puppi has set, by asset."""

    workspace: Workspace
    written: Mapping[str, tuple[str, ...]]
    warnings: list[str] = attrs.field(factory=list)

    @contextlib.contextmanager
    def warning_of(self, subject: str) -> Iterator[None]:
        try:
            yield
        except PuppiError as error:
            said = self.workspace.redactor.text(str(error))
            self.warnings.append(f"The comments of {subject} were not updated, and the next run will try again. {said}")

    def on_storage(self, storage: Storage, assets: Sequence[AssetSpec]) -> None:
        found = storage.read_comments([asset.stable_name for asset in assets]) if isinstance(storage, Storage) else {}
        for asset in assets:
            if comments := found.get(asset.stable_name):
                with self.warning_of(asset.key):
                    self._update(asset, comments, functools.partial(storage.write_comments, asset.stable_name))

    def on_targets(self, connection: Connection, assets: Sequence[AssetSpec]) -> None:
        environment = self.workspace.environment
        for asset in assets:
            with self.warning_of(asset.key):
                target = self.workspace.plugins.target(connection, address_of(asset, environment.name), environment)
                with contextlib.closing(target):
                    if isinstance(target, Target) and (comments := target.read_comments()):
                        self._update(asset, comments, target.write_comments)

    def _update(self, asset: AssetSpec, found: Comments, write: Callable[[Comments], None]) -> None:
        written = self.written.get(asset.key, ())
        wanted = {comment_hash(column, text) for column in found if (text := description_of(asset, column))}
        changes = comment_changes(asset, found, written)
        if not changes and wanted == set(written):
            return
        # Whoever has the lock may be about to change the columns, and so will come here too.
        with self.workspace.try_lock(asset.key) as lock:
            if lock:
                # Recorded first, so that no crash leaves a comment which Puppi would take for a user's.
                self._record(asset.key, {*written, *wanted})
                if changes:
                    write(changes)
                if not wanted.issuperset(written):
                    self._record(asset.key, wanted)

    def _record(self, key: str, hashes: Collection[str]) -> None:
        with self.workspace.store.writing() as state:
            state.versions.update_metadata(key, comments=tuple(sorted(hashes)))
