"""Reads which environments a project's own state has, without loading the engine."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from pathlib import Path
from typing import NamedTuple


class Glimpse(NamedTuple):
    # For a preview: the name of its base, and the bindings file that it was made with, if that is not the usual one.
    base: str | None
    bindings: str | None


def glance(file: Path) -> dict[str, Glimpse]:
    """List the environments of a SQLite state by name. One that cannot be read has none, and the engine says why."""
    query = "select e.name, b.name, e.preview from environments e left join environments b on b.id = e.base"
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True)) as database,
    ):
        rows = database.execute(query).fetchall()
        return {name: Glimpse(base, json.loads(record)["bindings"] if base else None) for name, base, record in rows}
    return {}
