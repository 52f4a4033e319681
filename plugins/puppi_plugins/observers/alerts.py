"""Alerts: one summary of a run is posted to each connection in `notify`, as a Slack webhook takes it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from puppi import PuppiError, hookimpl
from puppi.plugin import Event, RunContext

_MAX_LISTED, _MAX_LINE = 10, 300


@hookimpl
def puppi_event(event: Event, context: RunContext) -> None:
    if event.kind != "run_finished":
        return
    run = event.data
    outcomes = {attempt["status"] for attempt in run["attempts"]} & {"failed", "quarantined"}
    if run["status"] == "succeeded" or (run["status"] == "failed" and (run["error"] or not outcomes)):
        outcomes.add(run["status"])
    for name in dict.fromkeys(entry.connection for entry in context.notify if outcomes.intersection(entry.on)):
        try:
            with context.connect(name) as client:
                client.post(json={"text": _summary(event.environment, run)}, idempotent=True)
        except PuppiError as error:
            context.warn(f"The alert to {name!r} was not sent. {error}")


def _summary(environment: str, run: dict[str, Any]) -> str:
    tally = ", ".join(f"{count:,} {status}" for status, count in Counter(a["status"] for a in run["attempts"]).items())
    lines = [f"Puppi run {run['id']} in {environment} {run['status']}: {tally or 'no attempts'}."]
    lines += filter(None, [run["error"]])
    faults = [attempt for attempt in run["attempts"] if attempt["status"] in ("failed", "quarantined")]
    for attempt in faults[:_MAX_LISTED]:
        # A check's example row is data, which does not belong in a chat.
        checks = ", ".join(check["name"] for check in attempt["checks"] if not check["passed"])
        why = f"failed {checks}" if checks else (attempt["error"] or "").partition("\n")[0][:_MAX_LINE]
        partition = "" if attempt["partition"] is None else f" [{attempt['partition']}]"
        lines.append(f"• {attempt['asset']}{partition} {attempt['status']}: {why}")
    lines += [f"And {len(faults) - _MAX_LISTED:,} more."] * (len(faults) > _MAX_LISTED)
    # Or text such as <!channel> in an error would be obeyed.
    return "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
