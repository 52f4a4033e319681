"""Removes from the records of past runs what they quote of an asset's rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sa

from puppi.state.records import label_of
from puppi.state.schema import attempts, feed, logs, materializations, moves, runs
from puppi.state.statements import Statements, chunks
from puppi.state.versions import Versions

ERASED = "An erasure removed this text, since it may have quoted rows."
# The kinds of run that act on the one asset which they select, so that their own error may quote its rows.
_ACTIONS = ("try", "release", "rollback")
# A check's outcome, as it is stored.
Check = dict[str, Any]


class Quotes(Statements):
    @property
    def _runs(self) -> sa.Select[Any]:
        return sa.select(runs.c.id).where(runs.c.environment == self._environment)

    def kept_rows(self, key: str) -> list[dict[str, Any]]:
        """List the rows that an asset's checks have kept, with its versions or its attempts."""
        found = [row.content.get("checks") for row in self._find(materializations, self._here(asset=key))]
        found += self._connection.scalars(sa.select(attempts.c.checks).where(*self._of(attempts, key)))
        return [row for checks in found for check in checks or () for row in check.get("rows", ())]

    def clear(self, key: str, stays: Callable[[dict[str, Any]], bool], sparing: Collection[int] = ()) -> None:
        """Remove an asset's errors, warnings and check details, and each kept row but those that `stays` accepts.

        The materializations in `sparing` are left as they are.
        """

        def cleared(checks: Sequence[Check]) -> list[Check]:
            return [
                {**check, "detail": check["detail"] and ERASED, "rows": list(filter(stays, check.get("rows", ())))}
                for check in checks
            ]

        for row in self._find(materializations, self._here(asset=key)):
            changes = {"checks": cleared(row.content.get("checks", ())), "fault": row.content.get("fault") and ERASED}
            if row.id not in sparing and (content := row.content | changes) != row.content:
                self._set(materializations, {"id": row.id}, content=content)
        for attempt in self._all(sa.select(attempts.c.id, attempts.c.checks).where(*self._of(attempts, key))):
            if attempt["checks"] and (checks := cleared(attempt["checks"])) != attempt["checks"]:
                self._set(attempts, {"id": attempt["id"]}, checks=checks)
        failed, alarming = attempts.c.error.is_not(None), logs.c.level.in_(("warn", "error"))
        self._connection.execute(attempts.update().where(*self._of(attempts, key), failed).values(error=ERASED))
        self._connection.execute(logs.update().where(*self._of(logs, key), alarming).values(message=ERASED))
        # A rename leaves requests and events as they are.
        keys = [key, *Versions(self._connection, self._environment).metadata(key).former_keys]
        acted = runs.c.request["kind"].as_string().in_(_ACTIONS), runs.c.request["select", 0].as_string().in_(keys)
        ours = runs.c.environment == self._environment
        self._connection.execute(runs.update().where(ours, *acted, runs.c.error.is_not(None)).values(error=ERASED))
        # A trial has no attempt by which `forget_keys` would find the key that it was asked for.
        tried = runs.c.request["kind"].as_string() == "try", acted[1]
        for run in self._all(sa.select(runs.c.id, runs.c.request).where(ours, *tried)):
            self._set(runs, {"id": run["id"]}, request=run["request"] | {"partitions": []})
        # The result of a rollback quotes the errors of other assets than its own.
        announced = sa.or_(feed.c.event["asset"].as_string().in_(keys), feed.c.event["kind"].as_string() == "result")
        self._connection.execute(feed.delete().where(feed.c.run.in_(self._runs), announced))

    def forget_keys(self, key: str) -> None:
        """Remove what runs say of each partition by key that no longer has a version, since its label is a value."""
        versions = sa.select(materializations.c.partition).where(
            materializations.c.environment == self._environment, materializations.c.asset == key
        )
        labels: set[str | None] = set()
        for table in (attempts, logs, moves):
            gone = (*self._of(table, key), table.c.partition.startswith("key:"), table.c.partition.not_in(versions))
            labels.update(map(label_of, self._connection.scalars(sa.select(table.c.partition).where(*gone).distinct())))
            self._connection.execute(table.delete().where(*gone))
        for row in self._find(runs, self._here()) if labels else ():
            if labels.intersection(named := row.request.get("partitions") or ()):
                request = row.request | {"partitions": [label for label in named if label not in labels]}
                self._set(runs, {"id": row.id}, request=request)
        # Another asset's failure names the partition of its upstream that blocked it.
        for chunk in chunks([f"{key} [{label}]" for label in labels]):
            names = sa.or_(*(attempts.c.error.contains(name, autoescape=True) for name in chunk))
            self._connection.execute(
                attempts.update().where(attempts.c.run.in_(self._runs), names).values(error=ERASED)
            )

    def _of(self, table: sa.Table, key: str) -> tuple[Any, ...]:
        return table.c.asset == key, table.c.run.in_(self._runs)
