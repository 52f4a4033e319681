"""The mode `view`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec
from puppi.project.modes.base import Situation, Strategy, WritePlan, expect_no_upstream_cursor


@attrs.frozen(kw_only=True)
class ViewPlan(WritePlan):
    """Store the producer's query, pinned to the versions of its inputs."""


class ViewStrategy(Strategy):
    """A model that stores a query, and no rows."""

    roles = (Role.MODEL,)
    holds_rows = False

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        expect_no_upstream_cursor(given)
        if "sql" not in given and "producer" not in given:
            raise PuppiError('mode="view" needs `sql`. Give it, or use mode="table".')

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> None:
        if upstream.storage != asset.storage or upstream.role is Role.DESTINATION:
            raise PuppiError(
                f"A view needs its inputs on its own storage {asset.storage!r}, and {upstream.key!r} is not. "
                'Use mode="table", or one storage.'
            )

    def plan(self, situation: Situation) -> WritePlan:
        return ViewPlan(**situation.common_fields())

    def rollback_refusal(self, asset: AssetSpec) -> str:
        inputs = ", ".join(asset.data_deps)
        return f"{asset.key} is a view, and holds no rows of its own. Roll back one of its inputs: {inputs}."
