"""Takes the matching rows out of all of one asset's versions and checkpoints, in one step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import attrs

from puppi.data.columns import COMMIT, DELETED
from puppi.data.records import dump
from puppi.data.tables import Part
from puppi.data.versions import Watermark
from puppi.engine.erasure.conditions import Match
from puppi.engine.erasure.copies import copy_without
from puppi.engine.erasure.holdings import Holdings, count_rows, sum_in
from puppi.engine.erasure.watermarks import lowered
from puppi.engine.versions.publisher import Publisher
from puppi.engine.versions.workspace import Workspace
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.spi.queries import digest
from puppi.spi.storage import dialect_of
from puppi.sql.relations import parts_sql
from puppi.state.records import Materialization
from puppi.state.store import Transaction


def expect_latests_stored(holdings: Holdings) -> None:
    """Refuse an asset whose latest cannot be read, since its data may only be out of reach."""
    readable, key = {found.id for found in holdings.versions}, holdings.key
    if found := next((m for m in holdings.history if m.id in holdings.latest_ids and m.id not in readable), None):
        raise PuppiError(
            f"The stored data of {key} on {found.version.storage!r} is missing or out of reach, so its rows cannot "
            f"be erased. Put that back, or build it again with `puppi run {key}`."
        )


def emptied_keys(versions: Iterable[Materialization]) -> set[str]:
    """List the slots of the partitions by key in which none of these versions has a row. Their labels are values."""
    by_key = [found for found in versions if found.scheme.startswith("key:")]
    return {found.partition for found in by_key} - {found.partition for found in by_key if found.version.row_count}


class Rewrite:
    """An asset's versions without the rows that `holdings` has found. Their data is written at once."""

    def __init__(self, workspace: Workspace, publisher: Publisher, holdings: Holdings, match: Match) -> None:
        self._publisher, self._holdings = publisher, holdings
        # Each storage is claimed first, since that may change the generation.
        for name in {held.connection for held in holdings.datasets.values() if held.connection}:
            publisher.claim(name)
        prefix = workspace.data_prefix(holdings.key) + publisher.state.metadata.generation
        self._copies = copy_without(holdings, match, prefix)
        self._pairs = [(found, self._rewritten(found)) for found in holdings.versions]

    def watermarks(self, copied: Iterable[Watermark]) -> dict[Watermark, Watermark | None]:
        """Say what becomes of each watermark that changes: its versions', and those that others have `copied`."""
        pairs = [(old, new) for old, new in self._pairs if old.content.role is not Role.MODEL]
        found = {old.version.watermark: new.version.watermark for old, new in pairs}
        for old, new in pairs[:1]:
            storage = self._holdings.session(old)
            for each in set(copied) - found.keys():
                if old.version.watermark and each.order == old.version.watermark.order:
                    found[each] = lowered(storage, each, old.content.cursor, old.table, new.table)
        return {old: new for old, new in found.items() if old and old != new}

    def publish(self, also: Callable[[Transaction], None] = lambda state: None) -> None:
        holdings, versions = self._holdings, [new for _, new in self._pairs]
        emptied = emptied_keys(versions)
        dropped = {found.id for found in holdings.broken} | {m.id for m in versions if m.partition in emptied}

        def finish(state: Transaction) -> None:
            self._save_checkpoints(state)
            also(state)

        changed = [new for old, new in self._pairs if new != old and new.id not in dropped]
        self._publisher.rewrite(changed, dropped, also=finish)

    def _parts(self, connection: str | None, parts: Sequence[Part]) -> tuple[Part, ...]:
        copies = (self._copies.get((connection, part.dataset)) for part in parts)
        return tuple(copy.of(part) if copy else part for copy, part in zip(copies, parts, strict=True))

    def _rewritten(self, found: Materialization) -> Materialization:
        old, name, storage = found.table, found.version.storage, self._holdings.session(found)
        table = attrs.evolve(old, parts=self._parts(name, old.parts))
        version, deleted = attrs.evolve(found.version, table=table), found.content.deleted
        erased = self._holdings.matches_in(name, old.parts)
        if old.key and old.history and table != old:
            added = [(copy.tombstones, part) for part in old.parts if (copy := self._copies.get((name, part.dataset)))]
            count = count_rows(storage, storage.select(table))
            stored = count_rows(storage, parts_sql(dialect_of(storage), storage, table.parts, [COMMIT, DELETED]))
            deletes = max(0, version.deletes + sum(sum_in(counts, part.commits) for counts, part in added))
            version = attrs.evolve(version, row_count=count, superseded=stored - count, deletes=deletes)
            deleted = max(0, deleted + sum(counts.get(old.history.last, 0) for counts, _ in added))
        elif erased:
            version = attrs.evolve(version, row_count=version.row_count - erased)
        if erased:
            version = attrs.evolve(
                version, content_hash=version.content_hash and digest(storage, table), write_hash=None
            )
        # A model's watermark is its upstream's.
        if erased and version.watermark and found.content.role is not Role.MODEL:
            watermark = lowered(storage, version.watermark, found.content.cursor, old, table)
            version = attrs.evolve(version, watermark=watermark)
        cleaned = found.content.cleaned or bool(erased)
        return attrs.evolve(
            found, content=attrs.evolve(found.content, version=version, deleted=deleted, cleaned=cleaned)
        )

    def _save_checkpoints(self, state: Transaction) -> None:
        holdings = self._holdings
        state.versions.clear_all_checkpoints(holdings.key)
        for saved in holdings.checkpoints:
            parts = self._parts(saved.storage, saved.content.parts)
            # A delete is placed among the emitted rows by their count, which no longer holds.
            if parts == saved.content.parts or not any(DELETED in part.columns for part in parts):
                content = dump(attrs.evolve(saved.content, parts=parts))
                state.versions.save_checkpoint(holdings.key, saved.partition, saved.token, saved.storage, content)
