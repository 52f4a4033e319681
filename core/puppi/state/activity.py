"""Reads across an environment's runs: what is under way, and what has gone wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.records import scheme_in
from puppi.state.schema import attempts, deployments, environments, logs, materializations, moves, runs
from puppi.state.statements import Record, Statements
from puppi.state.statuses import ACTIVE, AttemptStatus

_WORKED = (AttemptStatus.MATERIALIZED, AttemptStatus.UNCHANGED, AttemptStatus.QUARANTINED, AttemptStatus.FAILED)


class Activity(Statements):
    def _attempts(self, *columns: Any) -> sa.Select[Any]:
        joined = attempts.join(runs, runs.c.id == attempts.c.run)
        return sa.select(*columns).select_from(joined).where(runs.c.environment == self._environment)

    def change_markers(self) -> list[Any]:
        """Read values that change whenever a latest, a run or the environment does."""
        active = sa.select(runs.c.id).where(runs.c.environment == self._environment, runs.c.status.in_(ACTIVE))
        measures: list[sa.Select[Any]] = [
            *(sa.select(sa.func.max(table.c.id)) for table in (runs, attempts, moves, deployments)),
            *(sa.select(sa.func.count()).select_from(runs).where(runs.c.status == status) for status in ACTIVE),
            sa.select(sa.func.count(attempts.c.finished_at)).where(attempts.c.run.in_(active)),
        ]
        own = (environments.c.sequence, environments.c.deployment, environments.c.paused_at)
        query = sa.select(*own, *(each.scalar_subquery() for each in measures))
        return list(self._connection.execute(query.where(environments.c.id == self._environment)).one())

    def open_problems(self) -> list[Record]:
        """List the attempts under way, and each failure or quarantine that is not yet resolved. Oldest first."""
        conclusive = attempts.c.status.not_in((AttemptStatus.BLOCKED, AttemptStatus.CANCELLED))
        newest = self._attempts(sa.func.max(attempts.c.id)).where(conclusive)
        last = attempts.alias("last")
        found = self._all(
            sa.select(last, materializations.c.sequence)
            .outerjoin(materializations, materializations.c.id == last.c.materialization)
            .where(last.c.status.in_((AttemptStatus.RUNNING, AttemptStatus.FAILED, AttemptStatus.QUARANTINED)))
            .where(last.c.id.in_(newest.group_by(attempts.c.asset, attempts.c.partition)))
            .order_by(last.c.id)
        )
        if not found:
            return []
        heads = sa.select(last.c.id, last.c.asset, last.c.run, last.c.partition)
        by_asset = {
            row["asset"]: row for row in self._all(heads.where(last.c.id.in_(newest.group_by(attempts.c.asset))))
        }
        return [row for row in found if _is_unresolved(row, by_asset[row["asset"]])]

    def recent_work(self, key: str, limit: int) -> Sequence[Record]:
        """List an asset's newest attempts that ran its producer."""
        query = self._attempts(attempts).where(attempts.c.asset == key, attempts.c.status.in_(_WORKED))
        return self._all(query.order_by(attempts.c.id.desc()).limit(limit))

    def status_counts(self, numbers: Sequence[int]) -> dict[int, dict[str, int]]:
        """Count, for each run, the last tries that ended in each status."""
        last = attempts.alias("last")
        tries = sa.select(sa.func.max(last.c.id)).where(last.c.run.in_(numbers))
        query = sa.select(attempts.c.run, attempts.c.status, sa.func.count())
        query = query.where(attempts.c.id.in_(tries.group_by(last.c.run, last.c.asset, last.c.partition)))
        found: dict[int, dict[str, int]] = {number: {} for number in numbers}
        for run, status, count in self._connection.execute(query.group_by(attempts.c.run, attempts.c.status)):
            found[run][status] = count
        return found

    def spans(self, run: int, numbers: Sequence[int], limit: int) -> Sequence[Record]:
        """List the first spans that these attempts ended."""
        spans = sa.select(logs).where(logs.c.run == run, logs.c.trace["type"].as_string() == "span")
        return self._all(spans.where(logs.c.attempt.in_(numbers)).order_by(logs.c.id).limit(limit))

    def tail(self, run: int, asset: str | None, levels: Sequence[str], before: int | None, limit: int) -> list[Record]:
        """List the last lines of a run's log, oldest first."""
        query = sa.select(logs).where(logs.c.run == run, logs.c.id < (before or 2**62), logs.c.level.in_(levels))
        query = query.where(logs.c.asset == asset) if asset else query
        return list(reversed(self._all(query.order_by(logs.c.id.desc()).limit(limit))))


def _is_unresolved(problem: Record, newest: Record) -> bool:
    """Say whether a failure or quarantine still stands. `newest` is the last attempt at any part of the asset."""
    if problem["status"] == AttemptStatus.QUARANTINED and problem["sequence"] is not None:
        return False
    if not problem["partition"]:
        return bool(problem["id"] == newest["id"])
    scheme, now = (scheme_in(row["partition"]) for row in (problem, newest))
    # Each run covers every key that there still is, but only some periods.
    return now in (scheme, "") and (not scheme.startswith("key:") or problem["run"] == newest["run"])
