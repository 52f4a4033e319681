"""Writes a whole copy of an asset, or of one partition."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import attrs

from puppi.data.columns import COMMIT, Column, layout_of
from puppi.data.tables import Dataset, Table
from puppi.data.versions import Version
from puppi.project.modes.whole_copy import CopyPlan
from puppi.protocol.assignments import Purpose
from puppi.runtime.ingest.emitter import Emitter
from puppi.runtime.session import Session
from puppi.runtime.write.base import Steps, Writer, Written
from puppi.runtime.write.drafts import Draft, new_draft, store_emitted, unchanged_draft
from puppi.runtime.write.sameness import compare
from puppi.sql.relations import commit_item


class CopyWriter(Writer[CopyPlan]):
    @property
    def stages_rows(self) -> bool:
        return self._asset.partitioned

    def write(self, steps: Steps) -> Written:
        steps.produce()
        draft = self._draft(steps.emitter)
        return Written([steps.check(draft)], draft.added, self._session.storage)

    def _latest_can_stand(self) -> bool:
        plan = self._plan
        return bool(plan.previous and plan.previous.table and plan.may_be_unchanged and not plan.full_refresh)

    def _draft(self, emitter: Emitter) -> Draft:
        session, previous, label = self._session, self._plan.previous, self._session.task.partition
        if previous and self.keeps_latest:
            return unchanged_draft(previous, label)
        table, count = store_emitted(session, emitter, temporary=label is not None)
        version = Version(
            table=table, storage=self._asset.storage, row_count=count, write_hash=session.write_hash(table)
        )
        if previous and previous.table and self._plan.may_be_unchanged:
            same, version = compare(session.storage, previous, version)
            if same:
                return unchanged_draft(previous.with_hashes_of(version), label)
        if label is not None:
            commit = commit_item(session.dialect, session.task.allocation.commit)
            rows = f"select t.*, {commit} from {session.relation(table)} t"
            version = attrs.evolve(version, table=write_partitions(session, rows, table.columns, 1))
        return new_draft(version, previous, label)


def write_partitions(session: Session, sql: str, columns: Sequence[Column], count: int) -> Table:
    """Store the rows of `count` partitions. Those with the same columns share a dataset, so that one scan reads all."""
    allocation = session.task.allocation
    commits = (allocation.commit, allocation.commit + count - 1)
    name = partitions_dataset(allocation.data_prefix, columns)
    dataset = Dataset(name, commits, temporary=session.task.purpose is Purpose.PREVIEW)
    if not dataset.temporary and any(session.has_commit(dataset.name, commit) for commit in set(commits)):
        # The state was restored from a backup, and is giving out commit numbers again.
        dataset = session.dataset(commits=commits)
    return session.copy(dataset, sql, (*columns, COMMIT))[0]


def partitions_dataset(prefix: str, columns: Sequence[Column]) -> str:
    """Name the dataset that an asset's partitions with these columns share."""
    return f"{prefix}p{hashlib.sha256(ascii(layout_of(columns)).encode()).hexdigest()[:12]}"
