"""Stamps the versions that 0.1.0 built with today's code version, so that an upgrade alone rebuilds nothing."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from puppi.engine.versions.workspace import Workspace
from puppi.project.manifest import Manifest
from puppi.state.records import AssetMetadata


def stamp_versions(workspace: Workspace, manifest: Manifest, known: Mapping[str, AssetMetadata]) -> None:
    """Stamp each asset once. Later, the former code version would hide the very edits that it is blind to."""
    assets = [
        each for each in manifest.assets if each.former_code_version and each.key in known and known[each.key].unstamped
    ]
    if not assets:
        return
    with workspace.store.writing() as state:
        for asset in assets:
            metadata, former = state.versions.metadata(asset.key), asset.former_code_version or ""
            built = metadata.partition_set
            if metadata.unstamped and former != asset.code_version:
                state.versions.restamp(asset.key, former, asset.code_version)
                if built and built.code_version == former:
                    built = attrs.evolve(built, code_version=asset.code_version)
            state.versions.update_metadata(asset.key, partition_set=built, unstamped=False)
