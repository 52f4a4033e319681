"""An attempt's SQL session: its storages, the names of its inputs, and the datasets that it makes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import pyarrow as pa

from puppi.data.columns import LONG_SCALE, TYPES, Column, Field, portable
from puppi.data.declared import declared_column
from puppi.data.policy import TypePolicy, set_policy
from puppi.data.tables import Dataset, Part, Table, table_of
from puppi.errors import PuppiError, suggest
from puppi.project.enums import Role, Types
from puppi.project.manifest import Schema
from puppi.protocol.assignments import AttemptTask, Input, Purpose
from puppi.runtime.variables import VariableReads
from puppi.spi.connector import Environment
from puppi.spi.generation import ProjectFiles
from puppi.spi.queries import copy_table, first_row
from puppi.spi.sessions import Storages
from puppi.spi.storage import RemoteQuery, Storage, dialect_of, hash_taken, share_machine, supported_by
from puppi.sql.dialect import Dialect, quote
from puppi.sql.relations import input_sql, parts_sql, table_sql
from puppi.sql.tokens import tokenize

_MAX_NAME_BYTES = 63


class Session:
    """One attempt's use of its storages. Closing it drops the datasets that the attempt made and does not keep."""

    def __init__(self, task: AttemptTask, storages: Storages, environment: Environment, files: ProjectFiles) -> None:
        self.task, self.asset, self.scratch = task, task.asset, environment.scratch
        self.environment, self.files = environment, files
        self.reads = VariableReads(task, environment.name)
        # Held while the storage is in use, since a producer may have threads.
        self.lock = threading.RLock()
        # The table behind each name that SQL may use.
        self.exposed: dict[str, Table] = {}
        self._storages = storages
        self._numbers = itertools.count(1)
        self._made: list[str] = []
        # The `Storage.write_hash` of each dataset that a second session wrote.
        self.write_hashes: dict[str, str | None] = {}
        self._beside: dict[tuple[str, Role], Session] = {}
        self.policy = TypePolicy(self.asset.types is Types.NATIVE, self.supports)
        if (schema := self.asset.schema) and self.policy.native and self.asset.storage:
            self.asset = attrs.evolve(self.asset, schema=Schema(tuple(map(self._storable, schema.columns))))

    def supports(self, column: Column) -> bool:
        """Say whether the asset's storage holds a column's type."""
        if column.type in TYPES or self.asset.storage is None:
            return True
        # A watermark is text, a number or a moment.
        if self.asset.is_source and column.name == self.asset.cursor and column.type != "numeric":
            return False
        return supported_by(self._storages.get(self.asset.storage, self.asset.role))(column)

    def _storable(self, field: Field) -> Field:
        """Return a declared column as text or JSON if the storage lacks its type."""
        if self.supports(column := declared_column(field)):
            return field
        return attrs.evolve(field, type=portable(column).type + "|null" * field.nullable)

    @property
    def storage(self) -> Storage:
        """The session on the asset's own storage."""
        if self.asset.storage is None:
            raise PuppiError(f"{self.asset.key!r} has no storage to run SQL on. Give it `storage`.")
        set_policy(storage := self._storages.get(self.asset.storage, self.asset.role), self.policy)
        if self.task.crowd:
            share_machine(storage, self.task.crowd)
        return storage

    @functools.cached_property
    def dialect(self) -> Dialect:
        return dialect_of(self.storage)

    def reader(self, found: Input) -> Storage:
        """Return the session that reads an upstream. That is the asset's own, if it can."""
        own = [self.asset.role] if found.version.storage == self.asset.storage else []
        return self._storages.reader(found.version, *own, found.role)

    def second_storage(self) -> Storage:
        """Open another session on the asset's storage, for another thread. The caller closes it."""
        return self._storages.open(self.asset.storage or "", self.asset.role)

    def beside(self, found: Input) -> Session:
        """Return a session whose SQL runs on an upstream's storage. It makes only temporary datasets."""
        storage = found.version.storage
        if storage is None or storage == self.asset.storage:
            return self
        if (place := (storage, found.role)) not in self._beside:
            asset = attrs.evolve(self.asset, storage=storage, role=found.role, schema=None, cursor=None)
            other = Session(attrs.evolve(self.task, asset=asset), self._storages, self.environment, self.files)
            other._numbers, other.policy = self._numbers, TypePolicy()
            self._beside[place] = other
        return self._beside[place]

    def input(self, key: str) -> str:
        """Return the SQL name of an upstream."""
        if key not in self.task.inputs or self._is_for_checks(key):
            raise PuppiError(
                f"{self.asset.key!r} reads {key!r}, which the build did not see. "
                f"Add deps=[{key!r}] to its declaration.{suggest(key, self.asset.data_deps)}"
            )
        found = self.task.inputs[key]
        assert found.version.table
        return self.expose(f"@{key}", found.version.table, found)

    def _is_for_checks(self, key: str) -> bool:
        """Say whether a producer may not read an upstream, since a change in that would not run it again."""
        asset = self.asset
        as_before = asset.is_source and any(key in check.reads and not check.is_new for check in asset.checks)
        return key in asset.check_deps and not as_before

    def with_keys(self, sql: str) -> str:
        """Put `"@key"` in the place of each name that an input or its delta has in SQL."""
        keys = {_short_name(f"@{key}{end}"): f"@{key}" for key in self.task.inputs for end in ("", "+")}
        return "".join(quote(keys[token.name]) if token.name in keys else token.text for token in tokenize(sql))

    def expose(self, name: str, table: Table, of: Input | None = None) -> str:
        """Give a table a name in SQL. Rows `of` an upstream are copied over first, if this storage cannot read them."""
        name = _short_name(name)
        with self.lock:
            if name not in self.exposed:
                if of and (source := self.reader(of)) is not self.storage:
                    table = self._copied(table, source)
                self.storage.expose(name, input_sql(self.dialect, self.storage, table))
                self.exposed[name] = table
                self.warn_of_long_numbers(table.columns if of else ())
        return self.dialect.quote(name)

    def warn_of_long_numbers(self, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.scale == LONG_SCALE and self.dialect.computable("x", column) != "x":
                self.policy.warn(
                    f"Column {column.name!r} has numbers of over 38 digits. They are stored exactly, and SQL on this "
                    "storage sees them as floats. For exact arithmetic, round them where they come from."
                )

    def _copied(self, table: Table, source: Storage) -> Table:
        copy = copy_table(table, source, self.storage, self.dataset(temporary=True))
        for old, new in zip(table.columns, copy.columns, strict=True):
            if new.type in ("string", "json") and old.type != new.type:
                self.policy.warn(
                    f"Column {old.name!r} of an input is {old.base_type()}, and this storage has no type that holds "
                    f"its values, so SQL sees it as {new.type}."
                )
        return copy

    def dataset(self, *, temporary: bool = False, **fields: Any) -> Dataset:
        """Name a new dataset. All of a preview's are temporary."""
        name = f"{self.task.allocation.data_name}_{next(self._numbers)}"
        dataset = Dataset(name, temporary=temporary or self.task.purpose is Purpose.PREVIEW, **fields)
        if not dataset.temporary:
            self._made.append(name)
        return dataset

    def write(self, dataset: Dataset, rows: pa.RecordBatchReader, columns: Sequence[Column]) -> tuple[Table, int]:
        return table_of(dataset, columns), self.storage.write(dataset, rows)

    def copy(self, dataset: Dataset, sql: str, columns: Sequence[Column]) -> tuple[Table, int]:
        return table_of(dataset, columns), self.storage.copy(dataset, sql, columns)

    def stage(self, sql: str, columns: Sequence[Column]) -> tuple[Table, int]:
        """Store a query's rows in a temporary dataset, and count them."""
        return self.copy(self.dataset(temporary=True), sql, columns)

    def copy_from(
        self, dataset: Dataset, query: RemoteQuery, progress: Callable[[int], None]
    ) -> tuple[Table, int] | None:
        count = self.storage.copy_from(dataset, query, progress) if isinstance(self.storage, Storage) else None
        return None if count is None else (table_of(dataset, query.columns), count)

    def write_hash(self, table: Table) -> str | None:
        """Return the hash that was taken of a table of one dataset, as this attempt wrote it."""
        name = table.parts[0].dataset
        return self.write_hashes.get(name) or hash_taken(self.storage, name)

    def first_row(self, sql: str) -> list[Any]:
        return first_row(self.storage, sql)

    def count_rows(self, rows: str) -> int:
        """Count the rows of a `from` item, which a `where` may follow."""
        return int(self.first_row(f"select count(*) as n from {rows}")[0])

    def has_commit(self, dataset: str, commit: int) -> bool:
        return self.storage.exists([Part(dataset, (), ((commit, commit),))])

    def relation(self, table: Table) -> str:
        """Return a `from` item for a table's current rows."""
        return f"({self.storage.select(table)})"

    def table_sql(self, table: Table, extra: Sequence[Column]) -> str:
        return table_sql(self.dialect, self.storage, table, extra)

    def parts_sql(self, parts: Sequence[Part], columns: Sequence[Column], *, only_replacements: bool = False) -> str:
        return parts_sql(self.dialect, self.storage, parts, columns, only_replacements=only_replacements)

    def close(self, keep: set[str]) -> None:
        """Drop the datasets that the attempt made but does not need. Whatever a fault leaves, gc removes later."""
        with contextlib.suppress(Exception):
            for name in self._made:
                if name not in keep:
                    self.storage.drop(name)
        with contextlib.suppress(Exception):
            self._storages.close()


def _short_name(name: str) -> str:
    if len(name.encode()) <= _MAX_NAME_BYTES:
        return name
    return name.encode()[:50].decode(errors="ignore") + hashlib.sha256(name.encode()).hexdigest()[:12]
