"""The `ctx` that producers and check functions receive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, overload

from puppi.project.partitions import Partition
from puppi.spi.ledger import Ledger

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

Row = TypeVar("Row")
Level = Literal["debug", "info", "warn", "error"]


class QueryResult(Protocol[Row]):
    """The rows of a query. Iterating keeps memory bounded; the other forms load them all."""

    def __iter__(self) -> Iterator[Row]: ...

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...

    @property
    def rows(self) -> list[Row]: ...

    def arrow(self) -> pa.Table: ...

    def df(self) -> pd.DataFrame: ...

    def polars(self) -> pl.DataFrame: ...


class Telemetry(Protocol):
    """Spans, events and gauges for the attempt's trace, which is kept in the engine's state."""

    def span(self, name: str, /, **attributes: Any) -> AbstractContextManager[None]: ...

    def event(self, name: str, /, **attributes: Any) -> None: ...

    def gauge(self, name: str, value: float, /, **attributes: Any) -> None: ...


class Ctx(Protocol):
    """The context that a producer is called with."""

    def input(self, key: Any) -> str:
        """Return an upstream's name for SQL, pinned to one version for the attempt. The call makes the dependency."""

    def delta(self, key: Any) -> str:
        """Return a name for SQL of the rows that the cursor upstream has gained or changed since it was last read."""

    @overload
    def query(
        self, sql: str, params: Sequence[Any] | None = None, row_type: None = None
    ) -> QueryResult[dict[str, Any]]: ...

    @overload
    def query(self, sql: str, params: Sequence[Any] | None, row_type: type[Row]) -> QueryResult[Row]: ...

    @overload
    def query(self, sql: str, *, row_type: type[Row]) -> QueryResult[Row]: ...

    def query(self, sql: str, params: Sequence[Any] | None = None, row_type: Any = None) -> QueryResult[Any]:
        """Run SQL on the asset's storage, with `$1` parameters. `row_type` only informs the type checker."""

    def emit(self, rows: Any) -> None:
        """Add dicts, schema objects, a query result or any Arrow stream to this materialization."""

    def keep_latest(self) -> bool:
        """Say that the rows are those of the latest, so that the attempt is `unchanged`. Emit nothing then.

        It returns False if they must be emitted all the same: the run is forced or reads again from `--since`, the
        definition has changed, or the latest is missing.
        """

    def discard(self, column: str, values: Any) -> None:
        """Leave out of an append source's new version the stored rows whose `column` is one of `values`."""

    def delete(self, keys: Any) -> None:
        """Remove the rows with these primary keys: values, tuples, dicts, a query result or Arrow data.

        A key that is absent is no change. Of a delete and an emit of one key, the later call wins.
        """

    def keep_only(self, keys: Any) -> None:
        """Remove the stored rows whose keys are neither emitted nor given to some call of this. See `delete`."""

    def truncate(self) -> None:
        """Remove every row, stored or emitted so far. A stored row that is then emitted as it was is no change."""

    def replace_by(self, columns: str | Sequence[str]) -> None:
        """Have a history model's emitted rows replace the stored ones that agree with one of them in these columns."""

    def connection(self, name: Any) -> Any:
        """Return the client of a connection, which is opened once for the attempt."""

    def var(self, name: str) -> Any:
        """Return the value of one of the project's `vars`. The asset is stale once that changes."""

    def checkpoint(self, state: Any) -> None:
        """Make the rows emitted so far durable, with JSON `state` for a retry to resume from."""

    def process_pages(
        self,
        *,
        fetch: Callable[[Any], tuple[Any, Any]],
        transform: Callable[[Any], Any] | None = None,
        write: Callable[[Any], object] | None = None,
    ) -> None:
        """Loop over `fetch(cursor) -> (records, next_cursor)`, with a checkpoint after each page."""

    def log(self, message: object, level: Level = "info") -> None: ...

    @property
    def checkpoint_state(self) -> Any:
        """The state of the last checkpoint, or None."""

    @property
    def cursor(self) -> str | None:
        """The asset's `cursor`, as it was declared."""

    @property
    def primary_key(self) -> tuple[str, ...]:
        """The columns of the asset's `primary_key`. The producer of a source with `finds_key` sets it."""

    @primary_key.setter
    def primary_key(self, value: Sequence[str]) -> None: ...

    @property
    def this(self) -> str | None:
        """The name for SQL of the asset's own rows as the attempt found them, or None on a full build."""

    @property
    def environment(self) -> str:
        """The name of the environment or the preview. A version that has read it is not adopted by a promotion."""

    @property
    def cursor_from(self) -> Any:
        """Where an append source resumes, or the watermark that an incremental model last consumed."""

    @property
    def state(self) -> dict[str, Any]:
        """A source's own JSON bookkeeping, published and rolled back with its materialization."""

    @state.setter
    def state(self, value: dict[str, Any]) -> None: ...

    @property
    def ledger(self) -> Ledger:
        """An append source's bookkeeping that is too large for `state`."""

    @property
    def telemetry(self) -> Telemetry: ...

    @property
    def partition(self) -> Partition | None: ...


class CheckCtx(Protocol):
    """The context that a check function is called with."""

    @property
    def rows(self) -> Iterable[dict[str, Any]]:
        """The table's rows, read as you iterate."""

    @property
    def output(self) -> str:
        """The SQL name of the whole table, as it would be published."""

    @property
    def partition(self) -> Partition | None: ...

    def input(self, key: Any) -> str:
        """Return the SQL name of another asset. A key that is computed must be in the check's `deps`."""

    def var(self, name: str) -> Any:
        """Return the value of one of the project's `vars`. The asset is stale once that changes."""

    @property
    def environment(self) -> str:
        """The name of the environment or the preview. A version that has read it is not adopted by a promotion."""

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]: ...

    def log(self, message: object, level: Level = "info") -> None: ...
