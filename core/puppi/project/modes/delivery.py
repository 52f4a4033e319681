"""The write modes of destinations. Which rows each one sends is up to the `delivery` producer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.project.manifest import AssetSpec, Manifest
from puppi.project.modes.base import Situation, Strategy, WritePlan


@attrs.frozen(kw_only=True)
class DeliveryPlan(WritePlan):
    """Send the upstream's rows to the target."""

    # Whether to write even the rows that the target holds: the run is forced, or the declaration changed.
    forced: bool = False
    skip_checks: bool = False


class _DeliveryStrategy(Strategy):
    roles = (Role.DESTINATION,)
    holds_rows = False

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        if given.get("delete_missing") is True:
            raise PuppiError('`delete_missing` needs write="merge". Set that, or remove it.')

    def plan(self, situation: Situation) -> WritePlan:
        plan = DeliveryPlan(**situation.common_fields(), skip_checks=situation.skip_checks)
        return attrs.evolve(plan, forced=situation.forced or (plan.previous is not None and not plan.may_be_unchanged))

    def rollback_refusal(self, asset: AssetSpec) -> str:
        return f"{asset.key} is a destination, and follows its upstream. Roll back {asset.upstream}."


class ReplaceDelivery(_DeliveryStrategy):
    """A destination that swaps its target's contents."""


class AppendDelivery(_DeliveryStrategy):
    """A destination that adds each delta to its target exactly once."""

    needs_every_delta = True
    follows_rollback = False

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        if upstream.key == asset.upstream and upstream.partitioned:
            return f"each change to {upstream.key!r} appends all its partitions again."
        return None

    def rollback_note(self, asset: AssetSpec, manifest: Manifest) -> str:
        return "Rows that it has appended stay in the target: a rollback cannot take them back."


class MergeDelivery(_DeliveryStrategy):
    """A destination that upserts on its own key, or else on its upstream's."""

    def check_declaration(self, role: Role, given: Mapping[str, Any]) -> None:
        """Accept `delete_missing`."""

    def check_upstream(self, asset: AssetSpec, upstream: AssetSpec) -> str | None:
        if upstream.key == asset.upstream and not (asset.primary_key or upstream.primary_key):
            return "with no `primary_key`, merge is delivered like replace."
        return None

    def rollback_note(self, asset: AssetSpec, manifest: Manifest) -> str | None:
        if asset.delete_missing or not (asset.primary_key or manifest.by_key[asset.upstream or ""].primary_key):
            return None
        return "Rows whose keys only the rolled-back version had stay in the target. delete_missing=True removes them."
