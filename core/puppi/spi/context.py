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

    def __iter__(self) -> Iterator[Row]:
        """Yield the rows as dicts, by column name, with only a few in memory at a time."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows by Arrow's PyCapsule interface, for any library that takes an Arrow stream."""

    @property
    def rows(self) -> list[Row]:
        """All the rows, as a list of dicts."""

    def arrow(self) -> pa.Table:
        """Return all the rows as a pyarrow table."""

    def df(self) -> pd.DataFrame:
        """Return all the rows as a pandas data frame, with Arrow-backed columns. It needs pandas."""

    def polars(self) -> pl.DataFrame:
        """Return all the rows as a polars data frame. It needs polars."""


class Telemetry(Protocol):
    """Spans, events and gauges for the attempt's trace, which is kept in the engine's state."""

    def span(self, name: str, /, **attributes: Any) -> AbstractContextManager[None]:
        """Time a `with` block, and record whether it raised. Spans may be nested."""

    def event(self, name: str, /, **attributes: Any) -> None:
        """Record that something has happened."""

    def gauge(self, name: str, value: float, /, **attributes: Any) -> None:
        """Record a measurement."""


class Ctx(Protocol):
    """The context that a producer is called with: its inputs and connections, and the way to emit its rows.

    It lasts for one attempt. `input` and `delta` take an asset's key, the declared asset, or its decorated function.
    """

    def input(self, key: Any) -> str:
        """Return an upstream's name for SQL, pinned to one version for the attempt. The call makes the dependency."""

    def delta(self, key: Any) -> str:
        """Return a name for SQL of the rows that an upstream has gained or changed since the model last read it.

        `key` must be the model's `cursor`. On a full rebuild the rows are the whole upstream. With `replace_by`, they
        are all the current rows of each group that a change has touched.
        """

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
        """Add rows to this version: dicts, schema objects, a query result, or any Arrow stream such as a data frame.

        It may be called many times, and memory stays bounded. If it raises, the rows before the fault stay added.
        """

    def keep_latest(self) -> bool:
        """Say that the rows are those of the latest, so that the attempt is `unchanged`. Emit nothing then.

        It returns False if they must be emitted all the same: the run is forced or reads again from `--since`, the
        definition has changed, or the latest is missing.
        """

    def discard(self, column: str, values: Any) -> None:
        """Leave out of an append source's new version the stored rows whose `column` is one of `values`.

        `values` is one value or several, and None matches null. It rewrites the table.
        """

    def delete(self, keys: Any) -> None:
        """Remove the rows with these primary keys: values, tuples, dicts, a query result or Arrow data.

        It is for an append source or an incremental model. A key that is absent is no change. Of a delete and an emit
        of one key, the later call wins.
        """

    def keep_only(self, keys: Any) -> None:
        """Remove the stored rows whose keys are neither emitted nor given to some call of this.

        It takes `keys` as `delete` does. No checkpoint may follow.
        """

    def truncate(self) -> None:
        """Remove every row of an append source or an incremental model, whether stored or emitted so far.

        A stored row that is then emitted as it was is no change.
        """

    def replace_by(self, columns: str | Sequence[str]) -> None:
        """Have a history model's emitted rows replace the stored ones that agree with one of them in these columns."""

    def connection(self, name: Any) -> Any:
        """Return the client of the connection with this name. It is opened once for the attempt, and closed after."""

    def var(self, name: str) -> Any:
        """Return the value of one of the project's `vars`. The asset is stale once that changes."""

    def checkpoint(self, state: Any) -> None:
        """Make the rows and the deletes so far durable, with some JSON `state` to resume from.

        After a failure or a kill, the next attempt starts with those rows, and finds `state` in `checkpoint_state`.
        Only one with the same code and inputs resumes.
        """

    def process_pages(
        self,
        *,
        fetch: Callable[[Any], tuple[Any, Any]],
        transform: Callable[[Any], Any] | None = None,
        write: Callable[[Any], object] | None = None,
    ) -> None:
        """Read a paged API to its end, with a checkpoint after each page.

        `fetch(cursor)` returns `(records, next_cursor)`. Cursors are JSON, and start and end with None. One that
        repeats is an error. Each page's records go through `transform`, if that is given, and then to `write`, which
        defaults to `emit`.
        """

    def log(self, message: object, level: Level = "info") -> None:
        """Add a line to the attempt's log, at the level `debug`, `info`, `warn` or `error`. Secrets are masked."""

    @property
    def checkpoint_state(self) -> Any:
        """The `state` that was last given to `checkpoint`, by this attempt or the one that it resumes, or None."""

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
        """Where an append source resumes, or the watermark that an incremental model last consumed.

        For a source it is the watermark less `lookback`, and on a full load `cursor_start` or None. Read from it
        inclusively, with `>=`.
        """

    @property
    def state(self) -> dict[str, Any]:
        """A source's own JSON bookkeeping, published and rolled back with its materialization."""

    @state.setter
    def state(self, value: dict[str, Any]) -> None: ...

    @property
    def ledger(self) -> Ledger:
        """An append source's bookkeeping that is too large for `state`."""

    @property
    def telemetry(self) -> Telemetry:
        """The attempt's trace, with `span(name)` for a `with`, `event(name)` and `gauge(name, value)`.

        Each also takes keyword attributes.
        """

    @property
    def partition(self) -> Partition | None:
        """The partition that the attempt builds. It is None if the asset has none, or if its rows are split by key."""


class CheckCtx(Protocol):
    """The context that a check function is called with. The function returns a bool or a `CheckResult`."""

    @property
    def rows(self) -> Iterable[dict[str, Any]]:
        """The table's rows, read as you iterate."""

    @property
    def output(self) -> str:
        """The SQL name of the whole table, as it would be published."""

    @property
    def partition(self) -> Partition | None:
        """The partition under check, if the asset has any."""

    def input(self, key: Any) -> str:
        """Return the SQL name of another asset. A key that is computed must be in the check's `deps`."""

    def var(self, name: str) -> Any:
        """Return the value of one of the project's `vars`. The asset is stale once that changes."""

    @property
    def environment(self) -> str:
        """The name of the environment or the preview. A version that has read it is not adopted by a promotion."""

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Run SQL on the storage that has `output`, with `$1` parameters, and return its rows."""

    def log(self, message: object, level: Level = "info") -> None:
        """Add a line to the attempt's log, at the level `debug`, `info`, `warn` or `error`. Secrets are masked."""
