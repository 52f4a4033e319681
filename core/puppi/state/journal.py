"""Reads and writes deployments, runs, attempts, logs and pins, inside the caller's transaction."""

from __future__ import annotations

import hashlib
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.schema import attempts, deployments, environments, logs, pins, runs

Record = Mapping[Any, Any]
_INTERRUPTED = "The process that ran it was killed."


def environment_id(connection: sa.Connection, name: str, *, create: bool) -> str | None:
    found: str | None = connection.scalar(sa.select(environments.c.id).where(environments.c.name == name))
    if found is None and create:
        found = uuid.uuid4().hex
        connection.execute(environments.insert().values(id=found, name=name, sequence=0, created_at=time.time()))
    return found


class Journal:
    def __init__(self, connection: sa.Connection, environment: str) -> None:
        self._connection, self._environment = connection, environment
        self._our_runs = runs.c.environment == environment

    def _insert(self, table: sa.Table, **values: Any) -> int:
        return int(self._connection.execute(table.insert().values(values).returning(table.c.id)).scalar_one())

    def _all(self, query: sa.Select[Any]) -> Sequence[Record]:
        return self._connection.execute(query).mappings().all()

    def activate(self, manifest: str, bundle: bytes) -> int:
        """Store a deployment, unless an equal one is stored, and make it the active one."""
        digest = hashlib.sha256(manifest.encode() + bundle).hexdigest()
        same = sa.select(deployments.c.id).where(
            deployments.c.environment == self._environment, deployments.c.digest == digest
        )
        number: int = self._connection.scalar(same) or self._insert(
            deployments,
            environment=self._environment,
            digest=digest,
            manifest=manifest,
            bundle=bundle,
            created_at=time.time(),
        )
        self._connection.execute(
            environments.update().where(environments.c.id == self._environment).values(deployment=number)
        )
        return number

    def active_deployment(self) -> Record | None:
        active = sa.select(environments.c.deployment).where(environments.c.id == self._environment).scalar_subquery()
        return next(iter(self._all(sa.select(deployments).where(deployments.c.id == active))), None)

    def start_run(self, deployment: int, request: dict[str, Any], owner: str) -> int:
        values = {"deployment": deployment, "request": request, "owner": owner, "cancel_requested": False}
        return self._insert(runs, environment=self._environment, status="running", started_at=time.time(), **values)

    def finish_run(self, number: int, status: str, error: str | None = None) -> None:
        now = time.time()
        self._connection.execute(
            runs.update().where(runs.c.id == number).values(status=status, error=error, finished_at=now)
        )
        unfinished = attempts.update().where(attempts.c.run == number, attempts.c.status == "running")
        self._connection.execute(unfinished.values(status=status, error=error, finished_at=now))

    def request_cancel(self, number: int) -> None:
        self._connection.execute(runs.update().where(runs.c.id == number).values(cancel_requested=True))

    def run(self, number: int) -> Record | None:
        return next(iter(self._all(sa.select(runs).where(self._our_runs, runs.c.id == number))), None)

    def runs(self, limit: int) -> Sequence[Record]:
        return self._all(sa.select(runs).where(self._our_runs).order_by(runs.c.id.desc()).limit(limit))

    def add_attempt(self, run: int, asset: str, partition: str, **values: Any) -> int:
        return self._insert(attempts, run=run, asset=asset, partition=partition, **values)

    def finish_attempt(self, number: int, **values: Any) -> None:
        self._connection.execute(attempts.update().where(attempts.c.id == number).values(values))

    def attempts(self, run: int) -> Sequence[Record]:
        return self._all(sa.select(attempts).where(attempts.c.run == run).order_by(attempts.c.id))

    def add_logs(self, lines: Sequence[dict[str, Any]]) -> None:
        if lines:
            self._connection.execute(logs.insert(), lines)

    def logs(self, run: int, asset: str | None) -> Sequence[Record]:
        query = sa.select(logs).where(logs.c.run == run).order_by(logs.c.time, logs.c.id)
        return self._all(query.where(logs.c.asset == asset) if asset else query)

    def pin(self, owner: str, keys: Sequence[str]) -> int:
        return self._insert(pins, environment=self._environment, owner=owner, assets=list(keys))

    def unpin(self, number: int) -> None:
        self._connection.execute(pins.delete().where(pins.c.id == number))

    def pinned(self) -> set[str]:
        found = self._connection.scalars(sa.select(pins.c.assets).where(pins.c.environment == self._environment))
        return {key for keys in found for key in keys}

    def owners(self) -> set[str]:
        """The processes that, as far as the state knows, are running or reading something."""
        query = sa.union(sa.select(runs.c.owner).where(runs.c.status == "running"), sa.select(pins.c.owner))
        return set(self._connection.scalars(query))

    def bury(self, owner: str) -> None:
        """Close what a dead process left open."""
        self._connection.execute(pins.delete().where(pins.c.owner == owner))
        for run in self._all(sa.select(runs.c.id).where(runs.c.owner == owner, runs.c.status == "running")):
            self.finish_run(run["id"], "failed", _INTERRUPTED)

    def expire(self, before: float, *, dry_run: bool) -> int:
        """Remove finished runs that began before a time, with their logs and unused deployments. Counts the runs."""
        old = sa.select(runs.c.id).where(self._our_runs, runs.c.status != "running", runs.c.started_at < before)
        count = self._connection.scalar(sa.select(sa.func.count()).select_from(old.subquery())) or 0
        if count and not dry_run:
            for table in (logs, attempts):
                self._connection.execute(table.delete().where(table.c.run.in_(old)))
            self._connection.execute(runs.delete().where(runs.c.id.in_(old)))
            active = sa.select(environments.c.deployment).where(environments.c.deployment.is_not(None))
            unused = sa.and_(deployments.c.id.not_in(sa.select(runs.c.deployment)), deployments.c.id.not_in(active))
            self._connection.execute(deployments.delete().where(unused, deployments.c.created_at < before))
        return count
