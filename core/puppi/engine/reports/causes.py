"""Reports why two versions of an asset differ: by code, variables or inputs, and so on back to the sources."""

from __future__ import annotations

import collections
import contextlib
import difflib
from collections.abc import Sequence

import attrs

from puppi.data.json_text import Json
from puppi.data.records import dump
from puppi.data.versions import Consumed, Ref
from puppi.engine.hosting.host import Host
from puppi.engine.reports.code import files_of, own_spans
from puppi.engine.versions.lookup import find_materialization, is_id
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound
from puppi.project.changes import CHANGES, Effect
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.state.records import Materialization
from puppi.state.statements import Record

MAX_STEPS = 200
_MAX_PARTITIONS_FOLLOWED, _MAX_PATCH_LINES = 5, 60
_FIELDS = sorted(
    name for name, each in CHANGES.items() if each.derived is not Effect.NOTHING and name != "code_version"
)
Pair = tuple[Materialization, Materialization]
# An asset as it was declared, with the text of its bundle's files.
Code = tuple[AssetSpec, dict[str, str]]


def causes_report(host: Host, workspace: Workspace, key: str, old: str, new: str) -> list[Json]:
    """List a step for two versions, and then one for each pair of versions upstream in which they differ."""
    tracer = _Tracer(host, workspace)
    waiting = collections.deque(
        [(find_materialization(workspace, key, old), find_materialization(workspace, key, new))]
    )
    steps: dict[tuple[int, int], Json] = {}
    while waiting and len(steps) < MAX_STEPS:
        before, after = waiting.popleft()
        if (before.id, after.id) not in steps:
            steps[before.id, after.id], pairs = tracer.step(before, after)
            waiting += pairs
    return list(steps.values())


@attrs.frozen(slots=False)
class _Tracer:
    _host: Host
    _workspace: Workspace
    _histories: dict[str, list[Materialization]] = attrs.field(factory=dict)
    _files: dict[int, dict[str, str]] = attrs.field(factory=dict)

    def step(self, old: Materialization, new: Materialization) -> tuple[Json, list[Pair]]:
        inputs, pairs = [], []
        was, now = _nearest_inputs(old, new)
        for key in sorted({*was, *now}):
            if key not in was or key not in now or was[key].id != now[key].id:
                report, found = self._input(key, was.get(key), now.get(key))
                inputs.append(report)
                pairs += found
        read = [{**each.version.variables, **each.version.vars} for each in (old, new)]
        marks = [each.scalar.text if each else None for each in (old.version.watermark, new.version.watermark)]
        is_source = new.content.role in (Role.SOURCE, Role.RAW)
        return {
            "asset": new.asset,
            "partition": new.label,
            "from_partition": old.label,
            "source": is_source,
            "from": str(old.id),
            "to": str(new.id),
            "rows": {"from": old.version.row_count, "to": new.version.row_count},
            "watermark": {"from": marks[0], "to": marks[1]} if is_source and marks[0] != marks[1] else None,
            "code": self._code_change(old, new),
            "variables": sorted(name for name in read[0].keys() & read[1].keys() if read[0][name] != read[1][name]),
            "inputs": inputs,
        }, pairs

    def _input(self, key: str, was: Ref | None, now: Ref | None) -> tuple[Json, list[Pair]]:
        """Report an input that differs. `kept` says whether both its versions are, and so can be followed."""
        report: Json = {"asset": key, "from": was and was.id, "to": now and now.id, "kept": False, "partitions": None}
        if not (was and now):
            return report, []
        if key not in self._histories:
            self._histories[key] = self._workspace.history(key)
        history = self._histories[key]
        if is_id(was.id) or is_id(now.id):
            by_id = {str(found.id): found for found in history}
            pairs = [(by_id[was.id], by_id[now.id])] if was.id in by_id and now.id in by_id else []
            return report | {"kept": bool(pairs)}, pairs
        # All of an asset's partitions were read, and only their place in commit order is on record.
        before, after = _newest_by(history, was.sequence), _newest_by(history, now.sequence)
        labels = sorted(label for label in {*before, *after} if before.get(label) is not after.get(label))
        pairs = [(before[label], after[label]) for label in labels if label in before and label in after]
        if (new := [after[label] for label in labels if label not in before]) and before and not pairs:
            # A new partition has no earlier version. The nearest that another has shows what its inputs were.
            pairs = [(max(before.values(), key=lambda found: found.sequence or 0), new[-1])]
        return report | {"kept": bool(labels), "partitions": labels}, pairs[-_MAX_PARTITIONS_FOLLOWED:]

    def _code_change(self, old: Materialization, new: Materialization) -> Json | None:
        """Report other code. Beyond its versions, that takes both runs' deployments, which expire."""
        if old.content.code_version == new.content.code_version:
            return None
        report: Json = {"from": old.content.code_version, "to": new.content.code_version}
        was, now = self._code(old), self._code(new)
        if not (was and now):
            return report | {"fields": [], "files": [], "patch": None}
        fields = dump(was[0]), dump(now[0])
        patch = list(difflib.unified_diff(_own_lines(*was), _own_lines(*now), n=1, lineterm=""))[2:]
        lines = [line for line in patch if not line.startswith("@@")]
        return report | {
            "fields": [name for name in _FIELDS if fields[0][name] != fields[1][name]],
            "files": sorted(name for name in {*was[1], *now[1]} if was[1].get(name) != now[1].get(name)),
            "patch": "\n".join([*lines[:_MAX_PATCH_LINES], *["..."] * (len(lines) > _MAX_PATCH_LINES)]),
        }

    def _code(self, found: Materialization) -> Code | None:
        workspace, runs = self._workspace, list[Record]()
        keys = {found.asset}
        for each in filter(None, (workspace, workspace.base)):
            with each.store.reading() as state:
                runs += filter(None, [state.journal.run(found.run)])
                keys.update(state.versions.metadata(found.asset).former_keys)
        with contextlib.suppress(NotFound):
            for number in (run["deployment"] for run in runs):
                deployment = self._host.deployment(number)
                for asset in (each for each in deployment.manifest.assets if each.key in keys):
                    if number not in self._files:
                        self._files[number] = files_of(deployment)
                    return asset, self._files[number]
        return None


def _nearest_inputs(old: Materialization, new: Materialization) -> tuple[Consumed, Consumed]:
    """Choose the last inputs that gave the earlier version, and the first that gave the later."""
    if old.id > new.id:
        return _nearest_inputs(new, old)[::-1]
    now = new.input_sets[0]
    # Another partition may have been confirmed since.
    earlier = (
        each
        for each in reversed(old.input_sets)
        if old.label == new.label or any(ref.sequence < now[key].sequence for key, ref in each.items() if key in now)
    )
    return next(earlier, old.input_sets[0]), now


def _newest_by(history: Sequence[Materialization], place: int) -> dict[str, Materialization]:
    published = sorted((m for m in history if 0 < (m.sequence or 0) <= place), key=lambda m: m.sequence or 0)
    return {found.label: found for found in published if found.label is not None}


def _own_lines(asset: AssetSpec, files: dict[str, str]) -> list[str]:
    return [line for span in own_spans(asset, files) for line in span.lines(files)]
