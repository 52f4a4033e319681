"""Chooses which of an asset's many partitions a turn must judge, so that its cost follows its work.

A plain turn leaves a `Settled` record. The next judges only what was pending, or has had a new version since. Anything
else that could make a partition stale is in the record's basis, and a change in that has all of them judged again.
"""

from __future__ import annotations

import datetime as dt
import hashlib
from collections.abc import Collection

from puppi.engine.planning.requests import Request
from puppi.engine.planning.staleness import Planner
from puppi.project.partitions import period_label, periods
from puppi.state.records import Settled, scheme_of


def basis_of(planner: Planner) -> str:
    """Hash what can make a settled partition stale with no new version of it, or of it in an aligned upstream."""
    asset = planner.asset
    rewinds = {
        key: (planner.states[key].scheme, planner.states[key].metadata.rewinds) for key in (asset.key, *asset.deps)
    }
    # A closed period does not follow its unpartitioned inputs.
    followed = [key for key in asset.deps if key not in planner.aligned] if asset.partitioning.by == "key" else []
    # No window is chosen by the partitions of these, so any change in them has all judged again.
    followed = followed or planner.paired
    inputs = [ref and ref.id for ref in (planner.states[key].ref() for key in followed)]
    spelled = ascii((asset.code_version, scheme_of(asset), planner.first_period(), rewinds, inputs))
    spelled += planner.vars.spelled() + " always" * asset.always
    return hashlib.sha256(spelled.encode()).hexdigest()[:20]


def still_settled(planner: Planner, request: Request) -> Settled | None:
    """Return the record of the last plain turn, if this one may go by it."""
    asset, settled = planner.asset, planner.state.metadata.settled
    verifies_all = asset.partitioning.by == "key" and any(check.always for check in asset.checks)
    return settled if settled and settled.basis == basis_of(planner) and not (request.forced or verifies_all) else None


def periods_since(planner: Planner, settled: Settled | None, now: dt.datetime) -> list[str]:
    """List the periods that the clock has brought since that record, or with None since the asset's first plain run."""
    if not planner.follows_clock:
        return []
    current = period_label(now, planner.asset.partitioning.grain)
    first = (settled.period if settled else planner.first_period()) or current
    return periods(min(first, current), current, planner.asset.partitioning)


def open_periods(planner: Planner) -> list[str]:
    """List the periods with a latest that a later turn must judge, since they have not run since they closed."""
    by_time = planner.asset.partitioning.by == "time"
    return [label for label in planner.latests if by_time and label and not planner.ran_since_closing(label)]


def settle(planner: Planner, pending: Collection[str], now: dt.datetime) -> Settled:
    """Make the record of a plain turn, from the planner that it began with."""
    newest = (planner.states[key].newest for key in (planner.asset.key, *planner.aligned))
    return Settled(
        basis=basis_of(planner),
        sequence=max((found.sequence or 0 for found in newest if found), default=0),
        period=period_label(now, planner.asset.partitioning.grain) if planner.follows_clock else None,
        pending=tuple(sorted(pending)),
    )
