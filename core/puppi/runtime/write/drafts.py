"""Drafts: versions that are written, but not yet checked."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from puppi.data.columns import PLACEHOLDER, Column
from puppi.data.tables import Table
from puppi.data.versions import Version
from puppi.errors import PuppiError
from puppi.project.enums import Role
from puppi.protocol.assignments import Input
from puppi.protocol.results import CheckOutcome
from puppi.runtime.ingest.emitter import PAYLOAD, Emitter
from puppi.runtime.session import Session


@attrs.frozen(kw_only=True)
class Draft:
    """A version that is written and not yet checked, with what its checks need to know of it."""

    version: Version
    # The rows that are new in it, and the columns that they came with.
    added: Table
    added_columns: tuple[Column, ...]
    written: int
    deleted: int = 0
    partition: str | None = None
    previous: Version | None = None
    unchanged: bool = False
    # The upstream that its rows belong to, if they are not the asset's own.
    rows_of: Input | None = None
    # For a destination's batch: all that the destination stands for, once that is delivered.
    upstream: Input | None = None
    # All of the asset's partitions, if one attempt made them.
    whole: Table | None = None
    key_is_checked: bool = False
    # A fault that stands unless a check quarantines the draft.
    fault: PuppiError | None = None


class Verdicts(NamedTuple):
    """The outcomes of a draft's checks, and the `Version.blamed` that follows from them."""

    outcomes: tuple[CheckOutcome, ...]
    blamed: dict[str, str]


def store_emitted(session: Session, emitter: Emitter, *, temporary: bool) -> tuple[Table, int]:
    """Store all that was emitted in a dataset of its own, and count it. With no rows, the latest's columns stay."""
    if captured := emitter.captured():
        return captured
    spool = emitter.spool()
    if written := emitter.written():
        return written
    previous = session.task.plan.previous
    unknown = (Column(PAYLOAD, "json"),) if session.asset.role is Role.RAW else (PLACEHOLDER,)
    columns = spool.columns or (previous.table.columns if previous and previous.table else unknown)
    return session.write(session.dataset(temporary=temporary), spool.reader(columns), columns)


def new_draft(version: Version, previous: Version | None, partition: str | None = None) -> Draft:
    """Make a draft in which every row is new."""
    assert version.table
    return Draft(
        version=version,
        added=version.table,
        added_columns=version.table.columns,
        written=version.row_count,
        previous=previous,
        partition=partition,
    )


def unchanged_draft(previous: Version, partition: str | None = None) -> Draft:
    """Make a draft that stands for the latest as it is."""
    return attrs.evolve(new_draft(previous, previous, partition), written=0, unchanged=True)
