"""Datasets as Parquet files under `root/<environment>/`, queried by DuckDB."""

from __future__ import annotations

import contextlib
import filecmp
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puppi import PuppiError
from puppi.plugin import (
    COMMIT,
    DECIMAL_DIGITS,
    LONG_SCALE,
    Column,
    Commits,
    Connection,
    Dataset,
    Dialect,
    Environment,
    Part,
    StableName,
    Storage,
    Table,
    TypePolicy,
    in_commits,
    input_sql,
    literal,
    quote,
    refuse_newer,
    subtract_commits,
    tokenize,
)
from puppi_adapter_filesystem.dialect import DIALECT
from puppi_adapter_filesystem.dropped import DROPPED_FILE, dropped_commits, record_dropped
from puppi_adapter_filesystem.duck import DuckSession
from puppi_adapter_filesystem.encoding import decoded_relation, encoded_query, encoded_rows
from puppi_adapter_filesystem.folder import Folder
from puppi_adapter_filesystem.pieces import WHOLE_COPY_FILE, covering, live_pieces, mergeable, piece_name, touches
from puppi_adapter_filesystem.sameness import first_difference, rough_sum
from puppi_adapter_filesystem.types import Output, error_if

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
OWNER_FILE = ".puppi-owner.json"
# DuckDB has catalogs with these names, and would not know which of the two a query means.
_CATALOGS = ("temp", "system", "memory")
_TOO_WIDE = "holds a number of over 38 digits"


class ParquetStorage(Storage):
    """A storage of Parquet files in a `Folder`, which may be on any fsspec file system.

    Each environment has a subfolder with its name, and each dataset one inside that. DuckDB runs the SQL.
    """

    # DuckDB's SQL dialect.
    dialect: Dialect = DIALECT

    def __init__(self, folder: Folder, connection: Connection, environment: Environment) -> None:
        self._folder, self._connection, self._environment = folder, connection, environment
        self._temporary = Folder(scratch_path(environment))
        self._duck = DuckSession(folder, f"{self._temporary.root}-spill")
        self._claimed = False
        # Gives the name of the environment whose folder holds a dataset.
        self._holder_of: Callable[[str], str] = lambda dataset: environment.name
        # Which types a query's result keeps, and which are converted to text or JSON.
        self.type_policy = TypePolicy()

    def supports_type(self, column: Column) -> bool:
        scaled = column.scale <= DECIMAL_DIGITS or column.scale == LONG_SCALE
        fits = scaled and not any(child.holds("numeric") for child in column.children())
        return fits and not self.handles_types_unlike(ParquetStorage)

    def write(self, dataset: Dataset, rows: pa.RecordBatchReader) -> int:
        from puppi_adapter_filesystem.parquet import write_parquet

        with self._writing(dataset) as draft:
            return write_parquet(draft, encoded_rows(rows))

    def copy(self, dataset: Dataset, sql: str, columns: Sequence[Column]) -> int:
        return self._store(dataset, encoded_query(sql, columns), ())

    def same_rows(self, old: Table, new: Table) -> bool | None:
        if self.handles_types_unlike(ParquetStorage) or self.dialect is not DIALECT:
            return None
        before, after = self.select(old), self.select(new)
        if (first := self._only_file(old)) and (second := self._only_file(new)):
            with contextlib.suppress(OSError):
                if filecmp.cmp(first, second, shallow=False):
                    return True
        if self._duck.execute(rough_sum(before, new.columns)) != self._duck.execute(rough_sum(after, new.columns)):
            return False
        return None if self._duck.execute(first_difference(before, after, new.columns)) else True

    def share_machine(self, sessions: int) -> None:
        self._duck.share_machine(sessions)

    def capture(self, dataset: Dataset, sql: str, params: Sequence[Any]) -> tuple[tuple[Column, ...], int] | None:
        outputs = [self._exact(output) for output in self._duck.describe(sql, params, self.type_policy)]
        columns = tuple(output.column for output in outputs)
        try:
            return columns, self._store(dataset, encoded_query(self._duck.wrap(sql, outputs), columns), params)
        except PuppiError as error:
            if _TOO_WIDE not in str(error):
                raise
            return None

    def is_select(self, sql: str, params: Sequence[Any] = ()) -> bool:
        return self._duck.is_query(sql) and bool(self._duck.describe(sql, params, TypePolicy()))

    def query(self, sql: str, params: Sequence[Any] = ()) -> pa.RecordBatchReader:
        return self._duck.stream(sql, params, self.type_policy)

    def normalize(self, sql: str) -> tuple[str, tuple[Column, ...]]:
        outputs = [self._exact(output) for output in self._duck.describe(sql, (), self.type_policy)]
        return self._duck.wrap(sql, outputs), tuple(output.column for output in outputs)

    def scan(self, part: Part) -> str:
        folder, place = self._place(part.dataset, part.temporary)
        if not (names := self._files(part)):
            raise PuppiError(
                f"The stored data in {folder.url(place)} is missing. "
                "Run the asset that it belongs to, to build it again."
            )
        return read_parquet(folder, names, part.columns)

    def condition(self, part: Part) -> str:
        return in_commits(part.commits or ())

    def exists(self, parts: Sequence[Part]) -> bool:
        for part in parts:
            folder, names = self._place(part.dataset, part.temporary)[0], self._files(part)
            # An object store never holds half a file, and a local disk may.
            if not names or (folder.local and any(folder.read(name, -4) != b"PAR1" for name in names)):
                return False
            if not folder.local and part.commits is None and not folder.exists(names[0]):
                return False
        return True

    def datasets(self) -> list[str]:
        return [name for name in self._folder.entries(self._environment.name) if not name.startswith(".")]

    def drop(self, dataset: str) -> None:
        self._claim()
        self._folder.remove_folder(self._place(dataset)[1])

    def prune(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        place = self._place(dataset)[1]
        entries = self._folder.entries(place)
        needed = {piece.name for piece in live_pieces(entries) if touches(keep, piece.low, piece.high)}
        needed |= entries.keys() & {DROPPED_FILE}
        for name in () if dry_run else entries.keys() - needed:
            self._claim()
            self._folder.remove(f"{place}/{name}")
        return len(entries) - len(needed)

    def compact(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        place = self._place(dataset)[1]
        runs = list(mergeable(live_pieces(self._folder.entries(place)), keep))
        if runs and not dry_run:
            self._claim()
            record_dropped(
                self._folder, place, [(run[0].low, run[-1].high) for run in runs], keep, self._environment.scratch
            )
        for run in () if dry_run else runs:
            files = read_parquet(self._folder, [f"{place}/{piece.name}" for piece in run])
            self._store(
                Dataset(dataset, (run[0].low, run[-1].high)), f"select * from {files} where {in_commits(keep)}", ()
            )
        return sum(map(len, runs))

    def remove_rows(self, part: Part, rows: str, on: Sequence[str]) -> bool:
        place, keep = self._place(part.dataset)[1], part.commits or ()
        for piece in live_pieces(self._folder.entries(place)):
            span, file = (piece.low, piece.high), read_parquet(self._folder, [f"{place}/{piece.name}"], part.columns)
            own = f"select * from ({rows}) r where {in_commits((span,))}"
            # A merged file may also hold commits that are no longer kept.
            stays = f"{in_commits(keep)} and not exists (from ({own}) r where {self.dialect.same_key(on, 'r', 'p')})"
            if touches(keep, *span) and self._duck.execute(f"select 1 from {file} p where not ({stays}) limit 1"):
                self._claim()
                record_dropped(self._folder, place, [span], keep, self._environment.scratch)
                sql = f"select * from {file} p where {stays} order by {COMMIT.name}"
                self._store(Dataset(part.dataset, span), encoded_query(sql, part.columns), (), piece.edition + 1)
        return True

    def read_mark(self, name: str) -> str | None:
        found = self._folder.read(self._mark(name))
        return None if found is None else found.decode(errors="replace")

    def write_mark(self, name: str, text: str) -> None:
        self._claim()
        self._folder.overwrite(self._mark(name), text.encode())

    def borrow(self, lender: Environment, is_lent: Callable[[str], bool]) -> bool:
        self._holder_of = lambda dataset: (lender if is_lent(dataset) else self._environment).name
        return True

    def link(self, part: Part, dataset: str) -> bool:
        self._claim()
        place, names = self._place(dataset)[1], self._files(part)
        # A merged file may hold commits that the part lacks, which only the lender's record of dropped ones tells.
        spans = live_pieces({name.rpartition("/")[2]: 0 for name in names or ()})
        if not names or any(subtract_commits(((piece.low, piece.high),), part.commits or ()) for piece in spans):
            return False
        for name in names:
            self._folder.duplicate(name, f"{place}/{name.rpartition('/')[2]}")
        return True

    def abandon(self) -> None:
        name = self._environment.name
        if (self._folder.read_json(f"{name}/{OWNER_FILE}", {"format", "id"}) or {}).get("id") != self._environment.id:
            return
        self._claim()
        if not self.datasets():
            self._folder.remove_folder(f"{name}/.marks")
            self._folder.remove_folder(name)

    def query_names(
        self, sql: str, tables: Mapping[StableName, Table], params: Sequence[Any] = ()
    ) -> pa.RecordBatchReader:
        self._duck.prevent_reuse()
        self._duck.execute("attach or replace ':memory:' as _puppi; use _puppi")
        for name, table in tables.items():
            schema = f"_puppi.{quote(name.schema)}"
            self._duck.execute(f"create schema if not exists {schema}")
            rows = input_sql(DIALECT, self, table)
            self._duck.execute(f"create or replace view {schema}.{quote(name.name)} as {rows}")
        if not self._duck.is_query(sql):
            raise PuppiError("Only a single select can be run here, since stored versions never change.")
        tokens = list(tokenize(sql))
        schemas = {name.schema for name in tables} & set(_CATALOGS)
        ambiguous = [
            t.name in schemas and [n.text for n in tokens[i + 1 : i + 2]] == ["."] for i, t in enumerate(tokens)
        ]
        return self.query(
            "".join("_puppi." * clash + token.text for token, clash in zip(tokens, ambiguous, strict=True)), params
        )

    def expose(self, name: str, sql: str) -> None:
        self._duck.execute(f"create or replace temporary view {quote(name)} as {sql}")

    def probe(self) -> str:
        self._claim()
        self._folder.probe(self._environment.name)
        return f"{self._folder} is writable" + ", and honours conditional writes" * (not self._folder.local)

    def close(self) -> None:
        self._duck.close()
        for folder in (self._temporary.root, f"{self._temporary.root}-spill"):
            shutil.rmtree(folder, ignore_errors=True)

    def _place(self, dataset: str, temporary: bool = False) -> tuple[Folder, str]:
        return (self._temporary, dataset) if temporary else (self._folder, f"{self._holder_of(dataset)}/{dataset}")

    def _mark(self, name: str) -> str:
        return f"{self._environment.name}/.marks/{name}.json"

    def _files(self, part: Part) -> list[str] | None:
        folder, place = self._place(part.dataset, part.temporary)
        if part.commits is None:
            file = f"{place}/{WHOLE_COPY_FILE}"
            return [file] if not folder.local or folder.exists(file) else None
        entries = folder.entries(place)
        if any(touches(part.commits, *span) for span in dropped_commits(folder, place, entries)):
            return None
        pieces = covering(live_pieces(entries), part.commits)
        return [f"{place}/{piece.name}" for piece in pieces or ()]

    def _only_file(self, table: Table) -> str | None:
        """Return the path of the local file that is exactly a table, if it has one."""
        if len(table.parts) != 1 or (part := table.parts[0]).commits is not None or part.columns != table.columns:
            return None
        folder, place = self._place(part.dataset, part.temporary)
        return folder.path(f"{place}/{WHOLE_COPY_FILE}") if folder.local else None

    def _writing(self, dataset: Dataset, edition: int = 0) -> Any:
        if not dataset.temporary:
            assert self._holder_of(dataset.name) == self._environment.name
            self._claim()
        folder, place = self._place(dataset.name, dataset.temporary)
        return folder.writing(f"{place}/{piece_name(dataset.commits, edition)}", self._environment.scratch)

    def _store(self, dataset: Dataset, sql: str, params: Sequence[Any], edition: int = 0) -> int:
        with self._writing(dataset, edition) as draft:
            return self._duck.copy_to(sql, draft, params=params)

    def _exact(self, output: Output) -> Output:
        """Cast an output to its column's own type, or have the query fail by name."""
        column, name = output.column, quote(output.column.name)
        if column.type == "nanoseconds":
            message = f"Column {column.name!r} has nanoseconds, and timestamps are stored to the microsecond. Round it."
            column = Column(column.name, "timestamp")
            output = Output(column, error_if(f"epoch_ns({name}) % 1000 <> 0", name, message))
        if column.type == "numeric":
            wide = f"try_cast({output.sql} as decimal({DECIMAL_DIGITS}, 0)) is null and {name} is not null"
            message = f"Column {column.name!r} {_TOO_WIDE}. Cast it to text."
            return Output(column, error_if(wide, f"cast({output.sql} as hugeint)", message))
        if column.type == "null":
            return Output(column, "null")
        value = f"cast({output.sql} as {self.sql_type(column)})"
        if column.type in ("date", "timestamp", "timestamptz"):
            message = (
                f"Column {column.name!r} holds infinity, or a date outside the years 1 to 9999. Make it null or text."
            )
            value = error_if(f"{value} < '0001-01-01' or {value} >= '10000-01-01'", value, message)
        return Output(column, value)

    def _claim(self) -> None:
        """Mark the environment's folder as its own before the first write. Raise if it belongs to another."""
        if self._claimed:
            return
        self._connection.expect_writable()
        environment, mark = self._environment, f"{self._environment.name}/{OWNER_FILE}"
        if (found := self._folder.read_json(mark, {"format", "id"})) is None:
            self._folder.create_json(mark, {"format": FORMAT, "environment": environment.name, "id": environment.id})
            found = self._folder.read_json(mark, {"format", "id"}) or {}
        refuse_newer(f"The storage in {self._folder}", found.get("format"), FORMAT)
        if found["id"] != environment.id:
            raise PuppiError(
                f"{self._folder.url(environment.name)} belongs to another environment named {environment.name!r}, "
                f"with other state. To adopt the folder, delete {OWNER_FILE} in it; the other's data stays as it is. "
                "Or choose another environment name or root."
            )
        self._claimed = True


def scratch_path(environment: Environment) -> str:
    """Return an unused local path in the environment's scratch folder."""
    return str(Path(environment.scratch or tempfile.gettempdir(), f"puppi-{uuid.uuid4().hex}"))


def read_parquet(folder: Folder, names: Sequence[str], columns: Sequence[Column] = ()) -> str:
    """Build a `from` item for Parquet files. Given their `columns`, it decodes those that have a stored form."""
    listed = ", ".join(literal(folder.pattern(name)) for name in names)
    # Without the option, a folder named like `a=b` would add a column. `CellSizes` finds the files by this text.
    return decoded_relation(f"read_parquet([{listed}], hive_partitioning = false)", columns)
