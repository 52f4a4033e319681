"""Previews or carries out an erasure, and reports it. No report holds its condition."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.engine.erasure.conditions import Condition
from puppi.engine.erasure.eraser import Eraser
from puppi.engine.erasure.gaps import foreseen_gaps
from puppi.engine.erasure.survey import expect_own_rows
from puppi.engine.erasure.traces import affected_by, is_cleaned_in_place
from puppi.engine.execution.recorder import AttemptResult
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.previews import previews_of, rebuild_models
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role, WriteMode
from puppi.project.manifest import AssetSpec
from puppi.state.statuses import UNSUCCESSFUL

# The gaps in which rows may be, even if none was found.
_UNSEARCHED = ("columns", "storage", "append", "former")
_log = logging.getLogger("puppi")


def erase(eraser: Eraser, key: str, where: str, *, dry_run: bool) -> Json:
    workspace, manifest = eraser.workers.workspace, eraser.workers.manifest
    expect_own_rows(workspace, manifest, key)
    condition = Condition.parse(where)
    erasure, run = (eraser.find(key, condition), None) if dry_run else eraser.erase(key, condition)
    if run:
        status = "unfinished" if run.fault else "finished"
    else:
        status = "unfinished" if erasure.id else "planned" if erasure.matches else "unmatched"
    downstream = affected_by(manifest, key)[1:]
    with workspace.store.reading() as state:
        built = state.versions.counts(downstream)
    steps = [
        _step(manifest.by_key[each], each in built, run.results.get(each, ()) if run else ()) for each in downstream
    ]
    gaps = [gap for gap in erasure.gaps if erasure.matches or gap.kind in _UNSEARCHED]
    if status in ("planned", "unmatched"):
        gaps[:0] = foreseen_gaps((manifest.by_key[each] for each in downstream if each in built), key)
    return {
        "asset": key,
        "status": status,
        "dry_run": dry_run,
        "run": str(run.number) if run else None,
        "fault": run and run.fault,
        "matches": dump(erasure.matches),
        "steps": steps if erasure.matches else [],
        "not_reached": [dump(gap) for gap in gaps],
    }


def reach_previews(host: Host, workspace: Workspace, cancel: threading.Event, status: str) -> list[str]:
    """Name the previews that an erasure of this status reaches. Once it has finished, build their models again."""
    previews = [] if status == "unmatched" else previews_of(host, workspace, cancel)
    for preview in previews if status == "finished" else ():
        try:
            rebuild_models(host, preview)
        except PuppiError as error:
            _log.warning("%s has lost the rows, and was not built again. %s", preview.name, error)
    return [preview.name for preview in previews]


def _step(asset: AssetSpec, is_built: bool, results: Sequence[AttemptResult]) -> Json:
    if not is_built or asset.write is WriteMode.APPEND:
        action = "kept"
    elif asset.role is Role.DESTINATION:
        action = "delivered"
    else:
        action = "cleaned" if is_cleaned_in_place(asset) else "rebuilt"
    failure = next((result for result in results if result.status in UNSUCCESSFUL), None)
    return {
        "asset": asset.key,
        "action": action,
        "status": failure.status.value if failure else None,
        "error": failure.error if failure else None,
    }
