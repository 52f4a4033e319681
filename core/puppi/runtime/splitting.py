"""Splits one producer's rows into partitions by key, and writes only those that changed."""

from __future__ import annotations

from typing import Any

import attrs
import pyarrow as pa

from puppi.contracts.attempts import Version
from puppi.contracts.columns import COMMIT, Column, arrow_schema
from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.partitions import MAX_PARTITIONS, key_label, too_many
from puppi.contracts.reading import all_rows, by_name, content_hash
from puppi.contracts.sql import quote
from puppi.contracts.tables import Table
from puppi.runtime.drafts import Draft, fresh, stored_rows, unchanged, write_partitions
from puppi.runtime.emitter import Emitter
from puppi.runtime.session import Session

_KEY_TYPES = ("string", "integer", "boolean", "date", "null")


def split(session: Session, emitter: Emitter) -> list[Draft]:
    assignment = session.assignment
    staged, total = stored_rows(session, emitter, temporary=True)
    groups = _groups(session, staged) if total else {}
    earlier = assignment.previous_partitions
    if len(labels := sorted(groups.keys() | earlier.keys())) > MAX_PARTITIONS:
        raise too_many(f"With those that it had before, there are {len(labels):,} keys")
    drafts: list[Draft] = []
    changed: dict[str, Version] = {}
    for label in labels:
        count, checksum = (groups[label]["n"], groups[label]["c"]) if label in groups else (0, None)
        hashed = content_hash(staged.columns, count, checksum)
        if assignment.may_be_unchanged and label in earlier and earlier[label].content_hash == hashed:
            drafts.append(unchanged(earlier[label], label))
        else:
            empty = Table(staged.columns)
            changed[label] = Version(
                table=empty, storage=assignment.asset.storage, row_count=count, content_hash=hashed
            )
    if filled := [label for label in changed if label in groups]:
        part = _write(session, staged, [groups[label]["k"] for label in filled]).parts[0]
        for commit, label in enumerate(filled, assignment.commit):
            table = Table(staged.columns, (attrs.evolve(part, commits=((commit, commit),)),))
            changed[label] = attrs.evolve(changed[label], table=table)
    return drafts + [fresh(version, earlier.get(label), label) for label, version in changed.items()]


def _key_column(session: Session, table: Table) -> Column:
    name, found = session.assignment.asset.partitioning.column, {column.name: column for column in table.columns}
    if name is None or name not in found:
        raise PuppiError(f"It is partitioned by {name!r}, which its rows lack.{suggest(name, found)}")
    if found[name].type not in _KEY_TYPES:
        raise PuppiError(f"The partition column {name!r} is {found[name].type}. Make it text, an integer or a date.")
    return found[name]


def _groups(session: Session, staged: Table) -> dict[str, dict[str, Any]]:
    key = quote(_key_column(session, staged).name)
    checksum = session.storage.checksum(by_name(staged.columns))
    sql = f"select t.{key} as k, count(*) as n, {checksum} as c from {session.relation(staged)} t group by t.{key}"
    if len(rows := all_rows(session.storage, f"{sql} limit {MAX_PARTITIONS + 1}")) > MAX_PARTITIONS:
        raise too_many(f"The column {key} has over {MAX_PARTITIONS:,} values")
    return {key_label(row["k"]): row for row in rows}


def _write(session: Session, staged: Table, keys: list[object]) -> Table:
    column = _key_column(session, staged)
    columns = (attrs.evolve(column, name="k"), Column("n", "integer"))
    first = session.assignment.commit
    numbers = pa.table({"k": keys, "n": list(range(first, first + len(keys)))}, schema=arrow_schema(columns))
    mapping = session.write(session.dataset(temporary=True), numbers.to_reader(), columns)[0]
    rows, key = session.relation(staged), quote(column.name)
    # Two branches, since Postgres cannot hash a join that treats nulls as equal.
    sql = f"select t.*, m.n as {COMMIT.name} from {rows} t join {session.relation(mapping)} m on t.{key} = m.k"
    if None in keys:
        sql += f" union all select *, cast({first + keys.index(None)} as bigint) from {rows} t where {key} is null"
    return write_partitions(session, f"select * from ({sql}) u order by {COMMIT.name}", staged.columns, len(keys))
