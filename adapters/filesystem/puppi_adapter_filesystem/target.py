"""A destination that is one file.

Beside it, `.puppi-targets/` holds the same rows as Parquet, so that appends and merges never parse text back, and
numbered receipts. Creating the next receipt is the commit. The file is then moved into place, by whoever comes first.
"""

from __future__ import annotations

import hashlib
import logging
import re
import uuid
from pathlib import Path
from typing import Any

from puppi import PuppiError, TransientError
from puppi.plugin import (
    Address,
    Batch,
    Column,
    Connection,
    Dataset,
    Drift,
    Environment,
    Owner,
    Part,
    Receipt,
    Target,
    WriteMode,
    check_owner,
    check_widening,
    projection,
    quote,
    refuse_newer,
    same_key,
    widen_columns,
)
from puppi_adapter_filesystem.dialect import DIALECT, without_trailing_zeros
from puppi_adapter_filesystem.drift import file_drift
from puppi_adapter_filesystem.duck import DuckSession
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.formats import choose_format, file_supports, keep_rows, looks_like_formula, write_file
from puppi_adapter_filesystem.storage import ParquetStorage, read_parquet, scratch_path

FORMAT = 1
_RECEIPT = re.compile(r"(\d+)\.json")
_FIELDS = {"format", "owner", "environment", "asset", "attempt", "content", "rows", "columns", "file"}
_log = logging.getLogger("puppi.filesystem")


class FileTarget(Target):
    """A target that is one file in a `Folder`, in Parquet, CSV or JSON Lines.

    The file is `address.path`, or else is named after the destination. Each delivery writes it again whole. Its
    receipts, and a copy of its rows, are kept in the folder's `.puppi-targets/`.
    """

    def __init__(self, folder: Folder, connection: Connection, address: Address, environment: Environment) -> None:
        if address.table:
            raise PuppiError(f"Connection {connection.name!r} holds files. Give the destination `path`, not `table`.")
        self._folder, self._connection, self._address, self._environment = folder, connection, address, environment
        self._format, suffix = choose_format(address.format, address.path)
        schema, name = address.stable_name
        self._path = Path(address.path or f"{environment.name}_{schema}/{name}.{suffix}").as_posix()
        self._control = (
            f".puppi-targets/{Path(self._path).name[:60]}-{hashlib.sha256(self._path.encode()).hexdigest()[:12]}"
        )
        self._storage = ParquetStorage(folder, connection, environment)
        self._duck = DuckSession(folder, scratch_path(environment))

    def __str__(self) -> str:
        return self._folder.url(self._path)

    def receipt(self) -> Receipt | None:
        return _receipt_of(self._current()[1])

    def drift(self) -> Drift:
        if (last := self._current()[1]) is None:
            return Drift()
        # The kept rows have intervals in another form than the file, so those cannot be compared.
        names = [column[0] for column in last["columns"] if not Column(*column).holds("interval")]
        return file_drift(self._folder, self._path, last.get("written_as", self._format), names, last["rows"])

    def supports_type(self, column: Column) -> bool:
        last = self._current()[1]
        return file_supports(column, last["columns"] if last else ())

    def supports_deletes(self) -> bool:
        # A subclass with a `deliver` of its own may know nothing of `Batch.deleted`.
        return type(self).deliver is FileTarget.deliver

    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        self._connection.expect_writable()
        number, last = self._current()
        if _receipt_of(last) != expected:
            raise self._conflict()
        if last is None and self._folder.exists(self._path) and batch.write != WriteMode.REPLACE:
            raise PuppiError(
                f"{self} holds rows that Puppi has no record of, so it cannot {batch.write} to it. "
                f"Move it away, or overwrite it with `puppi run {self._address.asset} --full-refresh`."
            )
        sql, columns = self._combine(batch, last)
        stem = f"{number + 1}.{uuid.uuid4().hex[:12]}"
        rows, file = f"{self._control}/{stem}.parquet", f"{self._control}/{stem}.file"
        try:
            self._write(sql, columns, rows, file)
        except BaseException:
            self._folder.remove(rows)
            raise
        record = {
            "format": FORMAT,
            "owner": self._environment.id,
            "environment": self._environment.name,
            "asset": self._address.asset,
            "attempt": receipt.attempt,
            "content": receipt.content,
            "rows": rows,
            "columns": [[column.name, column.type, column.scale] for column in columns],
            "file": file,
            "written_as": self._format,
        }
        # A receipt that was long since cleared away can be created again, so being the highest is checked too.
        if (
            not self._folder.create_json(f"{self._control}/{number + 1}.json", record)
            or self._last_receipt_number() != number + 1
        ):
            raise self._conflict()
        self._folder.move(file, self._path)
        for name in self._folder.entries(self._control):
            # A draft has no number. Another program's file, such as `desktop.ini`, is left alone.
            first, is_current = name.partition(".")[0] or "0", name.startswith(stem) or name == f"{number + 1}.json"
            if not is_current and first.isdecimal() and int(first) <= number + 1:
                self._folder.remove(f"{self._control}/{name}")

    def close(self) -> None:
        self._storage.close()
        self._duck.close()

    def _last_receipt_number(self) -> int:
        return max(
            (int(m[1]) for name in self._folder.entries(self._control) if (m := _RECEIPT.fullmatch(name))), default=0
        )

    def _current(self) -> tuple[int, dict[str, Any] | None]:
        """Return the last receipt's number, and its record if the file is still there."""
        number = self._last_receipt_number()
        last = self._folder.read_json(f"{self._control}/{number}.json", _FIELDS) if number else None
        if last:
            refuse_newer(f"The receipt of {self}", last.get("format"), FORMAT)
            if last["owner"] == self._environment.id and self._folder.exists(last["file"]):
                self._folder.move(last["file"], self._path)
        if not self._folder.exists(self._path):
            return number, None
        owner = Owner(last["owner"], last["environment"], last["asset"]) if last else None
        check_owner(self, owner, self._address, self._environment, field="path", to_adopt="delete the file")
        return number, last

    def _combine(self, batch: Batch, last: dict[str, Any] | None) -> tuple[str, tuple[Column, ...]]:
        """Build the query for the rows that the file will hold after a batch, and return it with its columns."""
        storage, columns = self._storage, batch.columns
        new, count = "(select 1 where false)", 0
        if columns:
            count = storage.write(Dataset("batch", temporary=True), batch.rows())
            new = storage.scan(Part("batch", columns, temporary=True))
        held = tuple(Column(name, kind, scale) for name, kind, scale in last["columns"]) if last else ()
        if last is None or not held or batch.write == WriteMode.REPLACE or batch.delete_missing:
            return f"select {projection(storage, columns, columns or held)} from {new} n", columns or held
        remedy = f"Convert it upstream, or start the file again with `puppi run {self._address.asset} --full-refresh`."
        if not self._folder.exists(last["rows"]):
            raise PuppiError(f"{self._folder.url(last['rows'])}, which holds the rows of {self}, is gone. {remedy}")
        if batch.deleted and not count:
            # The type of a `numeric` follows its values, and a batch of deletes alone has none.
            columns = tuple(column for column in columns if column.name not in {each.name for each in held})
        old, wide = read_parquet(self._folder, [last["rows"]], held), widen_columns(held, columns, remedy)
        check_widening(storage, old, held, wide, remedy)
        check_widening(storage, new, columns, wide, remedy)
        old, new = (
            f"select {projection(storage, have, wide)} from {rows} r" for have, rows in ((held, old), (columns, new))
        )
        if batch.write == WriteMode.MERGE and count:
            old = (
                f"select * from ({old}) o where not exists (select 1 from ({new}) n where "
                f"{same_key(batch.key, 'n', 'o')})"
            )
        if batch.deleted:
            old = self._without(batch.deleted, old, wide)
        return f"{old} union all {new}", wide

    def _without(self, deleted: Batch, rows: str, columns: tuple[Column, ...]) -> str:
        """Build the query for the rows whose keys are not deleted."""
        self._storage.write(Dataset("deleted", temporary=True), deleted.rows())
        keys = self._storage.scan(Part("deleted", deleted.columns, temporary=True))
        held = {column.name: column for column in columns}
        same = " and ".join(_same_value(held[column.name], column) for column in deleted.columns)
        return f"select * from ({rows}) o where not exists (select 1 from {keys} d where {same})"

    def _write(self, sql: str, columns: tuple[Column, ...], rows: str, file: str) -> None:
        scratch, name = self._environment.scratch, self._format
        if not columns:
            sql = "select null as _empty where false"
        with self._folder.writing(rows, scratch) as kept, self._folder.writing(file, scratch) as shown:
            keep_rows(self._duck, sql, columns, kept)
            relation = read_parquet(Folder(str(Path(kept).parent)), [Path(kept).name], columns)
            if columns or name == "parquet":
                write_file(self._duck, name, relation, columns, shown)
            else:
                Path(shown).touch()
            texts = [looks_like_formula(quote(column.name)) for column in columns if column.type == "string"]
            if (
                name == "csv"
                and texts
                and self._duck.execute(f"select 1 from {relation} where {' or '.join(texts)} limit 1")
            ):
                _log.warning(
                    "In %s, text that a spreadsheet would run as a formula starts with an added apostrophe. "
                    'For a file that programs read, use format="csv-verbatim".',
                    self._path,
                )

    def _conflict(self) -> TransientError:
        return TransientError(f"Another delivery reached {self} first, so this one wrote nothing.")


def _same_value(held: Column, deleted: Column) -> str:
    """Build the condition that a column is exactly equal in a row `o` and a deleted key `d`, whatever its types."""
    old, gone = f"o.{quote(held.name)}", f"d.{quote(held.name)}"
    if held == deleted:
        return f"{old} = {gone}"
    if "json" in (held.type, deleted.type):
        # A `numeric` comes in the type that each batch's values need, which for the longest is JSON.
        texts = (
            f"{v} ->> '$'" if c.type == "json" else f"cast({v} as text)" for v, c in ((old, held), (gone, deleted))
        )
        return " = ".join(map(without_trailing_zeros, texts))
    there, back = DIALECT.sql_type(held), DIALECT.sql_type(deleted)
    return f"{old} = try_cast({gone} as {there}) and try_cast({old} as {back}) = {gone}"


def _receipt_of(record: dict[str, Any] | None) -> Receipt | None:
    return Receipt(record["attempt"], record["content"], record["asset"]) if record else None
