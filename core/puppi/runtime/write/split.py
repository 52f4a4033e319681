"""Splits one producer's rows into partitions by key, and writes only those that changed."""

from __future__ import annotations

from decimal import Decimal
from typing import Any, NamedTuple

import attrs
import pyarrow as pa

from puppi.data.arrow import convert_array
from puppi.data.columns import COMMIT, Column, by_name
from puppi.data.tables import Table, union
from puppi.data.values import array_of
from puppi.data.versions import Version
from puppi.errors import PuppiError, suggest
from puppi.project.modes.whole_copy import SplitPlan
from puppi.project.partitions import MAX_PARTITIONS, key_label, too_many
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.write.base import Steps, Writer, Written
from puppi.runtime.write.drafts import Draft, new_draft, store_emitted, unchanged_draft
from puppi.runtime.write.whole_copy import write_partitions
from puppi.spi.queries import all_rows, content_hash
from puppi.sql.relations import commit_item

_KEY_TYPES = ("string", "integer", "numeric", "boolean", "date", "uuid", "time", "null")


class _Group(NamedTuple):
    key: Any
    rows: int
    checksum: str | None


class SplitWriter(Writer[SplitPlan]):
    @property
    def stages_rows(self) -> bool:
        return True

    def write(self, steps: Steps) -> Written:
        steps.produce()
        drafts = self._drafts(steps.emitter)
        added = union([draft.added for draft in drafts])
        whole = union([draft.version.table for draft in drafts if draft.version.table])
        return Written([steps.check(attrs.evolve(each, whole=whole)) for each in drafts], added, self._session.storage)

    def _latest_can_stand(self) -> bool:
        plan, earlier = self._plan, self._plan.previous_partitions.values()
        # A partition that was quarantined or rolled back has another state than the one that the producer saw.
        alike = all(each.content_hash and plan.previous and each.state == plan.previous.state for each in earlier)
        return bool(earlier) and alike and plan.may_be_unchanged and not plan.full_refresh

    def _drafts(self, emitter: Emitter) -> list[Draft]:
        if self.keeps_latest:
            return [unchanged_draft(each, label) for label, each in sorted(self._plan.previous_partitions.items())]
        staged, total = store_emitted(self._session, emitter, temporary=True)
        groups, earlier = self._groups(staged) if total else {}, self._plan.previous_partitions
        if len(labels := sorted(groups.keys() | earlier.keys())) > MAX_PARTITIONS:
            raise too_many(f"With those that it had before, there are {len(labels):,} keys")
        drafts: list[Draft] = []
        changed: dict[str, Version] = {}
        for label in labels:
            _, count, checksum = groups.get(label, _Group(None, 0, None))
            hashed = content_hash(staged.columns, count, checksum)
            if self._plan.may_be_unchanged and label in earlier and earlier[label].content_hash == hashed:
                drafts.append(unchanged_draft(earlier[label], label))
            else:
                empty = Table(staged.columns)
                changed[label] = Version(table=empty, storage=self._asset.storage, row_count=count, content_hash=hashed)
        if filled := [label for label in changed if label in groups]:
            part = self._store(staged, [groups[label].key for label in filled]).parts[0]
            for commit, label in enumerate(filled, self._session.task.allocation.commit):
                table = Table(staged.columns, (attrs.evolve(part, commits=((commit, commit),)),))
                changed[label] = attrs.evolve(changed[label], table=table)
        return drafts + [new_draft(version, earlier.get(label), label) for label, version in changed.items()]

    def _key_column(self, table: Table) -> Column:
        name, found = self._asset.partitioning.column, {column.name: column for column in table.columns}
        if name is None or name not in found:
            raise PuppiError(f"It is partitioned by {name!r}, which its rows lack.{suggest(name, found)}")
        if found[name].type not in _KEY_TYPES:
            raise PuppiError(
                f"The partition column {name!r} is {found[name].type}. Make it text, an integer or a date."
            )
        return found[name]

    def _groups(self, staged: Table) -> dict[str, _Group]:
        session, dialect = self._session, self._session.dialect
        name = self._key_column(staged).name
        key, sql = dialect.quote(name), dialect.checksums(session.relation(staged), by_name(staged.columns), name)
        groups = [_Group(*row.values()) for row in all_rows(session.storage, dialect.limit(sql, MAX_PARTITIONS + 1))]
        if len(groups) > MAX_PARTITIONS:
            raise too_many(f"The column {key} has over {MAX_PARTITIONS:,} values")
        if fraction := next((group.key for group in groups if isinstance(group.key, Decimal)), None):
            raise PuppiError(f"The partition column {key} holds {fraction}. Make it text, an integer or a date.")
        return {key_label(group.key): group for group in groups}

    def _store(self, staged: Table, keys: list[object]) -> Table:
        """Store the rows of these keys, each under a commit number of its own."""
        session, dialect, column = self._session, self._session.dialect, self._key_column(staged)
        columns, first = (attrs.evolve(column, name="k"), Column("n", "integer")), session.task.allocation.commit
        numbers = pa.table(
            [convert_array(array_of("k", keys), columns[0]), range(first, first + len(keys))], ["k", "n"]
        )
        mapping = session.relation(session.write(session.dataset(temporary=True), numbers.to_reader(), columns)[0])
        rows, (key, k, n, commit) = session.relation(staged), map(dialect.quote, (column.name, "k", "n", COMMIT.name))
        # Two branches, since Postgres cannot hash a join that treats nulls as equal.
        sql = f"select t.*, m.{n} as {commit} from {rows} t join {mapping} m on t.{key} = m.{k}"
        if None in keys:
            stamp = commit_item(dialect, first + keys.index(None))
            sql += f" union all select t.*, {stamp} from {rows} t where {key} is null"
        return write_partitions(session, f"select * from ({sql}) u order by {commit}", staged.columns, len(keys))
