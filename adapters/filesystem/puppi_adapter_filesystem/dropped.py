"""Records the commits that merging has left out of a dataset, since a merged file's name still spans them."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from puppi.plugin import Commits, add_commits, refuse_newer, subtract_commits
from puppi_adapter_filesystem.folder import Folder

FORMAT = 1
DROPPED_FILE = "dropped.json"


def dropped_commits(folder: Folder, place: str, entries: Collection[str]) -> Commits:
    """Read the record of the dataset in `place`, which holds `entries`."""
    name = f"{place}/{DROPPED_FILE}"
    if DROPPED_FILE not in entries or (found := folder.read_json(name, {"format", "commits"})) is None:
        return ()
    refuse_newer(folder.url(name), found["format"], FORMAT)
    return tuple((low, high) for low, high in found["commits"])


def record_dropped(
    folder: Folder, place: str, spans: Sequence[tuple[int, int]], keep: Commits, scratch: str | None
) -> None:
    """Record the commits in `spans` that are not kept. It must come before the files that leave them out."""
    before = dropped_commits(folder, place, [DROPPED_FILE])
    if (dropped := add_commits(before, subtract_commits(tuple(spans), keep))) != before:
        with folder.writing(f"{place}/{DROPPED_FILE}", scratch) as draft:
            Path(draft).write_text(json.dumps({"format": FORMAT, "commits": dropped}))
