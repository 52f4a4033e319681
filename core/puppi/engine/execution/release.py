"""The turn that releases a destination's quarantined batch."""

from __future__ import annotations

from typing import Any

from puppi.data.versions import same_inputs
from puppi.engine.execution.turns import Turn
from puppi.engine.planning.requests import Request
from puppi.engine.planning.turns import TurnPlan
from puppi.errors import PuppiError
from puppi.state.records import Materialization


class ReleaseTurn(Turn):
    """A destination's rows are its upstream's, so to release them is to deliver them again, without the checks."""

    def __init__(self, quarantined: Materialization, *turn: Any) -> None:
        super().__init__(*turn)
        self._quarantined = quarantined

    def prepare(self) -> TurnPlan:
        found, inputs = self._quarantined, self._planner.unit(None, Request()).inputs
        if found.content.code_version != self._asset.code_version or not same_inputs(found.input_sets[-1], inputs):
            raise PuppiError(
                f"Its upstream or its declaration has changed since {found.id} was quarantined. Run it again."
            )
        return super().prepare()
