"""What a storage plugin implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from puppi.contracts.columns import DECIMAL_DIGITS, Column
from puppi.contracts.relations import in_commits, table_sql
from puppi.contracts.sql import quote
from puppi.contracts.tables import Commits, Dataset, Part, Table

if TYPE_CHECKING:
    import pyarrow as pa

_SQL_TYPES = {
    "string": "text",
    "integer": "bigint",
    "float": "double precision",
    "boolean": "boolean",
    "json": "json",
    "null": "text",
    "date": "date",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "binary": "bytea",
}


class StableName(NamedTuple):
    """The name that follows an asset's latest: `core/order` is `StableName("core", "order")`."""

    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


class Storage(ABC):
    """Holds one environment's datasets, and runs SQL over them in one session.

    Versions, deltas, checks and rollback are built on top, in SQL common to DuckDB and Postgres. One thread at a time
    uses a storage, and it drains each reader before the next call. Creating one must be cheap: connect on first use.
    """

    @abstractmethod
    def write(self, dataset: Dataset, rows: pa.RecordBatchReader) -> int:
        """Store all the rows durably, or none, and count them. Their schema is an `arrow_schema`."""

    def copy(self, dataset: Dataset, sql: str, columns: Sequence[Column]) -> int:
        """Like `write`, from a query that gives exactly `columns`. Override it to stay inside the SQL engine."""
        from puppi.contracts.arrow import conform_reader

        return self.write(dataset, conform_reader(self.query(sql), columns))

    def capture(self, dataset: Dataset, sql: str, params: Sequence[Any]) -> tuple[tuple[Column, ...], int] | None:
        """Store a user's query inside the SQL engine, and give its columns and row count.

        None declines, and the rows go through `query` and `write`.
        """
        return None

    @abstractmethod
    def is_select(self, sql: str, params: Sequence[Any] = ()) -> bool:
        """Whether `sql` is one query that only reads, and so may run later or inside another. Raise if it is wrong."""

    @abstractmethod
    def query(self, sql: str, params: Sequence[Any] = ()) -> pa.RecordBatchReader:
        """Run a statement with `$1` parameters, and stream its rows. JSON columns have Arrow's JSON type.

        A `number_field` becomes `integer` when its values fit one, and else `decimal`.
        """

    @abstractmethod
    def normalize(self, sql: str) -> tuple[str, tuple[Column, ...]]:
        """Wrap a view's query so that it gives Puppi's types exactly, and say which columns those are."""

    @abstractmethod
    def scan(self, part: Part) -> str:
        """A `from` item for the part's dataset. It may hold other commits too. Raise if the data is missing."""

    def condition(self, part: Part) -> str:
        """What picks a part's own commits out of its `scan`."""
        return in_commits(part.commits or ())

    @abstractmethod
    def exists(self, parts: Sequence[Part]) -> bool:
        """Whether all the data of these parts is still there."""

    @abstractmethod
    def fingerprint(self, columns: Sequence[Column]) -> str:
        """An expression that is equal for two rows only if all these columns are, nulls included."""

    @abstractmethod
    def checksum(self, columns: Sequence[Column]) -> str:
        """An aggregate expression for a text hash of the rows, which ignores their order and counts duplicates."""

    @abstractmethod
    def datasets(self) -> list[str]:
        """The names of all the datasets that this environment holds here, finished or not."""

    @abstractmethod
    def drop(self, dataset: str) -> None:
        """Remove a dataset, if it is there."""

    @abstractmethod
    def prune(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        """Remove from a shared dataset the commits outside `keep`, and count the pieces removed."""

    def compact(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        """Make the commits in `keep` quicker to read, and count the pieces merged.

        Others may be reading, so no row may change, and what this supersedes is left for `prune` to remove.
        """
        return 0

    def publish(self, name: StableName, table: Table | None) -> AbstractContextManager[object]:
        """Point a stable name at `table`, or remove it. Raise on entry to refuse; take effect on a clean exit."""
        return nullcontext()

    def query_names(self, sql: str, tables: Mapping[StableName, Table]) -> pa.RecordBatchReader | None:
        """Run a read-only query in which `schema.name` is each of `tables`. None has them copied elsewhere first."""
        return None

    def expose(self, name: str, sql: str) -> None:
        """Make a query readable, and never writable, under `name` for the rest of the session."""
        self.query(f"create or replace temporary view {quote(name)} as {sql}").read_all()

    def probe(self) -> str:
        """For `puppi doctor`: prove that the storage can be used, and say what it is. Raise if it cannot."""
        self.query("select 1").read_all()
        return "runs SQL"

    def sql_type(self, column: Column) -> str:
        return f"decimal({DECIMAL_DIGITS}, {column.scale})" if column.type == "decimal" else _SQL_TYPES[column.type]

    def null(self, column: Column) -> str:
        """A null of the column's type."""
        return f"cast(null as {self.sql_type(column)})"

    def select(self, table: Table) -> str:
        """A query for a table's rows."""
        return table_sql(self, table)

    def close(self) -> None:  # noqa: B027 - optional
        """End the session, and remove its temporary datasets."""
