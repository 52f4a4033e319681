"""What a destination delivers to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from puppi.contracts.columns import DECIMAL_DIGITS, Column, widen
from puppi.contracts.errors import PuppiError
from puppi.contracts.sql import quote
from puppi.contracts.storage import StableName, Storage
from puppi.contracts.tables import Table

if TYPE_CHECKING:
    import pyarrow as pa


@attrs.frozen(kw_only=True)
class Address:
    """Where a destination writes. With no `table` or `path`, the target follows from `stable_name`."""

    asset: str
    stable_name: StableName
    table: str | None = None
    path: str | None = None
    format: str | None = None


@attrs.frozen
class Receipt:
    """The record of a delivery. The target stores it in the same commit as the rows."""

    attempt: int
    content: dict[str, Any]


@attrs.frozen(kw_only=True)
class Batch:
    """One atomic change to a target.

    `write` is `replace`, `append` or `merge`. A merge upserts on `key`, and with `delete_missing` the batch is the
    whole upstream, and other keys are removed. `rows()` opens the stream. A target on the upstream's own server may
    run `sql` on `source` instead.
    """

    write: str
    columns: tuple[Column, ...]
    rows: Callable[[], pa.RecordBatchReader]
    source: Storage
    sql: str
    key: tuple[str, ...] = ()
    delete_missing: bool = False


class Target(ABC):
    """A table or file that one destination delivers to."""

    @abstractmethod
    def __str__(self) -> str:
        """Its name, for people."""

    @abstractmethod
    def receipt(self) -> Receipt | None:
        """The last delivery, or None if there was none or its rows are gone. Raise if the target is not ours."""

    @abstractmethod
    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        """Commit the batch and `receipt` together, only if the stored receipt is still `expected`."""

    def close(self) -> None:  # noqa: B027 - optional
        """Release what it opened."""


class Delivery(Protocol):
    """A destination's attempt, as its producer sees it."""

    @property
    def write(self) -> str: ...

    @property
    def key(self) -> tuple[str, ...]: ...

    @property
    def delete_missing(self) -> bool: ...

    @property
    def forced(self) -> bool:
        """Whether to write even rows that the target holds: the run is forced, or the declaration changed."""

    @property
    def full_refresh(self) -> bool: ...

    @property
    def upstream(self) -> Table: ...

    @property
    def target(self) -> str:
        """The target's name, for people."""

    def delivered(self) -> dict[str, Any] | None:
        """What the last `send` to this target recorded, read from the target itself."""

    def digest(self) -> str:
        """The content hash of the upstream."""

    def send(self, write: str, rows: Table, record: dict[str, Any], *, delete_missing: bool = False) -> None:
        """Check `rows`, and unless that quarantines them, commit them to the target together with `record`."""


def widen_columns(old: Sequence[Column], new: Sequence[Column], remedy: str) -> tuple[Column, ...]:
    """The columns of a table that holds both `old` and `new` rows. One that cannot widen fails by name."""
    columns = {column.name: column for column in old}
    folded = {name.lower(): name for name in columns}
    for column in new:
        if (name := folded.get(column.name.lower(), column.name)) != column.name:
            raise PuppiError(f"Column {column.name!r} differs only in case from the stored {name!r}. {remedy}")
        before = columns.get(column.name, column)
        if (wider := widen(before, column)) is None:
            raise PuppiError(
                f"Column {column.name!r} is stored as {before.type}, and the new rows hold {column.type}. {remedy}"
            )
        columns[column.name] = wider
    return tuple(columns.values())


def check_widening(
    storage: Storage, relation: str, have: Sequence[Column], want: Sequence[Column], remedy: str
) -> None:
    """Fail by name unless every value in `relation` survives the cast from its type in `have` to that in `want`."""
    wider = {column.name: column for column in want}
    for column in have:
        to = wider.get(column.name, column)
        if column != to and column.type in ("integer", "decimal") and to.type in ("float", "decimal"):
            limit = 2**53 + 1 if to.type == "float" else 10 ** (DECIMAL_DIGITS - to.scale)
            name = quote(column.name)
            sql = f"select cast({name} as text) from {relation} t where {name} >= {limit} or {name} <= -{limit} limit 1"
            if found := storage.query(sql).read_all().column(0).to_pylist():
                raise PuppiError(
                    f"Column {column.name!r} must widen to {to.type}, which cannot hold {found[0]}. {remedy}"
                )
