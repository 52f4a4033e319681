"""What a check kind implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from puppi.contracts.columns import Column

if TYPE_CHECKING:
    from puppi.contracts.context import QueryResult


@attrs.frozen
class CheckResult:
    """`rows` are rows that broke the rule. The first 20 are kept, to show with the verdict."""

    passed: bool
    detail: str = ""
    rows: Iterable[Mapping[str, Any]] = ()


@attrs.frozen
class Field:
    """A column as a schema declares it. `type` may end in `|null`; one that is not `required` may be absent."""

    name: str
    type: str
    required: bool = True

    @property
    def kind(self) -> str:
        return self.type.partition("|")[0]

    @property
    def nullable(self) -> bool:
        return self.type.endswith("null")


class CheckSubject(Protocol):
    """The table under check, as it would be published."""

    @property
    def output(self) -> str:
        """The whole table's name in SQL."""

    @property
    def added(self) -> str:
        """The name of the rows that are new in this version. Row-level checks read only these."""

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def added_columns(self) -> Sequence[Column]:
        """The columns that the new rows came with. In `added`, the table's others are null."""

    @property
    def schema(self) -> Sequence[Field] | None:
        """The declared columns."""

    @property
    def row_count(self) -> int: ...

    @property
    def previous_row_count(self) -> int | None: ...

    @property
    def function(self) -> Callable[..., Any] | None:
        """The function given to `check`, if one was."""

    def input(self, key: str) -> str:
        """The SQL name of an asset that the kind's `dependencies` gave."""

    def query(self, sql: str, params: Sequence[Any] | None = None) -> QueryResult[dict[str, Any]]: ...

    def log(self, message: object, level: str = "info") -> None: ...


class CheckKind(ABC):
    """One kind of `check(name, **options)`."""

    name: str
    # True for a verdict that can change while the data does not, so it runs on skipped and unchanged attempts too.
    always: bool = False

    def validate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options as JSON for the manifest. Raise `PuppiError` to fail the build."""
        return dict(options)

    def dependencies(self, options: Mapping[str, Any]) -> Sequence[str]:
        """The keys of other assets that the check reads."""
        return ()

    @abstractmethod
    def run(self, subject: CheckSubject, options: Mapping[str, Any]) -> CheckResult: ...
