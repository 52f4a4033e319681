"""Records which engines on a shared state are alive, and their locks. Times are by the database's clock."""

from __future__ import annotations

import sqlalchemy as sa

from puppi.state.schema import locks, owners
from puppi.state.statements import Statements

_NOW = sa.extract("epoch", sa.func.clock_timestamp())
_SERVER_START = sa.extract("epoch", sa.func.pg_postmaster_start_time())
_BEAT = owners.update().where(owners.c.id == sa.bindparam("owner")).values(beat=_NOW)
_RELEASE = locks.delete().where(
    locks.c.owner == sa.bindparam("holder"), locks.c.name.not_in(sa.bindparam("kept", expanding=True))
)


class Leases(Statements):
    def beat(self, owner: str) -> None:
        if not self._connection.execute(_BEAT, {"owner": owner}).rowcount:
            self._connection.execute(owners.insert().values(id=owner, beat=_NOW))

    def silences(self) -> dict[str, float]:
        """Return the seconds since each owner's last heartbeat, not counting time when the database was down."""
        query = sa.select(owners.c.id, _NOW - sa.func.greatest(owners.c.beat, _SERVER_START))
        return {owner: float(seconds) for owner, seconds in self._connection.execute(query)}

    def acquire(self, name: str, owner: str) -> bool:
        holder = next((row.owner for row in self._find(locks, {"name": name})), None)
        if holder is None:
            self.beat(owner)
            self._add(locks, name=name, owner=owner)
        return holder in (None, owner)

    def keep_only(self, owner: str, names: set[str]) -> None:
        self._connection.execute(_RELEASE, {"holder": owner, "kept": list(names)})

    def forget(self, owner: str) -> None:
        self.keep_only(owner, set())
        self._connection.execute(owners.delete().where(owners.c.id == owner))
