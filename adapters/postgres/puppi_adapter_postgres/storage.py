"""A storage that keeps versions as Postgres tables, and runs all its SQL inside the server."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from puppi import PuppiError
from puppi.plugin import (
    Column,
    Commits,
    Connection,
    Dataset,
    Environment,
    Part,
    RemoteQuery,
    StableName,
    Storage,
    Table,
    TypePolicy,
    columns_of,
    quote,
    tokenize,
)
from puppi_adapter_postgres import comments, names, schemas, types
from puppi_adapter_postgres.copying import has_timeout, is_large
from puppi_adapter_postgres.datasets import Datasets
from puppi_adapter_postgres.dialect import PostgresDialect
from puppi_adapter_postgres.digests import table_digest
from puppi_adapter_postgres.guards import only_temporary_writes
from puppi_adapter_postgres.marks import Marks
from puppi_adapter_postgres.rewriting import name_stand_ins, rewrite_names
from puppi_adapter_postgres.row_security import RowSecurity
from puppi_adapter_postgres.server import Server, sqlstate
from puppi_adapter_postgres.transfer import transfer

if TYPE_CHECKING:
    import pyarrow as pa

# Follows the digest of a stable name that shows a column in an earlier type than its table's.
_RETYPED = " retyped"
_DATA_EXCEPTION = "22"
# The first release of Postgres that has `hash_record_extended`.
_HASHES_RECORDS = 140_000


class PostgresStorage(Storage):
    dialect = PostgresDialect()

    def __init__(self, connection: Connection, environment: Environment) -> None:
        self._connection, self._environment = connection, environment
        self.server = Server(connection.config, connection.secrets, hold=True)
        self._datasets = Datasets(self.server, environment)
        self._lent = self._datasets
        self._is_lent: Callable[[str], bool] = lambda dataset: False
        self._marks = Marks(self.server, self._datasets.schema)
        self._security = RowSecurity(self.server)
        self._reading = self._checked = False
        self._hashes: dict[str, str] = {}
        # The COPY that is being read, which holds the session until it ends or is closed.
        self._copy: Generator[pa.RecordBatch, None, None] | None = None
        self.type_policy = TypePolicy()

    def supports_type(self, column: Column) -> bool:
        return types.has_type(column) and not self.handles_types_unlike(PostgresStorage)

    def write(self, dataset: Dataset, rows: pa.RecordBatchReader) -> int:
        from puppi_adapter_postgres.copy_in import copy_in

        def fill(table: str, is_new: bool) -> int:
            count, self._hashes[dataset.name] = copy_in(self.server, table, rows, is_new=is_new)
            return count

        self._prepare(writes=not dataset.temporary)
        return self._datasets.add(dataset, columns_of(rows.schema), fill)

    def copy(self, dataset: Dataset, sql: str, columns: Sequence[Column]) -> int:
        self._prepare(writes=not dataset.temporary)
        return self._datasets.add(
            dataset, columns, lambda table, _: self.server.run(f"insert into {table} {sql}").rowcount
        )

    def copy_from(self, dataset: Dataset, query: RemoteQuery, progress: Callable[[int], None]) -> int | None:
        server, columns = self.server, query.columns
        if not self._writes_as_usual or (source := large_source(query.session, query.sql)) is None:
            return None
        self._prepare(writes=not dataset.temporary)
        if has_timeout(server):
            return None

        def fill(table: str, is_new: bool) -> int:
            count, self._hashes[dataset.name] = transfer(
                source, query.sql, server, table, columns, is_new=is_new, progress=progress
            )
            # A storage's values have been looked at before.
            types.expect_storable(server, table, columns if source is query.session else ())
            return count

        try:
            return self._datasets.add(dataset, columns, fill)
        except PuppiError as error:
            # Read as text, a bad value is refused by its column and its row.
            if (sqlstate(error) or "").startswith(_DATA_EXCEPTION):
                return None
            raise

    def write_hash(self, dataset: str) -> str | None:
        return self._hashes.get(dataset) if self._writes_as_usual else None

    def same_rows(self, old: Table, new: Table) -> bool | None:
        self._prepare()
        if not self._writes_as_usual or self.server.connection.info.server_version < _HASHES_RECORDS:
            return None
        # With 64 weak bits, these sums prove a difference and nothing else.
        values = ", ".join(self.dialect.cast(quote(c.name), c) for c in new.columns if c.type != "null")
        sums = (
            self.server.value(f"select sum(hash_record_extended(row({values or 0}), 0)) from ({self.select(table)}) t")
            for table in (old, new)
        )
        return False if len(set(sums)) > 1 else None

    @property
    def _writes_as_usual(self) -> bool:
        return type(self).write is PostgresStorage.write and not self.handles_types_unlike(PostgresStorage)

    def capture(self, dataset: Dataset, sql: str, params: Sequence[Any]) -> tuple[tuple[Column, ...], int] | None:
        self._prepare(writes=not dataset.temporary)
        server, table = self.server, self._datasets.table(dataset.name, dataset.temporary)
        outputs = types.describe(server, sql := server.bind(sql, params), self.type_policy)
        columns = tuple(output.column for output in outputs)
        with server.transaction():
            count = server.run(f"create table {table} as {types.wrap(sql, outputs)}").rowcount
            types.expect_storable(server, table, columns)
            self._datasets.record(dataset, count, new=True)
        return columns, count

    def is_select(self, sql: str, params: Sequence[Any] = ()) -> bool:
        self._prepare()
        if not types.is_query(sql):
            return False
        types.describe(self.server, sql := self.server.bind(sql, params), TypePolicy())
        self._security.warn_of_query(sql)
        return True

    def query(self, sql: str, params: Sequence[Any] = ()) -> pa.RecordBatchReader:
        from puppi_adapter_postgres.results import run_statement

        self._prepare()
        sql = self.server.bind(sql, params)
        if types.is_query(sql):
            return self._stream(sql)
        with self.server.transaction(), self._guarded(sql):
            # Or a `begin` in it would leave Puppi's own writes uncommitted.
            if any(word in ("begin", "start") for word in _first_words(sql)):
                raise PuppiError("ctx.query commits each call by itself. Leave `begin` out, and send the rest at once.")
            return run_statement(self.server, self.server.session.adapt(sql))

    def normalize(self, sql: str) -> tuple[str, tuple[Column, ...]]:
        self._prepare()
        outputs = types.describe(self.server, sql, self.type_policy)
        sql, columns = types.wrap(sql, outputs), tuple(output.column for output in outputs)
        types.expect_storable(self.server, f"({sql})", columns)
        return sql, columns

    def scan(self, part: Part) -> str:
        return self._holder_of(part).table(part.dataset, part.temporary)

    def condition(self, part: Part) -> str:
        self._prepare()
        return self._holder_of(part).condition(part)

    def exists(self, parts: Sequence[Part]) -> bool:
        self._prepare()
        return all(self._holder_of(part).contains(part) for part in parts)

    def datasets(self) -> list[str]:
        self._prepare()
        return self._datasets.names()

    def drop(self, dataset: str) -> None:
        self._prepare(writes=True)
        self._datasets.drop(dataset)

    def prune(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        self._prepare(writes=not dry_run)
        return self._datasets.prune(dataset, keep, dry_run=dry_run)

    def index(self, part: Part, columns: Sequence[str]) -> None:
        if not self._connection.read_only and self._holder_of(part) is self._datasets:
            self._prepare(writes=True)
            self._datasets.index(part.dataset, [column for column in part.columns if column.name in columns])

    def read_mark(self, name: str) -> str | None:
        self._prepare()
        return self._marks.read(name)

    def write_mark(self, name: str, text: str) -> None:
        self._prepare(writes=True)
        self._marks.write(name, text)

    def remove_rows(self, part: Part, rows: str, on: Sequence[str]) -> bool:
        self._prepare(writes=True)
        self._datasets.remove_rows(part.dataset, f"using ({rows}) r where {self.dialect.same_key(on, 't', 'r')}")
        return True

    def borrow(self, lender: Environment, is_lent: Callable[[str], bool]) -> bool:
        self._lent, self._is_lent = Datasets(self.server, lender), is_lent
        return True

    def abandon(self) -> None:
        self._prepare()
        self._connection.expect_writable()
        schemas.abandon(self.server, self._environment)

    @contextlib.contextmanager
    def publish(self, name: StableName, table: Table | None) -> Iterator[None]:
        self._prepare()
        server, view = self.server, self._view(name)
        found, digest = self._digest_of(view), table and table_digest(table)
        if (found and found.removesuffix(_RETYPED)) == digest:
            yield
            return
        self._prepare(writes=True)
        schemas.claim(server, self._schema(name.schema), self._environment)
        with server.transaction():
            if table is None:
                names.remove(server, view)
            else:
                if found:
                    retyped = names.swap(server, view, self.select(table), table.columns)
                    digest = f"{digest}{_RETYPED * retyped}"
                elif server.has(view):
                    raise PuppiError(f"{view} exists, and is not Puppi's view. Drop it, or choose another key.")
                else:
                    server.run(f"create view {view} as {names.view_sql(self.select(table), table.columns)}")
                record = (
                    f"delete from {self._datasets.views} where view = $1::regclass or view = any($3::oid[]);"
                    f"insert into {self._datasets.views} values ($1::regclass, $2)"
                )
                server.run(server.bind(record, [view, digest, self._dropped_views()]))
            yield

    def read_comments(self, names: Sequence[StableName]) -> Mapping[StableName, comments.Comments]:
        self._prepare()
        views = {}
        for name in names:
            # A name that is too long has no view.
            with contextlib.suppress(PuppiError):
                views[self._view(name)] = name
        if not self.server.has(self._datasets.views):
            return {}
        found = comments.read(self.server, list(views), among=f"select view from {self._datasets.views}")
        return {views[view]: each for view, each in found.items()}

    def write_comments(self, name: StableName, changes: comments.Comments) -> None:
        self._prepare(writes=True)
        comments.write(self.server, "view", self._view(name), changes)

    def query_names(
        self, sql: str, tables: Mapping[StableName, Table], params: Sequence[Any] = ()
    ) -> pa.RecordBatchReader | None:
        self._prepare()
        if not types.is_query(sql):
            raise PuppiError("Only a single select can be run here, since stored versions never change.")
        found = {name: self._digest_of(self._view(name)) or "" for name in tables}
        # A temporary view stands in for a name that shows an earlier type, and for one that a preview has inherited.
        unlike = [name for name, table in tables.items() if found[name] != table_digest(table)]
        if not self._environment.base and any(found[n] != table_digest(tables[n]) + _RETYPED for n in unlike):
            return None
        stand_ins = name_stand_ins(unlike, tables)
        for name, stand_in in stand_ins.items():
            self.expose(stand_in, self.select(tables[name]))
        sql = rewrite_names(sql, tables, stand_ins, self._schema)
        path = "set transaction read only; select set_config('search_path', $1 || current_setting('search_path'), true)"
        return self._stream(self.server.bind(sql, params), self.server.bind(path, [quote(self._schema("main")) + ","]))

    def expose(self, name: str, sql: str) -> None:
        self._prepare()
        # Over a subquery, so that no statement can write through it.
        self.server.run(f"create or replace temporary view {quote(name)} as select * from ({sql}) t")

    def probe(self) -> str:
        self._prepare(writes=True)
        server = self.server
        with server.transaction():
            server.lock("probe")
            for table in (self._datasets.table("_puppi_probe", temporary) for temporary in (True, False)):
                server.run(f"create table {table} (); drop table {table}")
        encrypted = ", over TLS," if server.connection.pgconn.ssl_in_use else ""
        pooled = ", behind a pooler" * server.session.pooled
        return f"{server} (version {server.connection.info.server_version // 10_000}{pooled}){encrypted} is writable"

    def close(self) -> None:
        # Now, since the server clears them only after we have gone, and until then they hold on to tables.
        with contextlib.suppress(PuppiError):
            if self.server.connected:
                self._prepare()
                self.server.run("discard temp")
        self.server.close()

    def _prepare(self, *, writes: bool = False) -> None:
        """End a read that was left unfinished, and make sure of the right to write."""
        if self._reading:
            self._reading = False
            if self._copy:
                self._copy.close()
            self.server.end(commit=False)
        if writes:
            self._connection.expect_writable()
        if not self._checked:
            for schema in {self._datasets.schema, self._lent.schema}:
                self._security.expect_own_open(schema)
            self._checked = True
        if writes:
            self._datasets.claim()

    def _stream(self, sql: str, setup: str = "") -> pa.RecordBatchReader:
        import pyarrow as pa

        from puppi_adapter_postgres.bulk import stream_copy
        from puppi_adapter_postgres.results import stream

        ended = False

        def finished() -> None:
            nonlocal ended
            self._reading, ended = False, True
            self.server.end()

        self.server.begin()
        self._reading = True
        if setup:
            self.server.run(setup)
        if not is_large(self.server, sql):
            return stream(self.server, sql, self.type_policy, finished)
        self._copy = batches = stream_copy(self.server, sql, self.type_policy, finished)
        first = next(batches)

        def rest() -> Iterator[pa.RecordBatch]:
            yield from batches
            if not ended:
                raise PuppiError("The storage was used again before these rows were read, so the rest are gone.")

        return pa.RecordBatchReader.from_batches(first.schema, itertools.chain(iter([first]), rest()))

    def _guarded(self, sql: str) -> contextlib.AbstractContextManager[None]:
        if not self._environment.base:
            return contextlib.nullcontext()
        if any(word in ("commit", "end") for word in _first_words(sql)):
            raise PuppiError("ctx.query commits each call by itself. Leave `commit` out.")
        return only_temporary_writes(self.server)

    def _holder_of(self, part: Part) -> Datasets:
        return self._lent if not part.temporary and self._is_lent(part.dataset) else self._datasets

    def _schema(self, prefix: str) -> str:
        return f"{self._environment.name}_{prefix}"

    def _view(self, name: StableName) -> str:
        return schemas.qualified(self._schema(name.schema), name.name)

    def _digest_of(self, view: str) -> str | None:
        if not self.server.has(self._datasets.views):
            return None
        sql = f"select digest from {self._datasets.views} where view = to_regclass($1)"
        found: str | None = self.server.value(sql, view)
        return found

    def _dropped_views(self) -> list[int]:
        sql = (
            f"select view::oid from {self._datasets.views} where not exists (select from pg_class where oid = view) "
            "for update skip locked"
        )
        return [oid for (oid,) in self.server.rows(sql)]


def large_source(session: object, sql: str) -> Server | None:
    """Return the server of a client's or a storage's session, if COPY should read this query from it."""
    if isinstance(session, Server):
        return session
    if not isinstance(session, PostgresStorage) or not session._writes_as_usual:
        return None
    session._prepare()
    return session.server if is_large(session.server, sql) else None


def _first_words(sql: str) -> list[str]:
    words = [";", *(token.text.lower() for token in tokenize(sql) if not token.blank)]
    return [word for before, word in itertools.pairwise(words) if before == ";"]
