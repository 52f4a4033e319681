"""The results of `ctx.query`, and of connectors' queries."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from puppi.data.arrow import normalize_batch, normalized
from puppi.data.values import to_rows, to_values
from puppi.errors import PuppiError
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_ROWS_AT_ONCE = 2000


class _Spooled(ABC):
    """The forms in which a `QueryResult` can be read."""

    _spool: Spool | None = None

    @abstractmethod
    def spool(self) -> Spool: ...

    def __iter__(self) -> Iterator[dict[str, Any]]:
        spool = self.spool()
        for batch in spool.batches(spool.columns):
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                yield from to_rows(batch.slice(start, _ROWS_AT_ONCE))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.spool().reader(self.spool().columns).__arrow_c_stream__(requested_schema)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return list(self)

    def arrow(self) -> pa.Table:
        return self.spool().reader(self.spool().columns).read_all()

    def df(self) -> pd.DataFrame:
        pandas = _optional("pandas")
        table = self.arrow()
        # Arrow-backed, since NumPy would turn an integer column with a null into floats.
        frame = table.to_pandas(types_mapper=lambda kind: None if pa.types.is_null(kind) else pandas.ArrowDtype(kind))
        for field, column in zip(table.schema, table.columns, strict=True):
            if isinstance(field.type, pa.JsonType):
                frame[field.name] = pandas.Series(
                    [v for chunk in column.chunks for v in to_values(chunk)], dtype=object
                )
        return frame

    def polars(self) -> pl.DataFrame:
        frame: pl.DataFrame = _optional("polars").from_arrow(self.arrow())
        return frame


class Result(_Spooled):
    """The result of `ctx.query`. A select waits until it is read, so that `emit` can have the storage run it."""

    def __init__(self, session: Session, sql: str, params: Sequence[Any], unread: dict[int, Result]) -> None:
        self.session, self.sql, self.params, self._unread = session, sql, params, unread

    def mark_read(self) -> None:
        self._unread.pop(id(self), None)

    @property
    def ran(self) -> bool:
        return self._spool is not None

    def spool(self) -> Spool:
        with self.session.lock:
            if self._spool is None:
                self.mark_read()
                spool = Spool(self.session.scratch, allow_hidden=True)
                for batch in normalized(self.session.storage.query(self.sql, self.params)):
                    spool.add(batch)
                self._spool = spool
            return self._spool


class Queries:
    """The queries that an attempt's producer and checks send to its storage."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._unread: dict[int, Result] = {}

    def start(self, sql: str, params: Sequence[Any] | None = None) -> Result:
        """Run a statement now, or leave a select to run when it is read."""
        if not isinstance(sql, str) or isinstance(params, str | bytes | Mapping):
            raise PuppiError("ctx.query takes SQL text, and a list of the values for $1, $2 and so on.")
        result = Result(self._session, sql, list(params or ()), self._unread)
        with self._session.lock:
            if self._session.storage.is_select(sql, result.params):
                self._unread[id(result)] = result
            else:
                self.run_unread()
                result.spool()
        return result

    def run_unread(self) -> None:
        """Run the selects that nobody has read yet, before anything can change what they see."""
        for result in list(self._unread.values()):
            result.spool()


class Rows(_Spooled):
    """A connector's Arrow batches, whose columns may differ, as a `QueryResult`.

    Iterating and `ctx.emit` stream it, and use it up. The other forms keep the rows, which can then be read again.
    `bulk` gives the same rows by a faster way. It is called instead when all are read with no user code between.
    """

    def __init__(
        self,
        batches: pa.RecordBatchReader | Iterable[pa.RecordBatch],
        *,
        bulk: Callable[[], Generator[pa.RecordBatch, None, None]] | None = None,
    ) -> None:
        self._reader: Any = batches
        self._bulk = bulk

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if self._spool is not None:
            return self._spool.originals()
        reader, self._reader, self._bulk = self._reader, None, None
        if reader is None:
            raise PuppiError("These rows were a stream, and have been read. Ask for them again, or use `.rows` first.")
        return normalized(reader) if isinstance(reader, pa.RecordBatchReader) else map(normalize_batch, reader)

    @contextlib.contextmanager
    def _draining(self) -> Iterator[Iterator[pa.RecordBatch]]:
        with contextlib.ExitStack() as stack:
            if self._bulk:
                # Closed even after a fault, since it may hold its connection.
                self._reader = stack.enter_context(contextlib.closing(self._bulk()))
            yield self._batches()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._batches():
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                yield from to_rows(batch.slice(start, _ROWS_AT_ONCE))

    def spool(self) -> Spool:
        if self._spool is None:
            spool = Spool(None)
            with self._draining() as batches:
                for batch in batches:
                    spool.add(batch)
            self._spool = spool
        return self._spool


def _optional(name: str) -> Any:
    try:
        return __import__(name)
    except ImportError:
        raise PuppiError(f"This needs {name}. Install it with `pip install {name}`.") from None
