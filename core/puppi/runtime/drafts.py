"""A version that is written but not yet checked, and how whole copies and views become one."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import attrs

from puppi.contracts.arrow import convert, normalized
from puppi.contracts.attempts import Version
from puppi.contracts.columns import COMMIT, PLACEHOLDER, Column, check_names
from puppi.contracts.errors import PuppiError, TransientError, suggest
from puppi.contracts.reading import by_name, digest, first_row
from puppi.contracts.relations import projection
from puppi.contracts.sql import quote, quote_all
from puppi.contracts.storage import Storage
from puppi.contracts.tables import Dataset, Table, View
from puppi.runtime.emitter import PAYLOAD, Emitter
from puppi.runtime.session import Session


@attrs.frozen(kw_only=True)
class Draft:
    version: Version
    # The rows that are new in it, and the columns that they came with.
    added: Table
    added_columns: tuple[Column, ...]
    written: int
    partition: str | None = None
    previous: Version | None = None
    unchanged: bool = False
    # A fault that stands unless a check quarantines the draft.
    fault: PuppiError | None = None


def stored_rows(session: Session, emitter: Emitter, *, temporary: bool) -> tuple[Table, int]:
    """All that was emitted, in a dataset of its own."""
    if captured := emitter.captured():
        return captured
    spool = emitter.spool()
    if written := emitter.written():
        return written
    columns = spool.columns or _columns_of_nothing(session)
    return session.write(session.dataset(temporary=temporary), spool.reader(columns), columns)


def _columns_of_nothing(session: Session) -> tuple[Column, ...]:
    assignment = session.assignment
    for previous in (assignment.previous, *assignment.previous_partitions.values()):
        if previous and previous.table:
            return previous.table.columns
    return (Column(PAYLOAD, "json"),) if assignment.asset.role == "raw" else (PLACEHOLDER,)


def whole_copy(session: Session, emitter: Emitter) -> Draft:
    assignment = session.assignment
    in_partition = assignment.partition is not None
    table, count = stored_rows(session, emitter, temporary=in_partition)
    previous, content_hash = assignment.previous, None
    # Rows are hashed only when nothing cheaper tells them from the latest's.
    if (
        previous
        and previous.table
        and assignment.may_be_unchanged
        and previous.row_count == count
        and by_name(previous.table.columns) == by_name(table.columns)
    ):
        content_hash = digest(session.storage, table)
        if content_hash == (previous.content_hash or _digest_if_readable(session.storage, previous.table)):
            return unchanged(attrs.evolve(previous, content_hash=content_hash), assignment.partition)
    if in_partition:
        sql = f"select *, cast({assignment.commit} as bigint) as {COMMIT.name} from {session.relation(table)} t"
        table = write_partitions(session, sql, table.columns, 1)
    version = Version(table=table, storage=assignment.asset.storage, row_count=count, content_hash=content_hash)
    return fresh(version, previous, assignment.partition)


def _digest_if_readable(storage: Storage, table: Table) -> str | None:
    try:
        return digest(storage, table)
    except TransientError:
        raise
    except PuppiError:
        return None


def fresh(version: Version, previous: Version | None, partition: str | None = None) -> Draft:
    """A draft in which every row is new."""
    assert version.table
    return Draft(
        version=version,
        added=version.table,
        added_columns=version.table.columns,
        written=version.row_count,
        previous=previous,
        partition=partition,
    )


def unchanged(previous: Version, partition: str | None = None) -> Draft:
    return attrs.evolve(fresh(previous, previous, partition), written=0, unchanged=True)


def write_partitions(session: Session, sql: str, columns: Sequence[Column], count: int) -> Table:
    """Partitions with the same columns share a dataset, so that reading them all is one scan."""
    assignment = session.assignment
    commits = (assignment.commit, assignment.commit + count - 1)
    layout = hashlib.sha256(ascii([attrs.astuple(column) for column in columns]).encode()).hexdigest()[:12]
    dataset = Dataset(f"{assignment.data_prefix}p{layout}", commits, temporary=assignment.purpose == "preview")
    if not dataset.temporary and any(session.holds(dataset.name, commit) for commit in set(commits)):
        # The state was restored from a backup, and is giving out commit numbers again.
        dataset = session.dataset(commits=commits)
    return session.copy(dataset, sql, (*columns, COMMIT))[0]


def view(session: Session, sql: str) -> Draft:
    asset, storage = session.assignment.asset, session.storage
    if not storage.is_select(sql):
        raise PuppiError("The `sql` of a view must be a single select.")
    sql, columns = storage.normalize(sql)
    check_names([column.name for column in columns])
    if asset.schema:
        found = {column.name: column for column in columns}
        declared = [
            _declared(session, sql, found.pop(field.name), field.kind)
            if field.name in found
            else Column(field.name, field.kind)
            for field in asset.schema.columns
            if field.name in found or not field.required
        ]
        wanted = (*declared, *found.values())
        sql, columns = f"select {projection(storage, columns, wanted)} from ({sql}) v", wanted
    table = Table(columns, view=View(sql, dict(session.exposed)))
    # Hashed, which computes every value, so that a view that cannot be read is never published.
    count = session.one(f"select count(*) as n, {storage.checksum(columns)} as c from {session.relation(table)} t")[0]
    return fresh(Version(table=table, storage=asset.storage, row_count=count), session.assignment.previous)


def _declared(session: Session, sql: str, column: Column, kind: str) -> Column:
    """The column with its declared type, if a cast to that is exact for every row."""
    wanted = attrs.evolve(column, type=kind)
    if column.type in (kind, "null"):
        return wanted
    if "json" in (kind, column.type):
        return column
    batches = normalized(session.storage.query(f"select {quote(column.name)} from ({sql}) v"))
    misses = sum(convert(batch.column(0), wanted) is None for batch in batches)
    return column if misses else wanted


def check_key(storage: Storage, relation: str, key: Sequence[str], columns: Sequence[Column], what: str) -> None:
    """Fail by name if `key` is missing, null or repeated in a relation that has rows."""
    names = [column.name for column in columns]
    for name in key:
        if name not in names:
            raise PuppiError(f"The {what} names the column {name!r}, which the rows lack.{suggest(name, names)}")
    null = " or ".join(f"{quote(name)} is null" for name in key)
    listed = quote_all(key)
    # Ordered, or Postgres walks a whole index in the hope of an early hit.
    sql = (
        f"select count(*) as _puppi_rows, {listed} from {relation} t group by {listed} having count(*) > 1 or "
        f"{null} order by 1 desc limit 1"
    )
    if found := first_row(storage, sql):
        count, values = found[0], dict(zip(key, found[1:], strict=True))
        fault = "is null" if None in values.values() else "is repeated"
        raise PuppiError(
            f"The {what} ({', '.join(key)}) {fault}: {count:,} row{'s have' if count > 1 else ' has'} {values}. "
            "Each row needs its own key, with no null. Correct the rows, or choose another key."
        )
