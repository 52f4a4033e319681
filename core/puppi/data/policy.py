"""An asset's choice of `types`, and the record of what that choice did to its columns."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator

import attrs

from puppi.data.columns import Column, portable


@attrs.define(eq=False)
class TypePolicy:
    """The choice of which of a query's own types to keep, with notes of the columns that did not keep theirs.

    A storage or a client keeps one in its attribute `type_policy`, which Puppi fills in with the asset's choice.
    """

    # Whether the asset has `types="native"`.
    native: bool = False
    # Says whether the place that the rows go to has a column's type.
    supports: Callable[[Column], bool] = lambda column: True
    # The type that each column had before it became text or JSON, by its name. Add to it, and Puppi warns.
    converted: dict[str, str] = attrs.field(factory=dict, init=False)
    # The messages that `warn` was given, as its keys.
    warnings: dict[str, None] = attrs.field(factory=dict, init=False)

    def warn(self, message: str) -> None:
        """Note a warning for the attempt's log, about a value that lost its type whatever the choice. It shows once."""
        self.warnings[message] = None

    def keeps(self, column: Column) -> bool:
        """Say whether an interval, time, UUID, list, struct or map is to keep its type."""
        # A place with no `numeric` gets a decimal for one that is nested.
        decimals = column.with_leaves(lambda leaf: Column(leaf.name, "decimal") if leaf.type == "numeric" else leaf)
        return self.native and self.supports(decimals)


def policy_for(columns: Iterable[Column]) -> TypePolicy:
    """Make the policy under which a query gives these known columns, whatever the asset's choice of `types`."""
    own = {column.name for column in columns if column != portable(column)}
    return TypePolicy(native=bool(own), supports=lambda column: column.name in own)


def set_policy(holder: object, policy: TypePolicy) -> TypePolicy | None:
    """Give a storage or a client a policy, if it takes one, and return the one that it had."""
    if not isinstance(held := getattr(holder, "type_policy", None), TypePolicy):
        return None
    # In place, so that it reaches through a wrapper too.
    before = copy.copy(held)
    for field in attrs.fields(TypePolicy):
        setattr(held, field.name, getattr(policy, field.name))
    return before


@contextlib.contextmanager
def using_policy(holder: object, policy: TypePolicy) -> Iterator[None]:
    before = set_policy(holder, policy)
    try:
        yield
    finally:
        if before:
            set_policy(holder, before)
