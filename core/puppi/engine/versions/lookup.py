"""Finds the assets, materializations and runs that a user names."""

from __future__ import annotations

from puppi.engine.planning.requests import ASIDES
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound
from puppi.project.manifest import Manifest
from puppi.state.records import Materialization
from puppi.state.statements import Record
from puppi.state.store import Transaction


def known_key(workspace: Workspace, manifest: Manifest, key: str) -> str:
    """Return a key if the manifest has it, or the state does from before it was retired. Raise otherwise."""
    if key not in manifest.by_key:
        with workspace.store.reading() as state:
            if key not in state.versions.keys():  # noqa: SIM118 - not a dict
                manifest.asset(key)
    return key


def find_materialization(workspace: Workspace, key: str, number: str) -> Materialization:
    with workspace.store.reading() as state:
        found = state.versions.materialization(key, int(number)) if is_id(number) else None
    if found is None:
        raise NotFound(f"{key} has no materialization {number!r}. `puppi history {key}` lists those that are kept.")
    return found


def is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 18


def find_run(state: Transaction, run: str | None) -> Record:
    """Find a run by its id, or with None the newest."""
    if run is None:
        found = next(iter(state.journal.runs(1, without=ASIDES)), None)
    else:
        found = state.journal.run(int(run)) if is_id(run) else None
    if found is None:
        raise NotFound(
            f"There is no run {run!r}. `puppi runs` lists them."
            if run
            else "Nothing has run here yet. Start with `puppi run`."
        )
    return found
