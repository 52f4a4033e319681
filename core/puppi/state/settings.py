"""Reads and writes an environment's deployments, bindings, secrets and schedules."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.schema import activations, deployments, environments, runs, schedules, secrets
from puppi.state.statements import Record, Statements

# Starts the name of each rotated value in `secrets`. A name that a user gives cannot start with a space.
ROTATED = " rotated "
IS_ROTATED = secrets.c.name.startswith(ROTATED)

_KEPT = 10
_ROTATED_SECRETS = sa.select(secrets).where(IS_ROTATED).order_by(secrets.c.updated_at.desc())


class Settings(Statements):
    def environment(self) -> Record:
        return self._all(sa.select(environments).where(environments.c.id == self._environment))[0]

    def update(self, **values: Any) -> None:
        self._connection.execute(environments.update().where(environments.c.id == self._environment).values(values))

    def variables(self) -> dict[str, Any]:
        """Return the values that `puppi env var` has set. A preview's own come before its base's."""
        own = self.environment()
        base = Settings(self._connection, own["base"]).variables() if own["base"] else {}
        return {**base, **(own["variables"] or {})}

    def deployments(self) -> Sequence[Record]:
        """List the deployments, newest first, without their contents."""
        query = sa.select(deployments.c.id, deployments.c.digest, deployments.c.created_at)
        return self._all(query.where(deployments.c.environment == self._environment).order_by(deployments.c.id.desc()))

    def active_digest(self) -> str | None:
        active = deployments.join(environments, environments.c.deployment == deployments.c.id)
        query = sa.select(deployments.c.digest).select_from(active).where(environments.c.id == self._environment)
        found: str | None = self._connection.scalar(query)
        return found

    def store_deployment(self, digest: str, manifest: str, bundle: bytes) -> int:
        """Store a deployment, unless an equal one is stored, and return its id."""
        same = sa.and_(deployments.c.environment == self._environment, deployments.c.digest == digest)
        values = {"digest": digest, "manifest": manifest, "bundle": bundle, "created_at": time.time()}
        found: int | None = self._connection.scalar(sa.select(deployments.c.id).where(same))
        return found or self._insert(deployments, environment=self._environment, **values)

    def activate(self, deployment: int, asked_by: str | None) -> None:
        """Make a stored deployment the active one, and record which it replaces."""
        values = {"deployment": deployment, "previous": self.environment()["deployment"], "asked_by": asked_by}
        self._add(activations, environment=self._environment, time=time.time(), **values)
        self.update(deployment=deployment)

    def activations(self) -> Sequence[Record]:
        """List the times that a deployment became active, newest first."""
        query = sa.select(activations).where(activations.c.environment == self._environment)
        return self._all(query.order_by(activations.c.id.desc()))

    def expire_deployments(self, before: float) -> None:
        """Remove the activations and the unused deployments from before a time. The newest few of each stay."""

        def older(table: sa.Table, made: sa.Column[float]) -> list[Any]:
            ours = table.c.environment == self._environment
            newest = sa.select(table.c.id).where(ours).order_by(table.c.id.desc()).limit(_KEPT).correlate(None)
            return [ours, made < before, table.c.id.not_in(newest)]

        self._connection.execute(activations.delete().where(*older(activations, activations.c.time)))
        users = environments.c.deployment, runs.c.deployment, activations.c.deployment, activations.c.previous
        unused = [deployments.c.id.not_in(sa.select(column).where(column.is_not(None))) for column in users]
        self._connection.execute(deployments.delete().where(*older(deployments, deployments.c.created_at), *unused))

    def secrets(self) -> dict[str, Record]:
        """Return the secrets that users have set, by name."""
        query = sa.select(secrets).where(secrets.c.environment == self._environment, ~IS_ROTATED)
        return {row["name"]: row for row in self._all(query.order_by(secrets.c.name))}

    def rotated_secrets(self) -> dict[str, Record]:
        """Return the values that services have rotated, by name, newest first."""
        return {row["name"]: row for row in self._where(_ROTATED_SECRETS, secrets, self._here()).mappings()}

    def set_secret(self, name: str, sealed: bytes | None) -> None:
        self._connection.execute(
            secrets.delete().where(secrets.c.environment == self._environment, secrets.c.name == name)
        )
        if sealed is not None:
            values = {"name": name, "sealed": sealed, "updated_at": time.time()}
            self._connection.execute(secrets.insert().values(environment=self._environment, **values))

    def schedules(self) -> dict[str, Record]:
        return {
            row["asset"]: row
            for row in self._all(sa.select(schedules).where(schedules.c.environment == self._environment))
        }

    def set_schedules(self, changes: Mapping[str, tuple[Mapping[str, str], float] | None]) -> None:
        """Set each asset's schedule and when it next fires, or remove it with None."""
        if not changes:
            return
        ours = schedules.delete().where(schedules.c.environment == self._environment)
        self._connection.execute(
            ours.where(schedules.c.asset == sa.bindparam("key")), [{"key": key} for key in changes]
        )
        if rows := [{"asset": key, "schedule": new[0], "next_at": new[1]} for key, new in changes.items() if new]:
            self._connection.execute(schedules.insert().values(environment=self._environment), rows)
