"""The interface of a check kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from puppi.data.columns import Column, Field
from puppi.project.partitions import Partition
from puppi.spi.connector import Environment
from puppi.spi.generation import ProjectFiles
from puppi.sql.dialect import Dialect

if TYPE_CHECKING:
    from puppi.spi.context import QueryResult


@attrs.frozen
class CheckResult:
    """The verdict of a check, as a check function or `CheckKind.run` returns it."""

    # Whether the rows passed.
    passed: bool
    # What was found, in a sentence for people.
    detail: str = ""
    # Rows that broke the rule. If the check failed, the first 20 are kept with its outcome.
    rows: Iterable[Mapping[str, Any]] = ()


@attrs.frozen
class CheckWarning(CheckResult):
    """A `CheckResult` that only warns if it is a failure, even where the check's severity is `block`."""


class CheckSubject(Protocol):
    """The table under check, as it would be published. `CheckKind.run` is given one.

    A check that reads an asset downstream of its own runs with that one, its host. The subject is then the published
    version of its own asset, in which every row is `added`, and `input` of the host is the host's draft.
    """

    @property
    def dialect(self) -> Dialect:
        """The dialect of the storage that `query` runs on."""

    @property
    def output(self) -> str:
        """The whole table's name in SQL."""

    @property
    def added(self) -> str:
        """The SQL name of the rows that are new in this version. Row-level checks read only these.

        It has all the rows if an asset that the check reads has changed.
        """

    @property
    def columns(self) -> Sequence[Column]:
        """The columns of `output`."""

    @property
    def added_columns(self) -> Sequence[Column]:
        """The columns that the new rows came with. In `added`, the table's others are null."""

    @property
    def schema(self) -> Sequence[Field] | None:
        """The columns that the asset's `schema` declares, or None if it has none."""

    @property
    def row_count(self) -> int:
        """The number of rows in `output`."""

    @property
    def previous_row_count(self) -> int | None:
        """The number of rows in the latest that this version would follow, or None if there is none to compare with."""

    @property
    def deleted(self) -> int:
        """How many stored rows this version deletes."""

    @property
    def function(self) -> Callable[..., Any] | None:
        """The function given to `check`, if one was."""

    @property
    def partition(self) -> Partition | None:
        """The partition under check, if the asset has any."""

    @property
    def whole(self) -> CheckSubject:
        """The same subject, with every partition in its `input`s.

        So has its `output`, if `dependencies` lists the asset itself, or for an `always` check of an open period. The
        other partitions are then as they were when the asset's turn began. A destination's `output` is then all of its
        upstream, and not only the batch.
        """

    @property
    def files(self) -> ProjectFiles:
        """The files of the project's bundle, with those that `Generation.bundle` added."""

    @property
    def environment(self) -> Environment:
        """The environment that the check runs in. A verdict that depends on its name must use `environment_name`."""

    @property
    def environment_name(self) -> str:
        """The name of the environment or the preview. A version that has read it is not adopted by a promotion."""

    def var(self, name: str) -> Any:
        """Return the value of one of the project's `vars`. The asset is stale once that changes."""

    def state_of(self, key: str) -> Mapping[str, Any]:
        """Return the `ctx.state` of the version of an asset that the check reads."""

    def input(self, key: str) -> str:
        """Return the SQL name of an asset that the kind's `dependencies` listed.

        One that is partitioned like the subject shows only the partition under check.
        """

    def expand(self, sql: str) -> str:
        """Fill in `{{ output }}`, `{{ input("key") }}` and `{{ var("name") }}` in SQL. It keeps its lines."""

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]:
        """Run SQL on the storage that has `output`, with `$1` parameters, and return its rows."""

    def blame(self, sql: str) -> None:
        """Give the query for the whole rows of `added` that broke a rule about each row.

        Once a version with those rows is released, the check only warns for as long as it blames exactly the same.
        """

    def log(self, message: object, level: str = "info") -> None:
        """Add a line to the attempt's log, at the level `debug`, `info`, `warn` or `error`. Secrets are masked."""


class CheckKind(ABC):
    """One kind of check, which a pipeline uses as `check(name, **options)`.

    Subclass it, set `name`, implement `run`, and return an instance from the hook `puppi_checks`. The build calls
    `validate` and `dependencies`. A worker calls `run` once a version is written, and before it is published.
    """

    # The name that `check` takes as its first argument.
    name: str
    # True for a verdict that can change while the data does not, so it runs on skipped and unchanged attempts too.
    # A period that has been checked since it ended is left alone.
    always: bool = False
    # True if its option `sql` is SQL with a check's template forms. The build then reads a `Path` into text, adds its
    # inputs to `dependencies`, and leaves comments and layout out of the code version. Errors name the line.
    takes_sql: bool = False

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return a check's declared options as JSON for the manifest. Raise `PuppiError` to fail the build."""
        return dict(options)

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        """List the keys of the assets that the check reads, given the options that `validate` returned.

        Its own asset may be among them. `CheckSubject.input` names each in SQL.
        """
        return ()

    @abstractmethod
    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult:
        """Check the subject, with the options that `validate` returned. To raise is to fail the attempt."""
