"""An asset's choice of `types`, and the record of what that choice did to its columns."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator

import attrs

from puppi.data.columns import Column


@attrs.define(eq=False)
class TypePolicy:
    """Says which of a query's own types to keep, and notes the columns that became text or JSON instead.

    A storage or a client keeps one in its attribute `type_policy`, which Puppi fills in with the asset's choice.
    """

    native: bool = False
    # Whether the place that the rows go to has a type.
    supports: Callable[[Column], bool] = lambda column: True
    # What each column held before it became text or JSON, by its name.
    converted: dict[str, str] = attrs.field(factory=dict, init=False)
    # What else did not keep its type, whatever the choice. The keys are messages.
    warnings: dict[str, None] = attrs.field(factory=dict, init=False)

    def warn(self, message: str) -> None:
        self.warnings[message] = None

    def keeps(self, column: Column) -> bool:
        """Say whether an interval, time, UUID, list, struct or map is to keep its type."""
        # A place with no `numeric` gets a decimal for one that is nested.
        decimals = column.with_leaves(lambda leaf: Column(leaf.name, "decimal") if leaf.type == "numeric" else leaf)
        return self.native and self.supports(decimals)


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
