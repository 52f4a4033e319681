"""Works out a merge into a lake's table: the files that it changes, and the rows that take their place.

The libraries' own merges hold the table or the batch in memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from puppi.plugin import Batch
from puppi_adapter_filesystem.lake.layout import Layout
from puppi_adapter_filesystem.lake.stage import Stage
from puppi_adapter_filesystem.lake.table import LakeTable


class Merge:
    """A batch, staged beside the files that have any of its keys. With `rewrites_all`, every file counts as changed.

    In its SQL, `n` is a new row, `o` an old one with the number `f` of its file, and `g` a key that is to go.
    """

    def __init__(self, table: LakeTable, layout: Layout, stage: Stage, batch: Batch, *, rewrites_all: bool) -> None:
        self._table, self._layout, self._stage, self._batch = table, layout, stage, batch
        self._key = [stage.name(name) for name in batch.key]
        self._new, count = stage.put(map(layout.of_batch, batch.rows()), layout.schema.names)
        deleted = (each.select(batch.key) for each in batch.deleted.rows()) if batch.deleted else ()
        self._gone, gone = stage.put((keys for each in deleted for keys in layout.of_keys(each)), batch.key)
        self._is_matched = f"n.{self._key[0]} is not null"
        self._is_gone = f"n.{self._key[0]} is null" if batch.delete_missing else f"g.{self._key[0]} is not null"
        files = table.files({}) if rewrites_all or batch.delete_missing else self._with_keys() if count + gone else []
        self._old = self._stage_files(files, layout.schema.names)
        self._changed = f"{self._joined(self._old)} where {self._is_gone} or {self._differs()}"
        their_files = f"select distinct f from {self._changed}"
        self._numbers = list(range(len(files))) if rewrites_all else self._numbers_of(their_files, files)
        self.removed = [files[number] for number in self._numbers]
        # Deleted keys alone may have been the last.
        self.leaves_rows = bool(count) or not (gone or batch.delete_missing)

    def rows(self, order: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Stream what the removed files hold after the merge, and the rows with new keys.

        They are in `order` and then in that of the key, so that a later merge of near keys changes few files.
        """
        old = f"(select * from {self._old} where f in (select unnest({self._numbers}::bigint[])))"
        kept = f"select {self._merged()} from {self._joined(old)} where not ({self._is_gone})"
        names = ", ".join(dict.fromkeys([*map(self._stage.name, order), *self._key]))
        sql = f"select * from ({kept} union all select n.* from {self._inserted()}) order by {names}"
        return self._stage.stream(sql, self._layout.schema)

    def edits(self) -> pa.RecordBatchReader:
        """Stream the rows that are new, changed or deleted, with a last column that is true on the deleted."""
        schema = self._layout.schema.append(pa.field("_puppi_deleted", pa.bool_()))
        once = f"distinct on ({', '.join(f'o.{name}' for name in self._key)})"
        sql = f"(select {once} {self._merged()}, {self._is_gone} from {self._changed})"
        sql += f" union all select n.*, false from {self._inserted()}"
        return pa.RecordBatchReader.from_batches(schema, self._stage.stream(sql, schema))

    def _with_keys(self) -> list[Any]:
        """List the files that have a key of the batch, by their statistics and then by their keys alone."""
        stage, layout, listed = self._stage, self._layout, ", ".join(self._key)
        keys = f"(select {listed} from {self._new} union all select {listed} from {self._gone})"
        bounds = {
            name: stage.fetch(f"select min({stage.name(name)}), max({stage.name(name)}) from {keys}")[0]
            for name in self._batch.key
            if pa.types.is_integer(layout.schema.field(name).type) and name in self._table.schema().names
        }
        if len(files := list(self._table.files(bounds))) < 2:
            return files
        old = self._stage_files(files, self._batch.key)
        found = self._numbers_of(f"select distinct f from {old} o semi join {keys} n on {self._same('n')}", files)
        return [files[number] for number in found]

    def _numbers_of(self, sql: str, files: Sequence[Any]) -> list[int]:
        return sorted(number for (number,) in self._stage.fetch(sql)) if files else []

    def _stage_files(self, files: Iterable[Any], names: Sequence[str]) -> str:
        held = self._table.schema().names
        read = [name for name in names if name in held] or held[:1]
        batches = (
            self._layout.of_table(batch, names).append_column("_puppi_file", pa.repeat(number, len(batch)))
            for number, file in enumerate(files)
            for batch in self._table.read(file, read)
        )
        return self._stage.put(batches, names, f=pa.int64())[0]

    def _same(self, other: str) -> str:
        return " and ".join(f"o.{name} = {other}.{name}" for name in self._key)

    def _joined(self, old: str) -> str:
        gone = f"(select distinct * from {self._gone})"
        return f"{old} o left join {self._new} n on {self._same('n')} left join {gone} g on {self._same('g')}"

    def _inserted(self) -> str:
        return f"{self._new} n anti join {self._old} o on {self._same('n')}"

    def _differs(self) -> str:
        tests = []
        for column in self._layout.delivered.values():
            name = self._stage.name(column.name)
            tests.append(f"o.{name} is distinct from n.{name}")
            # Only their text tells -0.0 from 0.0.
            if column.holds("float"):
                zero = f"o.{name} = 0 and " * (column.type == "float")
                tests.append(f"({zero}o.{name}::text is distinct from n.{name}::text)")
        return f"({self._is_matched} and ({' or '.join(tests)}))"

    def _merged(self) -> str:
        """Select an old row as the merge leaves it. A column that Puppi has never delivered keeps its value."""
        names = {self._stage.name(name): name in self._layout.delivered for name in self._layout.schema.names}
        return ", ".join(
            f"case when {self._is_matched} then n.{name} else o.{name} end as {name}" if is_ours else f"o.{name}"
            for name, is_ours in names.items()
        )
