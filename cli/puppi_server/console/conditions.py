"""The condition of an asset or a partition: one word for how it stands, and the reason."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from puppi.engine.reports.problems import problems_report
from puppi.state.statuses import AttemptStatus
from puppi_cli.output import count
from puppi_cli.progress import in_words
from puppi_server.console.context import Json, PageContext
from puppi_server.console.labels import named, spell_partition

# From the most pressing. Only a partition can be missing.
CONDITIONS = ("failed", "quarantined", "blocked", "running", "stale", "behind", "missing", "current")


def assets_of(context: PageContext, key: str | None = None) -> list[Json]:
    """List the engine's asset reports, each with its `condition` and `why`, its `open_problems` and its `blocks`."""
    problems = problems_report(context.workspace, context.engine.deployment.manifest)
    found = [asset | problems[asset["key"]] for asset in context.engine.assets(key)]
    return [_judged(asset, asset["open_problems"], asset["blocked"]) for asset in found]


class PartitionConditions:
    """The conditions of the partitions of an asset, whose report is one of `assets_of` with its key."""

    def __init__(self, asset: Json) -> None:
        self._known = {each["partition"]: each for each in asset["partitions"]["list"]}
        self._blocked: Mapping[str | None, Json] = asset["blocked"]
        self._problems: dict[str | None, list[Json]] = {}
        for attempt in asset["open_problems"]:
            self._problems.setdefault(attempt["partition"], []).append(attempt)

    @property
    def labels(self) -> list[str]:
        """The partitions that have a latest, are stale, or are in trouble."""
        return sorted(label for label in {*self._known, *self._problems, *self._blocked} if label is not None)

    def of(self, label: str) -> Json:
        """Report a partition in the form of an asset. A fault of the whole asset counts if it needs work."""
        found = self._known.get(label) or {"stale": False, "behind": False, "reasons": [], "latest": None}
        labels = [label, None] if found["stale"] or not found["latest"] else [label]
        problems = [attempt for each in labels for attempt in self._problems.get(each, ())]
        fault = next((self._blocked[each] for each in labels if each in self._blocked), None)
        return _judged(
            found | {"partition": label, "open_problems": problems}, problems, {None: fault} if fault else {}
        )


def _judged(subject: Json, problems: Sequence[Json], blocked: Mapping[str | None, Json]) -> Json:
    condition, why = _condition(subject, problems, blocked)
    # One partition may have failed while another is quarantined, and both are to be counted and found.
    every = sorted({condition, *(attempt["status"] for attempt in problems)}, key=CONDITIONS.index)
    return subject | {"condition": condition, "conditions": every, "why": why, "blocks": list(blocked.values())}


def _condition(subject: Json, problems: Sequence[Json], blocked: Mapping[str | None, Json]) -> tuple[str, str]:
    is_partition = "partition" in subject
    for status in (AttemptStatus.RUNNING, AttemptStatus.FAILED, AttemptStatus.QUARANTINED):
        if found := [attempt for attempt in problems if attempt["status"] == status]:
            why = count(len(found), "partition") if found[1:] else _why(found[0], is_partition)
            held = sum(each["status"] == AttemptStatus.QUARANTINED for each in problems)
            return status.value, why + f", and {held:,} quarantined" * bool(held and status is AttemptStatus.FAILED)
    if fault := blocked.get(None):
        return "blocked", f"by {named(fault['asset'], fault['partition'])}"
    if blocked:
        return "blocked", f"{count(len(blocked), 'partition')}, by {list(blocked.values())[-1]['asset']}"
    if is_partition and not subject["latest"]:
        return "missing", "it has not been built"
    if subject["stale"]:
        return "stale", "; ".join(in_words(subject["reasons"]))
    if subject["behind"]:
        why = "only a backfill builds it again" if is_partition else count(subject["behind"], "closed period")
        return "behind", why
    if not subject["latest"]:
        return "stale", "never materialized"
    if gaps := subject.get("gaps"):
        return "current", f"but for {count(len(gaps), 'partition')} upstream"
    return "current", count(subject["latest"]["row_count"], "row")


def _why(attempt: Json, is_partition: bool) -> str:
    where = "" if attempt["partition"] is None or is_partition else f"{spell_partition(attempt['partition'])}: "
    if attempt["status"] == AttemptStatus.RUNNING:
        return f"{where}in run {attempt['run']}"
    if failed := [check["name"] for check in attempt["checks"] if not check["passed"] and check["severity"] == "block"]:
        return f"{where}{', '.join(failed)} failed"
    return where + str(attempt["error"] or "").partition("\n")[0]
