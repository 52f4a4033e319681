"""An attempt's SQL session: its storages, the names of its inputs, and the datasets that it makes."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from puppi.contracts.arrow import conform_reader
from puppi.contracts.attempts import Assignment, Version
from puppi.contracts.columns import Column
from puppi.contracts.errors import PuppiError, suggest
from puppi.contracts.reading import first_row
from puppi.contracts.sql import quote
from puppi.contracts.storage import Storage
from puppi.contracts.tables import Dataset, Part, Table
from puppi.runtime.results import Result

_MAX_NAME_BYTES = 63


class Session:
    def __init__(self, assignment: Assignment, open_storage: Callable[[str], Storage]) -> None:
        self.assignment = assignment
        self.scratch = assignment.environment.scratch
        self.lock = threading.RLock()
        # The table behind each name that SQL may use.
        self.exposed: dict[str, Table] = {}
        self._open_storage = open_storage
        self._storages: dict[str, Storage] = {}
        self._waiting: dict[int, Result] = {}
        self._numbers = itertools.count(1)
        self._made: list[str] = []

    @property
    def storage(self) -> Storage:
        return self.storage_named(self.assignment.asset.storage)

    def storage_named(self, name: str | None) -> Storage:
        if name is None:
            raise PuppiError(f"{self.assignment.asset.key!r} has no storage to run SQL on. Give it `storage`.")
        if name not in self._storages:
            self._storages[name] = self._open_storage(name)
        return self._storages[name]

    def second_storage(self) -> Storage:
        """Another session on the asset's storage, for another thread. The caller closes it."""
        return self._open_storage(self.assignment.asset.storage or "")

    def query(self, sql: str, params: Sequence[Any] | None = None) -> Result:
        if not isinstance(sql, str) or isinstance(params, str | bytes | Mapping):
            raise PuppiError("ctx.query takes SQL text, and a list of the values for $1, $2 and so on.")
        result = Result(self, sql, list(params or ()))
        with self.lock:
            if self.storage.is_select(sql, result.params):
                self._waiting[id(result)] = result
            else:
                self.run_waiting()
                result.spool()
        return result

    def run_waiting(self) -> None:
        """Run the selects that nobody has read yet, before anything can change what they see."""
        for result in list(self._waiting.values()):
            result.spool()

    def forget(self, result: Result) -> None:
        self._waiting.pop(id(result), None)

    def one(self, sql: str) -> list[Any]:
        return first_row(self.storage, sql)

    def input(self, key: str) -> str:
        if key not in self.assignment.inputs:
            raise PuppiError(
                f"{self.assignment.asset.key!r} reads {key!r}, which the build did not see. "
                f"Add deps=[{key!r}] to its declaration.{suggest(key, self.assignment.inputs)}"
            )
        return self.bring(f"@{key}", self.assignment.inputs[key].version)

    def bring(self, name: str, version: Version) -> str:
        """Give a version's rows a name here, streaming them over if they live on another storage."""
        assert version.table
        if len(name.encode()) > _MAX_NAME_BYTES:
            name = name.encode()[:50].decode(errors="ignore") + hashlib.sha256(name.encode()).hexdigest()[:12]
        with self.lock:
            if name not in self.exposed:
                table = version.table
                if version.storage != self.assignment.asset.storage:
                    table = self.transfer(table, self.storage_named(version.storage), self.dataset(temporary=True))[0]
                self.storage.expose(name, self.storage.select(table))
                self.exposed[name] = table
        return quote(name)

    def dataset(self, *, temporary: bool = False, **fields: Any) -> Dataset:
        """A new dataset. A preview's are all temporary."""
        name = f"{self.assignment.data_name}_{next(self._numbers)}"
        dataset = Dataset(name, temporary=temporary or self.assignment.purpose == "preview", **fields)
        if not dataset.temporary:
            self._made.append(name)
        return dataset

    def write(self, dataset: Dataset, rows: pa.RecordBatchReader, columns: Sequence[Column]) -> tuple[Table, int]:
        return table_of(dataset, columns), self.storage.write(dataset, rows)

    def copy(self, dataset: Dataset, sql: str, columns: Sequence[Column]) -> tuple[Table, int]:
        return table_of(dataset, columns), self.storage.copy(dataset, sql, columns)

    def transfer(self, table: Table, source: Storage, dataset: Dataset) -> tuple[Table, int]:
        sql = source.select(table)
        if source is self.storage:
            return self.copy(dataset, sql, table.columns)
        return self.write(dataset, conform_reader(source.query(sql), table.columns), table.columns)

    def holds(self, dataset: str, commit: int) -> bool:
        return self.storage.exists([Part(dataset, (), ((commit, commit),))])

    def relation(self, table: Table) -> str:
        return f"({self.storage.select(table)})"

    def close(self, keep: set[str]) -> None:
        """Drop what the attempt made but does not need. Whatever a fault leaves behind, gc removes later."""
        with contextlib.suppress(Exception):
            for name in self._made:
                if name not in keep:
                    self.storage.drop(name)
        for storage in self._storages.values():
            with contextlib.suppress(Exception):
                storage.close()


def table_of(dataset: Dataset, columns: Sequence[Column]) -> Table:
    """What one write put in a dataset."""
    part = Part(dataset.name, tuple(columns), dataset.commits and (dataset.commits,), dataset.temporary)
    return Table(tuple(column for column in columns if not column.hidden), (part,))
