"""Reads and writes an environment's runs, attempts, logs and pins."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.schema import attempts, deployments, environments, erasures, feed, logs, moves, pins, runs
from puppi.state.statements import Record, Statements
from puppi.state.statuses import ACTIVE, AttemptStatus, RunStatus

_ADD_ATTEMPTS = attempts.insert().returning(attempts.c.id, sort_by_parameter_order=True)
_STATUS = sa.select(runs.c.status, runs.c.cancel_requested)
_KIND = runs.c.request["kind"].as_string()
_TRIGGER = sa.func.coalesce(runs.c.request["trigger"].as_string(), "manual")
_SHARERS = sa.select(environments.c.id).where(
    sa.or_(*(environments.c[name] == sa.bindparam("environment") for name in ("id", "base")))
)
_PINS = sa.select(pins).where(pins.c.environment.in_(_SHARERS))


class Journal(Statements):
    @property
    def _runs(self) -> sa.Select[Any]:
        query = sa.select(runs, deployments.c.digest).join(deployments, deployments.c.id == runs.c.deployment)
        return query.where(runs.c.environment == self._environment)

    def add_run(
        self,
        deployment: int,
        request: dict[str, Any],
        keys: Sequence[str],
        owner: str | None,
        asked_by: str | None = None,
    ) -> int:
        """Record a run, and return its id. With no owner, it is queued. `asked_by` is the name of a token."""
        values = {"deployment": deployment, "request": request, "assets": list(keys), "cancel_requested": False}
        values |= {
            "status": RunStatus.RUNNING if owner else RunStatus.QUEUED,
            "owner": owner or "",
            "asked_by": asked_by,
        }
        return self._insert(runs, environment=self._environment, started_at=time.time(), **values)

    def finish_run(self, number: int, status: RunStatus, error: str | None = None) -> None:
        """End a run and its attempts, unless it has ended already."""
        values = {"status": status, "error": error, "finished_at": time.time()}
        self._connection.execute(runs.update().where(runs.c.id == number, runs.c.status.in_(ACTIVE)).values(values))
        self._connection.execute(
            attempts.update().where(attempts.c.run == number, attempts.c.status == AttemptStatus.RUNNING).values(values)
        )

    def request_cancel(self, number: int, asked_by: str | None = None) -> None:
        self._set(runs, {"id": number}, cancel_requested=True, cancelled_by=asked_by)

    def set_waiting(self, number: int, holders: Mapping[str, int | None]) -> None:
        self._set(runs, {"id": number}, waiting=dict(holders))

    def holder_of(self, key: str, waiter: int) -> int | None:
        """Find the run that is likeliest to hold an asset's lock: one at work on it, or else one that is to be."""
        others = [run for run in self.active_runs() if run["status"] == RunStatus.RUNNING and run["id"] != waiter]
        others = [run for run in others if key in (*(run["assets"] or ()), *run["request"]["select"])]
        others = [run for run in others if key not in (run["waiting"] or ()) and run["request"]["kind"] != "try"]
        mine = attempts.c.asset == key, attempts.c.run.in_([run["id"] for run in others])
        is_over = attempts.c.status != AttemptStatus.RUNNING
        at_work = self._first(sa.select(attempts.c.run).where(*mine).order_by(is_over, attempts.c.id.desc()))
        return int(at_work["run"]) if at_work else others[0]["id"] if others else None

    def run(self, number: int) -> Record | None:
        return self._first(self._runs.where(runs.c.id == number))

    def run_status(self, number: int) -> tuple[RunStatus, bool]:
        """Return a run's status, and whether it has been asked to stop."""
        row = self._where(_STATUS, runs, {"id": number}).one()
        return RunStatus(row.status), row.cancel_requested

    def runs(
        self,
        limit: int,
        before: int | None = None,
        status: str | None = None,
        cause: str | None = None,
        asset: str | None = None,
        without: Collection[str] = (),
    ) -> Sequence[Record]:
        """List runs, newest first, but for the kinds `without`. `cause` is a plain run's trigger, or another kind."""
        query = self._runs.where(runs.c.id < (before or 2**62)).order_by(runs.c.id.desc()).limit(limit)
        query = query.where(_KIND.not_in(without)) if without else query
        if cause:
            query = query.where(sa.case((_KIND == "run", _TRIGGER), else_=_KIND) == cause)
        if asset:
            reached = (runs.c.id.in_(sa.select(each.c.run).where(each.c.asset == asset)) for each in (attempts, moves))
            query = query.where(sa.or_(runs.c.request["select", 0].as_string() == asset, *reached))
        return self._all(query.where(runs.c.status == status) if status else query)

    def last_ended(self, kind: str) -> Record | None:
        ended = self._runs.where(runs.c.status.not_in(ACTIVE), kind == _KIND)
        return self._first(ended.order_by(runs.c.id.desc()))

    def active_runs(self) -> Sequence[Record]:
        return self._all(self._runs.where(runs.c.status.in_(ACTIVE)))

    def add_attempt(self, run: int, asset: str, partition: str, **values: Any) -> int:
        return self._insert(attempts, run=run, asset=asset, partition=partition, **values)

    def add_attempts(self, run: int, rows: Sequence[Mapping[str, Any]]) -> list[int]:
        """Record attempts that have the same fields, and return their ids in the same order."""
        return list(self._connection.scalars(_ADD_ATTEMPTS, [{**row, "run": run} for row in rows])) if rows else []

    def finish_attempt(self, number: int, **values: Any) -> None:
        self._set(attempts, {"id": number}, **values)

    def attempts(self, run: int) -> Sequence[Record]:
        return self._all(sa.select(attempts).where(attempts.c.run == run).order_by(attempts.c.id))

    def add_logs(self, lines: Sequence[dict[str, Any]]) -> None:
        if lines:
            self._connection.execute(logs.insert(), lines)

    def logs(self, run: int, asset: str | None, after: int, limit: int | None) -> Sequence[Record]:
        query = sa.select(logs).where(logs.c.run == run, logs.c.id > after).order_by(logs.c.id).limit(limit)
        return self._all(query.where(logs.c.asset == asset) if asset else query)

    def add_events(self, run: int, events: Sequence[dict[str, Any]]) -> None:
        if events:
            self._connection.execute(feed.insert(), [{"run": run, "event": event} for event in events])

    def events(self, run: int, after: int, limit: int) -> Sequence[Record]:
        return self._all(sa.select(feed).where(feed.c.run == run, feed.c.id > after).order_by(feed.c.id).limit(limit))

    def last_event(self, run: int, kind: str) -> Record | None:
        query = sa.select(feed).where(feed.c.run == run, feed.c.event["kind"].as_string() == kind)
        return self._first(query.order_by(feed.c.id.desc()))

    def pin(self, owner: str, keys: Sequence[str]) -> int:
        return self._insert(pins, environment=self._environment, owner=owner, assets=list(keys))

    def unpin(self, number: int) -> None:
        self._connection.execute(pins.delete().where(pins.c.id == number))

    def pinned(self, ignored_owners: Collection[str] = ()) -> set[str]:
        """Return the assets whose data is being read, or is needed by an unfinished erasure."""
        held = [row for row in self._pins() if row.owner not in ignored_owners]
        return {key for row in (*held, *self._find(erasures, self._here())) for key in row.assets}

    def pins_on(self, keys: Collection[str]) -> set[int]:
        """Return the id of each pin that holds one of these assets."""
        return {row.id for row in self._pins() if not set(row.assets).isdisjoint(keys)}

    def _pins(self) -> Sequence[sa.Row[Any]]:
        """List the environment's pins, and those of its previews, which read its data."""
        return self._connection.execute(_PINS, {"environment": self._environment}).all()

    def expire(self, before: float, *, dry_run: bool) -> int:
        """Remove and count the finished runs that began before a time, with their attempts and logs."""
        ours = runs.c.environment == self._environment
        old = sa.select(runs.c.id).where(ours, runs.c.status.not_in(ACTIVE), runs.c.started_at < before)
        count = self._connection.scalar(sa.select(sa.func.count()).select_from(old.subquery())) or 0
        if count and not dry_run:
            for table in (logs, attempts, moves):
                self._connection.execute(table.delete().where(table.c.run.in_(old)))
            self._connection.execute(runs.delete().where(runs.c.id.in_(old)))
        return count
