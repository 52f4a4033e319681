"""Turns a destination's batch into one commit to a lake's table."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi import PuppiError
from puppi.plugin import Batch, WriteMode, suggest
from puppi_adapter_filesystem.lake.layout import Layout, plan_layout
from puppi_adapter_filesystem.lake.merge import Merge
from puppi_adapter_filesystem.lake.records import Record
from puppi_adapter_filesystem.lake.stage import Stage
from puppi_adapter_filesystem.lake.table import LakeChange, LakeTable

MAX_PARTITIONS = 10_000
# The values of the others do not come back alike from the text or the statistics that formats keep them as.
_PARTITION_TYPES = ("string", "integer", "boolean", "date")
_log = logging.getLogger("puppi.lake")


@attrs.frozen
class TableWrite:
    """A batch for a table, which may not exist yet. `last` is the table's record, and `option` its `partition_by`."""

    table: LakeTable
    exists: bool
    last: Record | None
    batch: Batch
    option: tuple[str, ...] | None

    @property
    def created(self) -> bool:
        return not self.exists or bool(self.last and self.last.created)

    def commit(self, record: Record, scratch: str | None) -> None:
        """Commit the batch with `record`, once that has been told what the table is to hold."""
        table, batch, before = self.table, self.batch, self.last.columns if self.last else {}
        held = table.schema() if self.exists else pa.schema([])
        has_rows = self.exists and table.has_rows()
        replaces = batch.write == WriteMode.REPLACE or (batch.delete_missing and not batch.columns)
        layout = plan_layout(
            held, before, batch.columns, created=self.created, replaces=replaces, is_empty=self._is_empty
        )
        partition_by = self._partition_by(layout)
        reshapes = self._reshapes(held, layout, partition_by, warns=has_rows and not replaces)
        order = [table.partition_column(entry) for entry in partition_by]
        record = attrs.evolve(
            record, created=self.created, columns=dict(layout.delivered), partitions=bool(self.option)
        )
        with contextlib.closing(Stage(scratch, layout.schema)) as stage:
            fields: dict[str, Any] = {}
            if batch.write == WriteMode.MERGE and batch.key and batch.columns and has_rows:
                merge = Merge(table, layout, stage, batch, rewrites_all=reshapes)
                fields = {} if reshapes else {"removed": merge.removed, "key": batch.key, "edits": merge.edits}
                rows, order, filled = merge.rows(order), [], merge.leaves_rows
            else:
                new = filter(len, batch.rows() if batch.columns else ())
                first = list(itertools.islice(new, 1))
                rows = map(layout.of_batch, itertools.chain(first, new))
                filled = bool(first or (has_rows and not replaces))
                if reshapes and not replaces:
                    old = (each for file in table.files({}) for each in table.read(file, held.names))
                    rows = itertools.chain((_whole(layout, each) for each in old), rows)
            change = LakeChange(
                schema=layout.schema,
                partition_by=partition_by,
                record=attrs.evolve(record, filled=filled).to_json(),
                rows=lambda: _checked(stage.grouped(rows, order), partition_by),
                replaces=replaces or reshapes,
                reshapes=reshapes,
                retyped=tuple(layout.retyped),
                scratch=stage.folder,
                **fields,
            )
            table.commit(change)

    def _is_empty(self, name: str) -> bool:
        return all(each[name].null_count == len(each) for each in self.table.scan([name], None, {}))

    def _partition_by(self, layout: Layout) -> tuple[str, ...]:
        """Return the table's partitioning afterwards. With no option it stays, unless an option had set it."""
        table, now = self.table, self.table.partition_by() if self.exists else ()
        if self.option is None:
            return () if self.created and self.last and self.last.partitions else now
        if self.option == now:
            return now
        if not self.created:
            raise PuppiError(
                f"{table} is partitioned by {list(now)}, and Puppi did not create it. Make `partition_by` the same, "
                "or leave it out."
            )
        entries = []
        for entry in self.option if self.batch.columns else ():
            if (column := layout.delivered.get(name := table.partition_column(entry))) is None:
                raise PuppiError(
                    f"`partition_by` names {name!r}, which the rows lack.{suggest(name, layout.delivered)}"
                )
            if entry == name and column.type not in (*_PARTITION_TYPES, "null"):
                raise PuppiError(
                    f"`partition_by` names {name!r}, which is {column.type}. Partition by text, an integer, a boolean "
                    "or a date, which a model can derive from it."
                )
            # Its type is not known yet.
            entries += [entry] * (column.type != "null")
        return tuple(entries) if self.batch.columns else now

    def _reshapes(self, held: pa.Schema, layout: Layout, partition_by: tuple[str, ...], *, warns: bool) -> bool:
        """Say whether every file must be written again, and if that is more than was asked for, say why."""
        if not self.exists:
            return False
        names = layout.schema.names
        # Added back in a commit of its own, such a column would be empty and yet look right after a kill.
        lost = [name for name in (self.last.columns if self.last else ()) if name in names and name not in held.names]
        causes = [f"column {name!r} changes its type" for name in layout.retyped]
        causes += [f"column {name!r} is put back" for name in lost if self.created]
        causes += ["its partitioning changes"] * (partition_by != self.table.partition_by())
        if causes and warns:
            _log.info("All of %s is written again, since %s.", self.table, ", and ".join(causes))
        return bool(causes) or not set(held.names) <= set(names)


def _whole(layout: Layout, batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(layout.of_table(batch, layout.schema.names).columns, schema=layout.schema)


def _checked(pieces: Iterable[pa.Table], partition_by: Sequence[str]) -> Iterator[pa.Table]:
    seen: set[tuple[Any, ...]] = set()
    for piece in pieces:
        for field in piece.schema:
            if not field.nullable and piece[field.name].null_count:
                raise PuppiError(f"Column {field.name!r} has a null, which the table forbids. Fill it in a model.")
        if names := [entry for entry in partition_by if entry in piece.column_names]:
            found = piece.select(names).group_by(list(range(len(names)))).aggregate([]).slice(0, MAX_PARTITIONS + 1)
            seen.update(tuple(row.values()) for row in found.to_pylist())
        if len(seen) > MAX_PARTITIONS:
            raise PuppiError(
                f"The rows fall in over {MAX_PARTITIONS:,} partitions, which is the limit for one delivery. Give "
                f"`partition_by` columns with fewer values than {', '.join(names)}."
            )
        yield piece
        del piece
