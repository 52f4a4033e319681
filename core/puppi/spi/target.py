"""The interface of a target plugin: a table or file that a destination delivers to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from puppi.data.columns import Column
from puppi.data.tables import StableName, Table
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec
from puppi.spi.connector import Environment
from puppi.spi.storage import Storage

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


def address_of(asset: AssetSpec, environment: str) -> Address:
    """Return where a destination delivers in an environment."""
    table, path = (text and text.replace("{environment}", environment) for text in (asset.table, asset.path))
    return Address(asset=asset.key, stable_name=asset.stable_name, table=table, path=path, format=asset.format)


@attrs.frozen
class Receipt:
    """The record of a delivery. The target stores it in the same commit as the rows."""

    attempt: int
    content: dict[str, Any]


@attrs.frozen(kw_only=True)
class Batch:
    """One atomic change to a target.

    `write` is the text of a `WriteMode`. A merge upserts on `key`, and with `delete_missing` the batch is the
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
        """Name the target for people."""

    @abstractmethod
    def receipt(self) -> Receipt | None:
        """Return the last delivery, or None if there was none or its rows are gone. Raise if `check_owner` does."""

    @abstractmethod
    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        """Commit the batch and `receipt` together. Raise `TransientError` unless the last receipt is `expected`."""

    def close(self) -> None:  # noqa: B027 - optional
        """Release the connections and files that the target opened."""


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
        """Return what the last `send` to this target recorded, as read from the target itself."""

    def digest(self) -> str:
        """Return the content hash of the upstream."""

    def send(self, write: str, rows: Table, record: dict[str, Any], *, delete_missing: bool = False) -> None:
        """Check `rows`, and unless that quarantines them, commit them to the target together with `record`."""


@attrs.frozen
class Owner:
    """Who made the last delivery to a target: an environment, by its id and its name, and a destination's key."""

    environment_id: str
    environment: str
    asset: str


def check_owner(
    target: Target, owner: Owner | None, address: Address, environment: Environment, *, field: str, to_adopt: str
) -> None:
    """Raise unless a destination may write to a table or file that exists.

    `owner` is from the target's last receipt, or None if it has none. `field` is the one of `address` by which a user
    names the target, `table` or `path`. `to_adopt` tells how to take it from another environment, such as "drop it".
    """
    if owner and owner.environment_id != environment.id:
        raise PuppiError(
            f"{target} belongs to another environment, named {owner.environment!r}. Put {{environment}} in "
            f"`{field}` to give each its own. To adopt it, {to_adopt}."
        )
    if getattr(address, field) is not None:
        return
    if owner is None:
        raise PuppiError(f"{target} exists, and Puppi did not create it. To write to it, name it in `{field}`.")
    if owner.asset != address.asset:
        raise PuppiError(f"{target} was delivered by {owner.asset!r}. To take it over, name it in `{field}`.")
