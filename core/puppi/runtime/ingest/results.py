"""The results of `ctx.query`, and of connectors' queries."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from puppi.data.arrow import batch_rows, normalize_batch, normalized, with_plain_numbers
from puppi.data.batches import slices
from puppi.data.policy import TypePolicy
from puppi.errors import PuppiError
from puppi.runtime.ingest.forms import for_arrow, to_pandas, to_polars
from puppi.runtime.ingest.spool import Spool
from puppi.runtime.session import Session
from puppi.spi.storage import RemoteQuery

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_BATCH_ROWS = 65_536


class _Spooled(ABC):
    """The forms in which a `QueryResult` can be read."""

    _spool: Spool | None = None

    @abstractmethod
    def spool(self) -> Spool: ...

    def __iter__(self) -> Iterator[dict[str, Any]]:
        spool = self.spool()
        for batch in spool.batches(spool.python_columns):
            yield from batch_rows(batch)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        columns = self.spool().python_columns
        wide = any(column.type == "numeric" for column in columns)
        return (self.arrow() if wide else self.spool().reader(columns)).__arrow_c_stream__(requested_schema)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """All the rows, as a list of dicts."""
        return list(self)

    def arrow(self) -> pa.Table:
        """Load all the rows as a pyarrow table."""
        return for_arrow(self._table())

    def df(self) -> pd.DataFrame:
        """Load all the rows as a pandas data frame. This needs pandas."""
        return to_pandas(self._table())

    def polars(self) -> pl.DataFrame:
        """Load all the rows as a polars data frame. This needs polars."""
        return to_polars(self._table())

    def _table(self) -> pa.Table:
        return self.spool().reader(self.spool().python_columns).read_all()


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
                for batch in normalized(self.session.storage.query(self.sql, self.params), self.session.policy):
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
    """A `QueryResult` for a connector's client to return, made from Arrow batches whose columns may differ.

    Iterating and `ctx.emit` stream it, and use it up. The other forms keep the rows, which can then be read again.
    `bulk` gives the same rows by a faster way. It is called instead when all are read with no user code between.
    `policy` is the client's, if it has one. Without it, lists and the like keep their types only when emitted.
    `remote` gives the query itself, for `ctx.emit` to offer to `Storage.copy_from`, or None if it cannot be offered.
    """

    def __init__(
        self,
        batches: pa.RecordBatchReader | Iterable[pa.RecordBatch],
        *,
        bulk: Callable[[], Generator[pa.RecordBatch, None, None]] | None = None,
        policy: TypePolicy | None = None,
        remote: Callable[[], RemoteQuery | None] | None = None,
    ) -> None:
        self._reader: Any = batches
        self._bulk, self._policy, self._remote = bulk, policy, remote
        self._kept: list[pa.RecordBatch] | None = None

    def _hand_over(self, take: Callable[[RemoteQuery], bool]) -> bool:
        """Offer the query itself, unless its rows have been read. If it is taken, that uses them up."""
        if not (self._remote and self._reader is not None and (query := self._remote()) and take(query)):
            return False
        self._reader = self._bulk = None
        query.done()
        return True

    def _batches(self, policy: TypePolicy | None) -> Iterator[pa.RecordBatch]:
        if self._spool is not None:
            return self._spool.originals()
        if self._kept is not None:
            return iter(self._kept)
        reader, self._reader, self._bulk = self._reader, None, None
        if reader is None:
            raise PuppiError("These rows were a stream, and have been read. Ask for them again, or use `.rows` first.")
        if isinstance(reader, pa.RecordBatchReader):
            return normalized(reader, policy)
        pieces = (piece for batch in reader for piece in (slices(batch, _BATCH_ROWS) if batch.num_rows else [batch]))
        return (normalize_batch(piece, policy) for piece in pieces)

    @contextlib.contextmanager
    def _draining(self, policy: TypePolicy | None) -> Iterator[Iterator[pa.RecordBatch]]:
        with contextlib.ExitStack() as stack:
            if self._bulk:
                # Closed even after a fault, since it may hold its connection.
                self._reader = stack.enter_context(contextlib.closing(self._bulk()))
            yield self._batches(policy)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._batches(self._policy):
            yield from batch_rows(with_plain_numbers(batch))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """All the rows, as a list of dicts. They are kept in memory, and can be read again."""
        self._kept = list(self._batches(self._policy))
        return list(self)

    def spool(self) -> Spool:
        """Read all the rows into the buffer that `arrow`, `df` and `polars` use. A large one goes to disk."""
        if self._spool is None:
            spool = Spool(None)
            with self._draining(self._policy) as batches:
                for batch in batches:
                    spool.add(batch)
            self._spool = spool
        return self._spool
