"""The interface that a plugin implements for one open table format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from puppi import PuppiError
from puppi.plugin import Address, suggest

if TYPE_CHECKING:
    import pyarrow as pa


@attrs.frozen(kw_only=True)
class LakeChange:
    """One commit to a `LakeTable`: the rows to add, the files to remove, and the record to store with them."""

    # The table's columns after the commit.
    schema: pa.Schema
    # The table's partitioning after the commit, as entries of the option `partition_by`.
    partition_by: tuple[str, ...]
    # The delivery's record, as JSON, to store in the same commit. `LakeTable.record` returns it.
    record: dict[str, Any]
    # Streams the new rows in pieces of bounded size, with `schema`, and with those of one partition together.
    rows: Callable[[], Iterator[pa.Table]]
    # Whether the commit removes every data file that the table has.
    replaces: bool = False
    # The data files to remove otherwise, as `LakeTable.files` listed them.
    removed: Sequence[Any] = ()
    # Whether the partitioning changes, or the columns do in more than gaining new ones. It then `replaces` too.
    reshapes: bool = False
    # The columns whose type changes.
    retyped: tuple[str, ...] = ()
    # The merge key, if there are `edits`.
    key: tuple[str, ...] = ()
    # For a format that merges by itself, in place of `rows` and `removed`: streams the rows that are new, changed or
    # deleted, with a last column that is true on the deleted. None unless the commit is such a merge.
    edits: Callable[[], pa.RecordBatchReader] | None = None
    # A local folder for temporary files, which is removed afterwards.
    scratch: str = ""

    def claim(self) -> dict[str, Any]:
        """Return the record to create a table with, if that takes a commit of its own. It holds no receipt."""
        return self.record | {"content": None}


class LakeTable(ABC):
    """One table of an open table format. A plugin subclasses it for `LakeTarget` and `lake_source`.

    Call `load` first: the other methods see the table as that last found it.
    """

    # The field by which a destination names the table, `table` or `path`.
    field: ClassVar[str]

    @abstractmethod
    def __str__(self) -> str:
        """Name the table for people."""

    @abstractmethod
    def explaining(self) -> AbstractContextManager[None]:
        """Return a context that turns library errors into `PuppiError`, or `TransientError` if a retry may work."""

    @abstractmethod
    def load(self) -> bool:
        """Find the table's newest state, and say whether it exists. Create nothing."""

    @abstractmethod
    def schema(self) -> pa.Schema:
        """Return the table's columns."""

    @abstractmethod
    def partition_by(self) -> tuple[str, ...]:
        """Return the table's partitioning, as entries of the option `partition_by`."""

    @abstractmethod
    def snapshot(self) -> str:
        """Return text that differs whenever the table's rows or columns may, or it is another table."""

    @abstractmethod
    def has_rows(self) -> bool:
        """Say whether the table has any data file."""

    @abstractmethod
    def record(self) -> dict[str, Any] | None:
        """Return the record of the last `commit`, which must outlast compaction and the expiry of snapshots."""

    @abstractmethod
    def is_undone(self) -> bool:
        """Say whether someone has since taken the table back to before the last `commit`. Call `record` first."""

    def replaced_columns(self) -> Collection[str]:
        """List the columns whose names belonged to other columns at the last `commit`, or in a restored snapshot."""
        return ()

    @abstractmethod
    def scan(self, names: Sequence[str], where: str | None, least: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
        """Stream the columns `names` of the rows that match `where`, a filter in the format's own syntax.

        It may leave out rows whose value is below the `least` for its column, but not those where that is null.
        """

    @abstractmethod
    def files(self, bounds: Mapping[str, tuple[int, int]]) -> Sequence[Any]:
        """List the table's data files, each as any object that `read` and `commit` understand.

        `bounds` has the least and greatest wanted value of some integer columns. A file whose values in one of those
        are all outside its bounds may be left out.
        """

    @abstractmethod
    def read(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Stream the columns `names` of a data file that `files` listed."""

    @abstractmethod
    def commit(self, change: LakeChange) -> None:
        """Commit a change, creating the table if need be. Raise `TransientError` if it has changed since `load`."""

    @staticmethod
    def partition_column(entry: str) -> str:
        """Return the column that an entry of `partition_by` goes by. Raise if the format cannot take the entry."""
        return entry

    def close(self) -> None:  # noqa: B027 - optional
        """Release the table's connections."""

    @classmethod
    def check_options(cls, address: Address, columns: Sequence[str] | None) -> list[str]:
        """Validate a destination's address, and return the names of its options, for `puppi_target_options`."""
        for other in ("table", "path", "format"):
            if other != cls.field and getattr(address, other):
                raise PuppiError(f"This connection's tables are named by `{cls.field}`. Remove `{other}`.")
        entries = partition_option(address) or ()
        if len(set(entries)) < len(entries):
            raise PuppiError("`partition_by` has an entry twice. Remove one.")
        for name in map(cls.partition_column, entries):
            if columns is not None and name not in columns:
                raise PuppiError(f"`partition_by` names {name!r}, which the upstream lacks.{suggest(name, columns)}")
        return ["partition_by"]


def partition_option(address: Address) -> tuple[str, ...] | None:
    given = address.options.get("partition_by")
    entries = [given] if isinstance(given, str) else given
    if given is not None and not (isinstance(entries, list) and all(isinstance(e, str) and e for e in entries)):
        raise PuppiError(f'`partition_by` is {given!r}. Give a list of columns, such as ["country"].')
    return None if entries is None else tuple(entries)
