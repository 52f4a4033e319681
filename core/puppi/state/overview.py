"""Reads and writes what spans environments: their list, the queue of runs, tokens and totals."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.journal import Journal
from puppi.state.schema import (
    attempts,
    deployments,
    environments,
    feed,
    latests,
    logs,
    metadata,
    moves,
    pins,
    runs,
    schedules,
    secrets,
    sessions,
    tokens,
)
from puppi.state.settings import IS_ROTATED
from puppi.state.statements import Record, Statements
from puppi.state.statuses import RunStatus

_INTERRUPTED = "The process that ran it was killed."
_RUNS = sa.select(runs, environments.c.name).join(environments, environments.c.id == runs.c.environment)

_RUN_IDS = sa.select(runs.c.id)


class Overview(Statements):
    def environments(self) -> dict[str, str]:
        """Return the environments' ids, by name."""
        query = sa.select(environments.c.name, environments.c.id).order_by(environments.c.name)
        return {row["name"]: row["id"] for row in self._all(query)}

    def records(self) -> dict[str, Record]:
        """Return the environments, without their bindings and variables, by name."""
        columns = [each for each in environments.c if each.name not in ("bindings", "variables")]
        return {row["name"]: row for row in self._all(sa.select(*columns).order_by(environments.c.name))}

    def remove_environment(self, environment: str, origin: str) -> None:
        """Delete all that the state holds of an environment, and of its `origin` if it is a preview."""
        own_runs = sa.select(runs.c.id).where(runs.c.environment == environment)
        for table in (logs, attempts, moves, feed):
            self._connection.execute(table.delete().where(table.c.run.in_(own_runs)))
        for table in reversed(metadata.sorted_tables):
            if "environment" in table.c:
                self._delete(table, {"environment": [environment, origin]})
        self._delete(environments, {"id": environment})

    def create_environment(self, name: str) -> str:
        if (found := self.environments().get(name)) is None:
            found = uuid.uuid4().hex
            self._connection.execute(
                environments.insert().values(id=found, name=name, sequence=0, created_at=time.time())
            )
        return found

    def deployment(self, number: int) -> Record | None:
        return self._first(sa.select(deployments).where(deployments.c.id == number))

    def any_secret(self) -> Record | None:
        """Return one of the secrets that users have set."""
        return self._first(sa.select(secrets).where(~IS_ROTATED))

    def all_secrets(self) -> Sequence[Record]:
        return self._all(sa.select(secrets))

    def reseal_secret(self, environment: str, name: str, sealed: bytes) -> None:
        row = sa.and_(secrets.c.environment == environment, secrets.c.name == name)
        self._connection.execute(secrets.update().where(row).values(sealed=sealed))

    def due_environments(self, now: float) -> list[str]:
        due = sa.select(schedules.c.environment).where(schedules.c.next_at <= now)
        query = sa.select(environments.c.name).where(environments.c.id.in_(due), environments.c.paused_at.is_(None))
        return list(self._connection.scalars(query))

    def next_queued(self) -> Record | None:
        return self._first(_RUNS.where(runs.c.status == RunStatus.QUEUED).order_by(runs.c.id))

    def claim(self, owner: str) -> Record | None:
        """Start the run that has waited longest."""
        if found := self.next_queued():
            values = {"status": RunStatus.RUNNING, "owner": owner, "started_at": time.time()}
            self._connection.execute(runs.update().where(runs.c.id == found["id"]).values(values))
        return found

    def ahead_of(self, number: int) -> Sequence[Record]:
        """List the runs that are under way, and those that were queued before this one."""
        earlier = sa.and_(runs.c.status == RunStatus.QUEUED, runs.c.id < number)
        return self._all(_RUNS.where(sa.or_(runs.c.status == RunStatus.RUNNING, earlier)).order_by(runs.c.id))

    def count_running(self) -> int:
        return len(self._where(_RUN_IDS, runs, {"status": RunStatus.RUNNING}).all())

    def owners(self) -> set[str]:
        """List the processes that, as far as the state knows, are running or reading something."""
        query = sa.union(sa.select(runs.c.owner).where(runs.c.status == RunStatus.RUNNING), sa.select(pins.c.owner))
        return set(self._connection.scalars(query))

    def fail_runs_of(self, owner: str) -> Sequence[Record]:
        """Fail and return the runs that a dead process left running, and remove its pins."""
        self._connection.execute(pins.delete().where(pins.c.owner == owner))
        found = self._all(_RUNS.where(runs.c.owner == owner, runs.c.status == RunStatus.RUNNING))
        for run in found:
            Journal(self._connection, run["environment"]).finish_run(run["id"], RunStatus.FAILED, _INTERRUPTED)
        return found

    def trim_feed(self, before: float) -> None:
        current = sa.select(runs.c.id).where(sa.or_(runs.c.finished_at.is_(None), runs.c.finished_at >= before))
        self._connection.execute(feed.delete().where(feed.c.run.not_in(current)))

    def tokens(self) -> Sequence[Record]:
        return self._all(sa.select(tokens).order_by(tokens.c.created_at))

    def token(self, digest: str) -> Record | None:
        return self._first(sa.select(tokens).where(tokens.c.digest == digest))

    def add_token(self, digest: str, name: str, scope: str) -> None:
        self._connection.execute(tokens.insert().values(digest=digest, name=name, scope=scope, created_at=time.time()))

    def revoke_token(self, digest: str) -> None:
        self._connection.execute(tokens.update().where(tokens.c.digest == digest).values(revoked_at=time.time()))

    def add_session(self, digest: str, token: str | None, expires_at: float) -> None:
        self._connection.execute(sessions.delete().where(sessions.c.expires_at < time.time()))
        self._connection.execute(sessions.insert().values(digest=digest, token=token, expires_at=expires_at))

    def session(self, digest: str) -> Record | None:
        return self._first(sa.select(sessions).where(sessions.c.digest == digest, sessions.c.expires_at > time.time()))

    def end_session(self, digest: str) -> None:
        self._connection.execute(sessions.delete().where(sessions.c.digest == digest))

    def totals(self) -> dict[str, list[Any]]:
        name, of_runs = environments.c.name, runs.join(environments, environments.c.id == runs.c.environment)
        of_latests = latests.join(environments, environments.c.id == latests.c.environment)
        queries = {
            "runs": (of_runs, runs.c.status, sa.func.count()),
            "attempts": (of_runs.join(attempts, attempts.c.run == runs.c.id), attempts.c.status, sa.func.count()),
            "verified": (of_latests, latests.c.asset, sa.func.max(latests.c.checked_at)),
        }
        selects: dict[str, Any] = {
            measure: sa.select(name, by, value).select_from(rows).group_by(name, by)
            for measure, (rows, by, value) in queries.items()
        }
        selects["paused"] = sa.select(name, sa.case((environments.c.paused_at.is_(None), 0), else_=1))
        return {measure: list(map(tuple, self._connection.execute(query))) for measure, query in selects.items()}
