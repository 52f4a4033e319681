"""The statements that move latests between a preview and its base. Only `engine/previews` may import them."""

from __future__ import annotations

import time
import uuid
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from puppi.data.records import dump
from puppi.state.latests import Latests
from puppi.state.moves import Moves
from puppi.state.preview_store import PreviewRecord, origin_id, read_record
from puppi.state.records import AssetMetadata, Content, Latest
from puppi.state.renames import with_keys
from puppi.state.schema import assets, checkpoints, environments, latests, materializations
from puppi.state.statements import Statements, Where, chunks
from puppi.state.versions import Versions

# The keys of a stored `AssetMetadata` that concern one environment's own datasets and names, with their first values.
_PLACE = {
    name: value
    for name, value in dump(AssetMetadata()).items()
    if name
    in ("name_pending", "storages", "mark", "generation", "tidied", "comments", "stem", "erased", "former_names")
}
_POINTERS = sa.select(latests.c.asset, latests.c.partition, latests.c.materialization)


class Standing(NamedTuple):
    """What changes whenever an asset's latests move, even there and back."""

    ids: Mapping[str, int]
    rewinds: int
    # A partitioned asset may be built and have no latests.
    is_built: bool


NOTHING = Standing({}, 0, False)


class Previews(Statements):
    """The statements on one preview, whose base is `base`."""

    def __init__(self, connection: sa.Connection, environment: str, base: str) -> None:
        super().__init__(connection, environment)
        self._base, self._origin = base, origin_id(environment)
        # The base's latests as the preview found them, under the base's keys.
        self.origin = Versions(connection, self._origin)

    @classmethod
    def create(cls, connection: sa.Connection, name: str, base: str, record: PreviewRecord) -> Previews:
        made, now = cls(connection, uuid.uuid4().hex, base), time.time()
        values = {"base": base, "preview": dump(record), "created_at": now, "used_at": now}
        made._add(environments, id=made._environment, name=name, sequence=0, **values)
        made.move_origin()
        made.inherit(made.origin.keys(), {})
        return made

    def record(self) -> PreviewRecord:
        return read_record(self._connection, self._environment)

    def save(self, record: PreviewRecord) -> None:
        self._set(environments, {"id": self._environment}, preview=dump(record), used_at=time.time())

    def moved_in_base(self) -> set[str]:
        """List the base's keys of the assets whose latests have moved since the origin."""
        then, now = self._standings(self._origin), self._standings(self._base)
        return {key for key in {*then, *now} if then.get(key, NOTHING) != now.get(key, NOTHING)}

    def moved_in_preview(self) -> set[str]:
        """List the assets whose latests are not those of the origin."""
        renames, then, now = self.record().renames, self._standings(self._origin), self._standings(self._environment)
        keys = {*now, *renames, *(key for key in then if key not in renames.values())}
        return {key for key in keys if then.get(renames.get(key, key), NOTHING) != now.get(key, NOTHING)}

    def touched(self) -> set[str]:
        """List the assets that the preview has tried to build, or has moved."""
        facts = {row.asset: row.facts for row in self._find(assets, self._here())}
        return {key for key, held in facts.items() if held.get("storages") or held.get("mark", {}).get("count")}

    def own_ids(self) -> set[int]:
        query = sa.select(materializations.c.id).where(materializations.c.environment == self._environment)
        return set(self._connection.scalars(query))

    def move_origin(self) -> None:
        """Make the base's latests the origin."""
        for table in (latests, assets):
            self._delete(table, {"environment": self._origin})
            copied = [sa.literal(self._origin) if each.name == "environment" else each for each in table.c]
            rows = sa.select(*copied).where(table.c.environment == self._base)
            self._connection.execute(table.insert().from_select(table.c.keys(), rows))

    def release_origin(self, base_keys: Collection[str]) -> None:
        """Take some assets out of the origin, so that the base can remove their versions."""
        for chunk in chunks(sorted(base_keys)):
            for table in (latests, assets):
                self._delete(table, {"environment": self._origin, "asset": chunk})

    def inherit(self, keys: Collection[str], renames: Mapping[str, str]) -> None:
        """Put some assets back as the origin has them, and remove their own versions."""
        new_keys = {old: new for new, old in renames.items()}
        for chunk in chunks(sorted(keys)):
            places = {row.asset: row for row in self._find(assets, self._here(asset=chunk))}
            for table in (latests, materializations, checkpoints, assets):
                self._delete(table, self._here(asset=chunk))
            origin: Where = {
                "environment": self._origin,
                "asset": [renames.get(k, k) for k in chunk if k not in new_keys],
            }
            found = {new_keys.get(row.asset, row.asset): row for row in self._find(assets, origin)}
            records = [self._record_of(key, found.get(key), places.get(key), new_keys) for key in {*found, *places}]
            pointers = [
                row._asdict()
                | {"environment": self._environment, "asset": new_keys.get(row.asset, row.asset)}
                | {"consumed": with_keys(row.consumed, new_keys)}
                for row in self._find(latests, origin)
            ]
            for table, rows in ((assets, records), (latests, pointers)):
                if rows:
                    self._connection.execute(table.insert(), rows)

    def hand_over(self, key: str, fresh: Collection[Latest], moving: Mapping[int, Content], run: int) -> None:
        """Make the preview's latests of an asset the base's. Only those that are `fresh` differ.

        Those of their versions that are `moving` become the base's own, with these contents. It has the rest already.
        """
        base, own = Latests(self._connection, self._base), Versions(self._connection, self._environment)
        parents = Versions(self._connection, self._base).latest_ids(key)
        for partition in parents.keys() - own.latest_ids(key).keys():
            base.remove(key, partition)
        for latest in fresh:
            found = latest.materialization
            if found.id in moving:
                values = {"content": dump(moving[found.id]), "parent": parents.get(found.partition), "run": run}
                self._set(materializations, {"id": found.id}, environment=self._base, **values)
            else:
                base.add_input_set(found, latest.consumed, found.content)
            base.point(key, found.partition, found.id, latest.consumed, latest.checked_at)
        Moves(self._connection).add(run, key, parents, Versions(self._connection, self._base).latest_ids(key))
        taken = max(own.next_commit(key), Versions(self._connection, self._base).next_commit(key))
        self._set(assets, {"environment": self._base, "asset": key}, next_commit=taken)

    def _record_of(self, key: str, origin: Any, own: Any, new_keys: Mapping[str, str]) -> dict[str, Any]:
        """Make an asset's record: what the origin says of its versions, and what the preview says of its place."""
        facts: dict[str, Any] = dict(origin.facts) if origin else {"gone": True, "unstamped": False}
        facts |= {name: own.facts.get(name, blank) if own else blank for name, blank in _PLACE.items()}
        if built := facts.get("whole"):
            facts["whole"] = built | {"consumed": with_keys(built["consumed"], new_keys)}
        numbers = [row.next_commit for row in (origin, own) if row]
        return {"environment": self._environment, "asset": key, "next_commit": max(numbers), "facts": facts}

    def _standings(self, environment: str) -> dict[str, Standing]:
        ids: dict[str, dict[str, int]] = {}
        for row in self._where(_POINTERS, latests, {"environment": environment}):
            ids.setdefault(row.asset, {})[row.partition] = row.materialization
        return {
            row.asset: Standing(ids.get(row.asset, {}), row.facts.get("rewinds", 0), True)
            for row in self._find(assets, {"environment": environment})
            if row.asset in ids or row.facts.get("whole")
        }
