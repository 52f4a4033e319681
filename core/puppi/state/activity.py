"""Reads across an environment's runs: what is going on, and what went wrong last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.journal import ACTIVE
from puppi.state.schema import attempts, deployments, environments, logs, materializations, runs
from puppi.state.statements import Record, Statements

_WORKED = ("materialized", "unchanged", "quarantined", "failed")


class Activity(Statements):
    def _attempts(self, *columns: Any) -> sa.Select[Any]:
        joined = attempts.join(runs, runs.c.id == attempts.c.run)
        return sa.select(*columns).select_from(joined).where(runs.c.environment == self._environment)

    def pulse(self) -> list[Any]:
        """Values that change whenever a latest, a run or the environment does."""
        active = sa.select(runs.c.id).where(runs.c.environment == self._environment, runs.c.status.in_(ACTIVE))
        measures: list[sa.Select[Any]] = [
            *(sa.select(sa.func.max(table.c.id)) for table in (runs, attempts, deployments)),
            *(sa.select(sa.func.count()).select_from(runs).where(runs.c.status == status) for status in ACTIVE),
            sa.select(sa.func.count(attempts.c.finished_at)).where(attempts.c.run.in_(active)),
        ]
        own = (environments.c.sequence, environments.c.deployment, environments.c.paused_at)
        query = sa.select(*own, *(each.scalar_subquery() for each in measures))
        return list(self._connection.execute(query.where(environments.c.id == self._environment)).one())

    def troubles(self, key: str | None) -> list[Record]:
        """Attempts under way, and each failure or quarantine that nothing has made good since. Oldest first."""
        telling = attempts.c.status.not_in(("blocked", "cancelled"))
        newest = self._attempts(sa.func.max(attempts.c.id)).where(telling)
        newest = newest.where(attempts.c.asset == key) if key else newest
        last = attempts.alias("last")
        found = self._all(
            sa.select(last, materializations.c.sequence)
            .outerjoin(materializations, materializations.c.id == last.c.materialization)
            .where(last.c.status.in_(("running", "failed", "quarantined")))
            .where(last.c.id.in_(newest.group_by(attempts.c.asset, attempts.c.partition)))
            .order_by(last.c.id)
        )
        if not found:
            return []
        heads = sa.select(last.c.id, last.c.asset, last.c.run, last.c.partition)
        by_asset = {
            row["asset"]: row for row in self._all(heads.where(last.c.id.in_(newest.group_by(attempts.c.asset))))
        }
        return [row for row in found if _stands(row, by_asset[row["asset"]])]

    def work(self, key: str, limit: int) -> Sequence[Record]:
        """An asset's newest attempts that ran its producer."""
        query = self._attempts(attempts).where(attempts.c.asset == key, attempts.c.status.in_(_WORKED))
        return self._all(query.order_by(attempts.c.id.desc()).limit(limit))

    def tallies(self, numbers: Sequence[int]) -> dict[int, dict[str, int]]:
        """For each run, how many of its last tries ended each way."""
        last = attempts.alias("last")
        tries = sa.select(sa.func.max(last.c.id)).where(last.c.run.in_(numbers))
        query = sa.select(attempts.c.run, attempts.c.status, sa.func.count())
        query = query.where(attempts.c.id.in_(tries.group_by(last.c.run, last.c.asset, last.c.partition)))
        found: dict[int, dict[str, int]] = {number: {} for number in numbers}
        for run, status, count in self._connection.execute(query.group_by(attempts.c.run, attempts.c.status)):
            found[run][status] = count
        return found

    def traces(self, run: int, numbers: Sequence[int], limit: int) -> Sequence[Record]:
        """The first spans that these attempts ended."""
        spans = sa.select(logs).where(logs.c.run == run, logs.c.trace["type"].as_string() == "span")
        return self._all(spans.where(logs.c.attempt.in_(numbers)).order_by(logs.c.id).limit(limit))

    def tail(self, run: int, asset: str | None, levels: Sequence[str], before: int | None, limit: int) -> list[Record]:
        """The last lines of a run's log, oldest first."""
        query = sa.select(logs).where(logs.c.run == run, logs.c.id < (before or 2**62), logs.c.level.in_(levels))
        query = query.where(logs.c.asset == asset) if asset else query
        return list(reversed(self._all(query.order_by(logs.c.id.desc()).limit(limit))))


def _stands(trouble: Record, newest: Record) -> bool:
    """`newest` is the last attempt at any part of the same asset."""
    if trouble["status"] == "quarantined" and trouble["sequence"] is not None:
        return False
    if not trouble["partition"]:
        return bool(trouble["id"] == newest["id"])
    scheme, now = (row["partition"].partition("=")[0] for row in (trouble, newest))
    # Each run covers every key that there still is, but only some periods.
    return now in (scheme, "") and (not scheme.startswith("key:") or trouble["run"] == newest["run"])
