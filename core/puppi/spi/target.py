"""The interface of a target plugin: a table or file that a destination delivers to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from puppi.data.columns import Column
from puppi.data.tables import History, StableName, Table
from puppi.errors import PuppiError
from puppi.project.manifest import AssetSpec
from puppi.spi.connector import Environment
from puppi.spi.storage import Comments, Storage

if TYPE_CHECKING:
    import pyarrow as pa


@attrs.frozen(kw_only=True)
class Address:
    """Where a destination writes. With no `table` or `path`, the target follows from `stable_name`."""

    # The destination's key.
    asset: str
    # The schema and the name that follow from that key.
    stable_name: StableName
    # The destination's `table`, with `{environment}` filled in.
    table: str | None = None
    # The destination's `path`, with `{environment}` filled in.
    path: str | None = None
    # The destination's `format`, such as `csv`.
    format: str | None = None
    # The key that the destination had before, if it was renamed.
    renamed_from: str | None = None
    # The destination's `options`, as JSON. The plugin declares their names in `puppi_target_options`.
    options: Mapping[str, Any] = attrs.field(factory=dict, hash=False)


def address_of(asset: AssetSpec, environment: str) -> Address:
    """Return where a destination delivers in an environment."""
    table, path = (text and text.replace("{environment}", environment) for text in (asset.table, asset.path))
    place: dict[str, Any] = {"table": table, "path": path, "format": asset.format, "options": asset.options}
    return Address(asset=asset.key, stable_name=asset.stable_name, renamed_from=asset.renamed_from, **place)


@attrs.frozen
class Receipt:
    """The record of a delivery. The target stores it in the same commit as the rows."""

    # The number of the attempt that made the delivery.
    attempt: int
    # JSON that says what was delivered. Store it, and give it back unchanged.
    content: dict[str, Any]
    # For a target to fill in when it reads one back: the key of the destination that made the delivery. Equality
    # ignores it.
    asset: str | None = attrs.field(default=None, eq=False)


@attrs.frozen(kw_only=True)
class Drift:
    """The delivered columns that someone else has since changed in a target. It is false if there are none."""

    # The names of those that were dropped or renamed.
    missing: tuple[str, ...] = ()
    # The names of those that were given another type.
    retyped: tuple[str, ...] = ()
    # Whether the target keeps its own copy of the rows, from which any delivery puts them back.
    restorable: bool = False

    def __bool__(self) -> bool:
        return bool(self.missing or self.retyped)


@attrs.frozen(kw_only=True)
class Batch:
    """One atomic change to a target, as `Target.deliver` is given it.

    A new column is to be added, and one that the batch lacks is null. A value that the target cannot hold exactly is a
    `PuppiError` that names its column.
    """

    # The text of a `WriteMode`: `replace`, `append` or `merge`.
    write: str
    # The columns of the rows, in types that the target supports. There are none if the upstream has never had a row.
    columns: tuple[Column, ...]
    # Call it to open the stream of rows, whose schema is `arrow_schema(columns)`.
    rows: Callable[[], pa.RecordBatchReader]
    # The session on the upstream's storage.
    source: Storage
    # A select for the rows on `source`. A target on the same server may run it in place of `rows()`.
    sql: str
    # The columns on which a merge upserts. No two of the rows share their values.
    key: tuple[str, ...] = ()
    # Whether the batch of a merge is the whole upstream, and the target's other keys are to be removed.
    delete_missing: bool = False
    # Whether `sql` reads temporary data, and so can run only in the session `source`.
    needs_session: bool = False
    # The keys that a merge is to remove, as a batch with only the key's columns. None of them is among the rows, and
    # the target may lack some. Only a target that `supports_deletes` is given it.
    deleted: Batch | None = None


class Target(ABC):
    """A table or file that one destination delivers to.

    Subclass it, implement `receipt`, `deliver` and a `__str__` that names it for people, and return one from the hook
    `puppi_target`. The other methods are optional. `puppi.testing.target_suite` tests the result.
    """

    @abstractmethod
    def __str__(self) -> str:
        """Name the target for people."""

    @abstractmethod
    def receipt(self) -> Receipt | None:
        """Return the receipt of the last delivery, or None if there was none or its rows are gone.

        If the table or file exists, with a receipt or not, call `check_owner` first.
        """

    @abstractmethod
    def deliver(self, batch: Batch, receipt: Receipt, expected: Receipt | None) -> None:
        """Commit the batch and `receipt` together, or neither, and store an `Owner`'s fields with the receipt.

        Call `connection.expect_writable()` first. Raise `TransientError` unless the last receipt is still `expected`,
        since another delivery has then come between.
        """

    def drift(self) -> Drift:
        """Say how others have changed the columns since the last delivery. One that was only added does not count."""
        return Drift()

    def holds_rows(self) -> bool:
        """Say whether the target is known to have any row, whoever wrote it.

        By it an `append` destination refuses a target that has lost its receipt.
        """
        return False

    def supports_type(self, column: Column) -> bool:
        """Say whether the target takes a `numeric`, an interval, a time, a UUID, or a list, struct or map.

        If not, a `numeric` comes as the integer or decimal that holds the batch's values, and the rest as text or JSON.
        """
        return False

    def supports_deletes(self) -> bool:
        """Say whether `deliver` removes the keys in `Batch.deleted`. If not, a delete sends it the whole upstream."""
        return False

    def keeps_history(self) -> bool:
        """Say whether rows that a delivery removes can still be read in its earlier states, as an erasure reports."""
        return False

    def read_comments(self) -> Comments:
        """Return each column's comment or None, and the table's own under None.

        A target that takes no descriptions returns an empty mapping.
        """
        return {}

    def write_comments(self, changes: Comments) -> None:  # noqa: B027 - optional
        """Set some of the comments that `read_comments` listed. None removes one."""

    def close(self) -> None:  # noqa: B027 - optional
        """Release the connections and files that the target opened."""


def drift_of(target: Target, columns: Iterable[Column]) -> Drift:
    """Return the drift of a target that has a receipt, in these columns alone."""
    names, found = {column.name for column in columns}, target.drift() if isinstance(target, Target) else Drift()
    missing, retyped = (tuple(name for name in each if name in names) for each in (found.missing, found.retyped))
    return attrs.evolve(found, missing=missing, retyped=retyped)


@attrs.frozen(kw_only=True)
class Difference:
    """How the upstream differs from the version last delivered, in the columns that both have. Duplicates count."""

    # The rows that the upstream has gained.
    rows: Table
    # The number of those rows.
    gained: int
    # The number of delivered rows that it no longer has.
    lost: int
    # Whether it was made in another way, so that a row which differs may be the same row.
    rebuilt: bool


@attrs.frozen(kw_only=True)
class Changes:
    """What a merge needs, to bring its target from the version last delivered to the upstream's."""

    # The rows to upsert.
    rows: Table
    # The merge keys that the upstream no longer has, if there are any.
    deleted: Table | None = None
    # The number of those keys.
    deleted_count: int = 0


class Delivery(Protocol):
    """A destination's attempt, as its producer finds it in `Production.delivery`.

    The producer compares the upstream with what was `delivered`, and calls `send` if the target needs a change.
    """

    @property
    def write(self) -> str:
        """The destination's `write`, as the text of a `WriteMode`."""

    @property
    def key(self) -> tuple[str, ...]:
        """The merge key: the destination's `primary_key`, or else its upstream's. It is empty if neither has one."""

    @property
    def delete_missing(self) -> bool:
        """Whether the destination declares that a merge removes the keys which its upstream lacks."""

    @property
    def forced(self) -> bool:
        """Whether to write even rows that the target holds: the run is forced, or the declaration changed."""

    @property
    def full_refresh(self) -> bool:
        """Whether a `--full-refresh` has asked for the target to be written again from nothing."""

    @property
    def upstream(self) -> Table:
        """The version of the upstream that is to be delivered."""

    @property
    def target(self) -> str:
        """The target's name, for people."""

    @property
    def rolled_back(self) -> bool:
        """Whether the version last delivered has been rolled back."""

    @property
    def is_older(self) -> bool:
        """Whether the upstream's version was published before the one last delivered."""

    @property
    def accumulates(self) -> bool:
        """Whether the upstream, or the version last delivered, reads deltas or partitions that later ones share."""

    @property
    def drift(self) -> Drift:
        """The upstream's columns that were changed in the target from outside."""

    @property
    def deletes(self) -> int:
        """How many rows the upstream's deltas have deleted since the version last delivered."""

    @property
    def takes_deletes(self) -> bool:
        """Whether the target `supports_deletes`."""

    def changes(self, since: History) -> Changes | None:
        """Return what the deltas after `since` mean for a merge, or None if only the whole upstream can tell."""

    def may_hold_earlier_rows(self) -> bool:
        """Say whether a target with no receipt has rows, though this destination has delivered before."""

    def repeats_last(self) -> bool | None:
        """Say whether a version whose hash differs has the values last delivered. None if that cannot be told."""

    def difference(self) -> Difference | None:
        """Compare the upstream with the version last delivered, or return None if that cannot be read as it was."""

    def last_of_each_key(self, rows: Table) -> Table:
        """Keep, of the rows of some deltas, only those from the last delta that has their `key`."""

    def delivered(self) -> dict[str, Any] | None:
        """Return the `record` of the last `send` to this target, as read from the target itself, or None."""

    def digest(self) -> str:
        """Return the content hash of the upstream."""

    def send(
        self,
        write: str,
        rows: Table,
        record: dict[str, Any],
        *,
        delete_missing: bool = False,
        deleted: Table | None = None,
    ) -> None:
        """Check `rows`, and unless that quarantines them, commit them to the target together with `record`.

        `write` is a `WriteMode`, which may differ from the destination's own. `record` is JSON for `delivered` to give
        back. `delete_missing` and `deleted` are as in `Batch`.
        """


@attrs.frozen
class Owner:
    """Who made the last delivery to a target. The target stores these fields with each receipt, for `check_owner`."""

    # The `id` of the environment that delivered.
    environment_id: str
    # The `name` of that environment.
    environment: str
    # The destination's key, which is `Address.asset`.
    asset: str


def check_owner(
    target: Target, owner: Owner | None, address: Address, environment: Environment, *, field: str, to_adopt: str
) -> None:
    """Raise `PuppiError` unless a destination may write to a table or file that exists.

    It may not if that belongs to another environment, or if the destination neither created it nor names it.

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
    if owner.asset not in (address.asset, address.renamed_from):
        raise PuppiError(f"{target} was delivered by {owner.asset!r}. To take it over, name it in `{field}`.")
