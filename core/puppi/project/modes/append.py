"""The mode `append`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes.base import DeltaPlan, Situation, Strategy, WritePlan


@attrs.frozen(kw_only=True)
class AppendPlan(DeltaPlan):
    """Add the rows that are not stored yet, and move the watermark."""

    # The cursor value from which to read again, as it was typed.
    since: str | None = None


class AppendStrategy(Strategy):
    """A source that resumes from its watermark or its `ctx.state`, and stores only what is new."""

    roles = (Role.SOURCE, Role.RAW)
    keeps_history = True

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        if "cursor" not in given and (unused := [name for name in ("cursor_start", "lookback") if name in given]):
            raise PuppiError(f"`{unused[0]}` needs `cursor`: the column that says how far it has read.")
        if given.get("finds_key") and ("primary_key" in given or role is Role.RAW):
            raise PuppiError("`finds_key` is for a source that is not raw, and declares no `primary_key`. Remove it.")

    def plan(self, situation: Situation) -> WritePlan:
        return AppendPlan(
            **situation.common_fields(),
            extends=situation.latest is not None and not situation.full_refresh,
            keep_superseded=situation.keep_superseded,
            since=situation.since,
        )

    def note(self, situation: Situation) -> str | None:
        latest = None if situation.full_refresh else situation.latest
        if latest and latest.version.row_count and situation.is_redefined(latest):
            return "its definition changed, which reaches its earlier rows only with --full-refresh"
        return self.forecast(situation, ())

    def forecast(self, situation: Situation, changing: Sequence[AssetSpec]) -> str | None:
        return None if situation.since is None else f"read again from {situation.since}"
