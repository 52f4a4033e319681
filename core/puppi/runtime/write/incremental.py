"""Writes the delta of an incremental model."""

from __future__ import annotations

from typing import Any

from puppi.data.tables import Table
from puppi.data.versions import Watermark
from puppi.project.modes.incremental import IncrementalPlan
from puppi.runtime.write.delta import DeltaWriter


class IncrementalWriter(DeltaWriter[IncrementalPlan]):
    def delta(self, key: str) -> str:
        if key != self._asset.cursor:
            return super().delta(key)
        if not self._plan.extends:
            return self._session.input(key)
        upstream, consumed = self._session.task.inputs[key], self._plan.consumed
        table = upstream.version.table
        assert table
        return self._session.expose(f"@{key}+", table.since(consumed) if consumed else Table(table.columns), upstream)

    @property
    def cursor_from(self) -> Any:
        return self._plan.consumed_watermark.scalar.value if self._plan.consumed_watermark else None

    def _watermark(self) -> Watermark | None:
        return self._session.task.inputs[self._asset.cursor or ""].version.watermark
