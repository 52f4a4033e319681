"""The interface of a storage plugin."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import attrs

from puppi.data.columns import COMMIT, DECIMAL_DIGITS, TEXT, TYPES, Column
from puppi.data.tables import Commits, Dataset, Part, StableName, Table
from puppi.data.widen import exact_limit
from puppi.errors import PuppiError
from puppi.spi.connector import Environment
from puppi.sql.dialect import DEFAULT_DIALECT, Dialect
from puppi.sql.relations import in_ranges, select_list, table_sql

if TYPE_CHECKING:
    import pyarrow as pa

# A table's comments, by the name of their column. The table's own is under None.
Comments = Mapping[str | None, str | None]


@attrs.frozen(eq=False)
class RemoteQuery:
    """A select in another session, whose rows `Storage.copy_from` may take without Arrow."""

    # The session that can run it: a `Storage`, or an object that only its own plugin knows.
    session: object
    # The select, in the SQL of that session.
    sql: str
    # Exactly the columns that it gives.
    columns: tuple[Column, ...]
    # Called once `copy_from` has taken its rows, which will then not be read.
    done: Callable[[], None] = lambda: None


class Storage(ABC):
    """One session on the place that holds an environment's datasets and runs SQL over them.

    Subclass it, implement the abstract methods, set `dialect`, and return one from the hook `puppi_storage`. The other
    methods are optional. `puppi.testing.storage_suite` tests the result.

    Versions, deltas, checks and rollback are built on top, in SQL that `dialect` spells. One thread at a time uses a
    storage, and it drains each reader before the next call. Creating one must be cheap: connect on first use. Raise
    `PuppiError` for bad SQL or another fault that a person must fix, and `TransientError` for one to try again.

    Mark the environment's place with its `id` on the first write. Refuse to write or drop where the mark is another's,
    and call `connection.expect_writable()` before either.
    """

    # How its engine spells SQL. That must implement `fingerprint` and `checksum`, unless the storage does.
    dialect: Dialect = DEFAULT_DIALECT

    @abstractmethod
    def write(self, dataset: Dataset, rows: pa.RecordBatchReader) -> int:
        """Store all the rows in a dataset durably, or none, and count them.

        Their schema is an `arrow_schema`, so `columns_of(rows.schema)` gives their columns. Keep hidden ones like any
        other. With `dataset.commits`, the dataset may exist already, and the rows are added to it.
        """

    def copy(self, dataset: Dataset, sql: str, columns: Sequence[Column]) -> int:
        """Store the rows of a query that gives exactly `columns`, as `write` would, and count them.

        Override it to keep the rows inside the SQL engine.
        """
        from puppi.data.arrow import conform_reader

        return self.write(dataset, conform_reader(self.query(sql), columns))

    def copy_from(self, dataset: Dataset, query: RemoteQuery, progress: Callable[[int], None]) -> int | None:
        """Store the rows of another session of the same engine, by a faster way than Arrow, and count them.

        Tell `progress` the count so far. None declines, with nothing stored, and the rows go through `write`.
        """
        return None

    def write_hash(self, dataset: str) -> str | None:
        """Return a hash of the rows that this session wrote to a dataset, if it took one as they passed.

        Equal hashes must mean the same rows, to 128 bits. Two that differ, and have the same text before a colon, must
        mean other rows. With no colon, a difference proves nothing.
        """
        return None

    def same_rows(self, old: Table, new: Table) -> bool | None:
        """Say whether two tables with the same columns and count have exactly the same rows, in any order.

        Return None if there is no sure way to tell that is quicker than their content hashes.
        """
        return None

    def share_machine(self, sessions: int) -> None:  # noqa: B027 - optional
        """Let users' SQL have this machine's cores and memory, which up to `sessions` share, this one among them.

        It may be called again. A session that is not told so only moves rows, and should stay small.
        """

    def supports_type(self, column: Column) -> bool:
        """Say whether the storage holds a `numeric`, an interval, a time, a UUID, or a list, struct or map.

        It is never given a column that it says no to. One whose numbers have 38 digits says no to a `numeric` with a
        larger scale, and is then given each with the scale that its values need. That may be `LONG_SCALE`, if it says
        yes.
        """
        return False

    def handles_types_unlike(self, base: type[Storage]) -> bool:
        """Say whether a subclass of `base` stores types in its own way, and has not said which it supports.

        A storage that others may subclass asks this in its `supports_type`, and says no if so.
        """
        kind, methods = type(self), ("write", "copy", "scan", "sql_type", "fingerprint")
        own = any(getattr(kind, name) is not getattr(base, name) for name in methods)
        return kind.supports_type is base.supports_type and (own or kind.dialect is not base.dialect)

    def capture(self, dataset: Dataset, sql: str, params: Sequence[Any]) -> tuple[tuple[Column, ...], int] | None:
        """Store a user's query inside the SQL engine, and give its columns and row count.

        None declines, and the rows go through `query` and `write`.
        """
        return None

    @abstractmethod
    def is_select(self, sql: str, params: Sequence[Any] = ()) -> bool:
        """Say whether `sql` is one query that only reads, and so may run later or in another. Raise if it is wrong."""

    @abstractmethod
    def query(self, sql: str, params: Sequence[Any] = ()) -> pa.RecordBatchReader:
        """Run a statement with `$1` parameters, and stream its rows. JSON columns have Arrow's JSON type.

        A `number_field` becomes `numeric`. Without that type, it is `integer` if its values fit, and else `decimal`.
        """

    @abstractmethod
    def normalize(self, sql: str) -> tuple[str, tuple[Column, ...]]:
        """Wrap a view's query so that it gives Puppi's column types exactly, and return that with its columns.

        The SQL is stored with the version, and other sessions run it.
        """

    @abstractmethod
    def scan(self, part: Part) -> str:
        """Return a `from` item with no alias for a part's dataset, with its `columns`. Raise if the data is missing.

        It may hold other commits too, which `condition` leaves out.
        """

    def condition(self, part: Part) -> str:
        """Return the condition that picks a part's own commits out of its `scan`."""
        return in_ranges(dialect_of(self).quote(COMMIT.name), part.commits or ())

    @abstractmethod
    def exists(self, parts: Sequence[Part]) -> bool:
        """Say whether all the data of these parts is still stored, with each of their commits."""

    @abstractmethod
    def datasets(self) -> list[str]:
        """List the names of all the datasets that this environment holds here, finished or not."""

    @abstractmethod
    def drop(self, dataset: str) -> None:
        """Remove a dataset, if it is there."""

    @abstractmethod
    def prune(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        """Remove from a shared dataset the commits outside `keep`, and count the pieces removed.

        A piece is whatever the storage removes as one, such as a file. With `dry_run`, only count them.
        """

    def compact(self, dataset: str, keep: Commits, *, dry_run: bool = False) -> int:
        """Make the commits in `keep` quicker to read, and count the pieces merged. With `dry_run`, only count them.

        Others may be reading, so no row may change, and what this supersedes is left for `prune` to remove.
        """
        return 0

    def index(self, part: Part, columns: Sequence[str]) -> None:  # noqa: B027 - optional
        """Prepare for searches of a shared dataset by equality in these columns. It is called before each."""

    def read_mark(self, name: str) -> str | None:
        """Return the text that `write_mark` last stored under a name, or None."""
        return None

    def write_mark(self, name: str, text: str) -> None:  # noqa: B027 - optional
        """Store a short text under a name in one step, apart from the datasets, in the place of any before.

        By these marks Puppi notices a state that is out of date, as after a restore from a backup.
        """

    def remove_rows(self, part: Part, rows: str, on: Sequence[str]) -> bool:
        """Remove from a shared dataset the rows that agree on the columns `on` with a row of the query `rows`.

        No version shows them, and none needs a commit outside `part`. Others may be reading, so what this supersedes is
        left for `prune` to remove. False declines, and the rows stay.
        """
        return False

    def borrow(self, lender: Environment, is_lent: Callable[[str], bool]) -> bool:
        """Read from now on the datasets for which `is_lent` holds from another environment's place, and never write it.

        That is how a preview reads its base, and a promotion the preview. Return False if one session cannot read two
        places. A preview's datasets are then kept in its base's place, under names of their own.
        """
        return False

    def link(self, part: Part, dataset: str) -> bool:
        """Make a new `dataset` with at least a borrowed part's rows, faster than `copy` would. False declines.

        A promotion calls it, to adopt a preview's data.
        """
        return False

    def abandon(self) -> None:  # noqa: B027 - optional
        """Remove the environment's marks and its empty folders or schemas, after its datasets and names have gone."""

    def publish(self, name: StableName, table: Table | None) -> AbstractContextManager[object]:
        """Return a context manager that points a stable name at `table`, or with None removes the name.

        Raise on entry to refuse. Take effect on a clean exit, and change nothing if the block raises. A storage that
        has no names for outside readers need not override it.
        """
        return nullcontext()

    def read_comments(self, names: Sequence[StableName]) -> Mapping[StableName, Comments]:
        """Return the comments on those of these stable names that exist, each by column, with its own under None.

        List every column, with None if it has no comment. `publish` should keep the comments that it finds.
        """
        return {}

    def write_comments(self, name: StableName, changes: Comments) -> None:  # noqa: B027 - optional
        """Set some of the comments that `read_comments` listed. None removes one."""

    def query_names(
        self, sql: str, tables: Mapping[StableName, Table], params: Sequence[Any] = ()
    ) -> pa.RecordBatchReader | None:
        """Run a read-only query in which `schema.name` is each of `tables`, as for `puppi query`.

        None declines, and the query then runs on a copy of the tables in a scratch storage.
        """
        return None

    def expose(self, name: str, sql: str) -> None:
        """Make a query readable, and never writable, under `name` for the rest of the session."""
        self.query(f"create or replace temporary view {dialect_of(self).quote(name)} as {sql}").read_all()

    def probe(self) -> str:
        """Prove for `puppi doctor` that the storage can be used, and say what it is. Raise if it cannot."""
        self.query("select 1").read_all()
        return "runs SQL"

    def select(self, table: Table) -> str:
        """Build a query for a table's current rows, from the `scan` and the `condition` of each of its parts."""
        return table_sql(dialect_of(self), self, table)

    # Each of these four runs the dialect's own method, on a copy of the dialect that knows of the storage's overrides.

    def fingerprint(self, columns: Sequence[Column]) -> str:
        """Build an expression that is equal for two rows only if these columns are, as `Dialect.fingerprint` does.

        Override it here to take the place of the dialect's.
        """
        return type(dialect := dialect_of(self)).fingerprint(dialect, columns)

    def checksum(self, columns: Sequence[Column]) -> str:
        """Build an aggregate for a text hash of the rows in any order, as `Dialect.checksum` does.

        Override it here to take the place of the dialect's.
        """
        return type(dialect := dialect_of(self)).checksum(dialect, columns)

    def sql_type(self, column: Column) -> str:
        """Name the engine's type for a column, as `Dialect.sql_type` does.

        Override it here to take the place of the dialect's.
        """
        return type(dialect := dialect_of(self)).sql_type(dialect, column)

    def null(self, column: Column) -> str:
        """Spell a null of a column's type, as `Dialect.null` does.

        Override it here to take the place of the dialect's.
        """
        return type(dialect := dialect_of(self)).null(dialect, column)

    def close(self) -> None:  # noqa: B027 - optional
        """End the session, and remove its temporary datasets."""


_OVERRIDABLE = {name: vars(Storage)[name] for name in ("fingerprint", "checksum", "sql_type", "null")}


def dialect_of(storage: Storage) -> Dialect:
    """Return a storage's dialect, with any of its methods that the storage itself overrides."""
    dialect: object = getattr(storage, "dialect", None)
    if not isinstance(dialect, Dialect):
        # A storage that was written before dialects may use the name for something of its own.
        inherited = (vars(base).get("dialect") for base in type(storage).__mro__)
        dialect = next((each for each in inherited if isinstance(each, Dialect)), DEFAULT_DIALECT)
    for name, default in _OVERRIDABLE.items():
        if getattr(method := getattr(storage, name), "__func__", None) is not default:
            setattr(dialect := copy.copy(dialect), name, method)
    return dialect


def share_machine(storage: Storage, sessions: int) -> None:
    """Call `Storage.share_machine`, which a storage that is no subclass may lack."""
    if isinstance(storage, Storage):
        storage.share_machine(sessions)


def hash_taken(storage: Storage, dataset: str) -> str | None:
    """Call `Storage.write_hash`, which a storage that is no subclass may lack."""
    return storage.write_hash(dataset) if isinstance(storage, Storage) else None


def supported_by(place: Any) -> Callable[[Column], bool]:
    """Return the test of whether a storage or a target holds a column's type. All of them hold the basic types."""
    return lambda column: column.type in TYPES or bool(getattr(place, "supports_type", lambda _: False)(column))


def projection(storage: Storage, have: Sequence[Column], want: Sequence[Column]) -> str:
    """Build a select list in a storage's SQL that widens the columns `have` to `want`. Those it lacks are null."""
    return select_list(dialect_of(storage), have, want)


def check_widening(
    storage: Storage, relation: str, have: Sequence[Column], want: Sequence[Column], remedy: str
) -> None:
    """Raise unless every value in `relation` survives the cast from its type in `have` to that in `want`.

    `relation` is a `from` item with no alias. The `PuppiError` names the column and a value, and ends with `remedy`.
    """
    wider, dialect = {column.name: column for column in want}, dialect_of(storage)
    for column in have:
        to = wider.get(column.name, column)
        if column != to and (changed := _changed_by(storage, dialect.quote(column.name), column, to)):
            sql = f"select {dialect.cast(dialect.quote(column.name), TEXT)} from {relation} t where {changed}"
            if found := storage.query(dialect.limit(sql, 1)).read_all().column(0).to_pylist():
                raise PuppiError(
                    f"Column {column.name!r} must widen to {to.type}, which cannot hold {str(found[0])[:200]}. {remedy}"
                )


def _changed_by(storage: Storage, name: str, column: Column, to: Column) -> str | None:
    """Build the condition that widening would change a value, or return None if it never does."""
    if column.children() and to.children() and column.holds("integer", "decimal"):
        dialect = dialect_of(storage)
        return f"{dialect.cast(dialect.cast(name, to), column)} is distinct from {name}"
    if to.type == "numeric" and supported_by(storage)(Column("", "numeric", DECIMAL_DIGITS + 1)):
        return None
    if column.type == "decimal" and column.scale == to.scale:
        return None
    limit = column.type in ("integer", "decimal", "numeric") and exact_limit(to)
    return f"{name} >= {limit} or {name} <= -{limit}" if limit else None
