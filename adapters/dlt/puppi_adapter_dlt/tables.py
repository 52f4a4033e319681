"""Picks one table's records out of what a resource yields, and writes them under the hints of the moment."""

from __future__ import annotations

import contextlib
from typing import Any

import pyarrow as pa
from dlt.extract import DltResource, DltSource
from dlt.extract.extractors import ImportFileMeta, _to_arrow_table
from dlt.extract.hints import HintsMeta
from dlt.extract.items import DataItemWithMeta, TableNameMeta
from dlt.extract.utils import get_data_item_format

from puppi import Ctx, PuppiError
from puppi_adapter_dlt.hints import Disposition, Hints, Strategy, read_hints, table_name
from puppi_adapter_dlt.merging import Merger
from puppi_adapter_dlt.records import Shaper, rows_of


class TableWriter:
    """The writer of an asset's rows from the items of its resource.

    `table` chooses among the tables that the resource sends records to. `declared` are the hints that the build saw,
    or None if the asset is deferred, and so takes its disposition from the run.
    """

    def __init__(
        self,
        ctx: Ctx,
        source: DltSource,
        resource: DltResource,
        table: str | None,
        declared: Hints | None,
        stack: contextlib.ExitStack,
    ) -> None:
        self._ctx, self._source, self._resource, self._stack = ctx, source, resource, stack
        self._table, self._declared = table, declared
        self._merger: Merger | None = None
        self._last_hints: Any = None
        self._others: set[str] = set()
        self.has_records = False
        self.hints: Hints
        self._read_hints()
        self._read_from: object = None
        self._name = table_name(table or str(resource.table_name))

    def write(self, item: Any) -> None:
        """Take one item of the resource, which may come with a table's name or with hints."""
        resource, meta = self._resource, None
        if type(item) is DataItemWithMeta:
            item, meta = item.data, self._apply(item.meta)
        # The resource may also have changed its hints or its schema through `dlt.current`.
        if resource._hints is not self._read_from:
            self._read_hints()
        if route := resource._table_name_hint_fun:
            item = [each for each in (item if isinstance(item, list) else [item]) if self._is_ours(route(each))]
        elif not self._is_ours(meta.table_name if isinstance(meta, TableNameMeta) else str(resource.table_name)):
            return
        if item is None or (isinstance(item, list) and not item):
            return
        self.has_records = True
        first = item[0] if isinstance(item, list) else item
        form = "object" if type(first) is dict else get_data_item_format(item)
        if form == "object":
            self._started().write(rows_of(item), self._shaper)
        elif form == "arrow":
            for frame in item if isinstance(item, list) else [item]:
                self._write_arrow(_to_arrow_table(frame))
        else:
            raise PuppiError("It yields a dlt Relation, which only dlt's destination can run. Write it as a model.")

    def finish(self) -> None:
        if self._merger or self.hints.disposition.strategy is Strategy.REPLACE:
            self._started().finish()
        else:
            self._emit_columns()
        if self._others and not self.has_records:
            listed = ", ".join(sorted(self._others))
            self._ctx.log(f"No record was for the table {self._table!r}. There were some for: {listed}.", "warn")

    def _apply(self, meta: Any) -> Any:
        """Take in the hints that come with an item, and return its mark of a table, if it has one."""
        if isinstance(meta, ImportFileMeta):
            raise PuppiError("Puppi cannot honour `with_file_import`. Yield the file's rows, or use Puppi's files().")
        if not isinstance(meta, HintsMeta) or not meta.hints:
            return meta
        # A resource may send the same hints with every record.
        if (given := (meta.hints, meta.create_table_variant)) != self._last_hints:
            self._last_hints = (self._resource._clone_hints(meta.hints), meta.create_table_variant)
            self._resource.merge_hints(*given)
            self._read_hints()
        return TableNameMeta(meta.hints["table_name"]) if meta.create_table_variant else None  # type: ignore[arg-type]

    def _read_hints(self) -> None:
        hints = read_hints(self._source, self._resource, self._table)
        checked = self._declared.unique if self._declared else ()
        if unchecked := [name for name in hints.unique if name not in checked]:
            raise PuppiError(
                f"Puppi cannot honour the hint `unique` on {unchecked[0]!r}, since the build did not see it. "
                'Turn it off with apply_hints, and give the asset check("unique", columns=[...]).'
            )
        if self._merger:
            self._expect(self.hints.disposition, hints.disposition, "Send the hints before the first record.")
        self.hints, self._shaper = hints, Shaper(hints)
        if self._merger:
            self._emit_columns()
        self._read_from = self._resource._hints
        self._resend_ties()

    def _resend_ties(self) -> None:
        """Have `incremental` pass the records on its last value, if merging them again does no harm.

        dlt would keep a hash of each one's key, and so drop a record that has changed while its cursor has not.
        """
        resource, disposition = self._resource, self.hints.disposition
        # Sent again without the rest of their load, they would replace a whole group, or a row that outranked them.
        # And they count toward a limit, which they might use up in every run.
        harmful = disposition.group or disposition.order or resource.limit
        if resource.incremental and disposition.strategy is Strategy.MERGE and disposition.key and not harmful:
            resource.incremental.set_deduplication_key((), from_hints=True)

    def _started(self) -> Merger:
        """Settle the disposition, which hints may change until the first record."""
        if self._merger is None:
            hints, declared = self.hints, self._declared
            if declared:
                self._expect(declared.disposition, hints.disposition, "Declare it with deferred=True.")
            else:
                self._adopt(hints.disposition)
            step: Any = self._resource.incremental
            self._merger = Merger(self._ctx, hints.disposition, getattr(step, "incremental", step), self._stack)
            self._emit_columns()
        return self._merger

    def _emit_columns(self) -> None:
        if (empty := self._shaper.empty_table()) is not None:
            self._ctx.emit(empty)

    def _adopt(self, disposition: Disposition) -> None:
        ctx = self._ctx
        if disposition.strategy is Strategy.SKIP:
            raise PuppiError("Its write disposition is `skip`, so it has no rows. Remove the asset.")
        if ctx.primary_key and not disposition.key:
            raise PuppiError(
                f"It was merged by ({', '.join(ctx.primary_key)}), and is now written with `{disposition}`. "
                "Put that back, or start again with --full-refresh."
            )
        if disposition.strategy is Strategy.REPLACE:
            ctx.truncate()
        if disposition.key:
            ctx.primary_key = disposition.key

    def _expect(self, before: Disposition, now: Disposition, remedy: str) -> None:
        if before != now:
            raise PuppiError(f"Its hints were `{before}`, and became `{now}` as it ran. {remedy}")

    def _is_ours(self, table: str) -> bool:
        if (name := table_name(table)) == self._name:
            return True
        if self._table is None:
            raise PuppiError(
                f"It sends records to the table {table!r}, and an asset is one table. Declare each with "
                f"resource(..., table={table!r})."
            )
        if len(self._others) < 20:
            self._others.add(name)
        return False

    def _write_arrow(self, frame: Any) -> None:
        if self._resource.validator:
            raise PuppiError("Puppi cannot honour pydantic `columns` on Arrow data. Give the asset `schema=` instead.")
        table = frame if isinstance(frame, pa.Table) else pa.Table.from_batches([frame])
        self._started().write_arrow(table, self._shaper)
