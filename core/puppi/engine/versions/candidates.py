"""What an attempt offers to the `Publisher`: a new version, or the finding that its latest still holds."""

from __future__ import annotations

import attrs

from puppi.data.versions import Consumed, Version
from puppi.state.records import Content


@attrs.frozen(kw_only=True, eq=False)
class Candidate:
    """A version that is offered as the latest of an asset, or of its partition `label`."""

    label: str | None
    content: Content
    consumed: Consumed
    run: int
    checked_at: float
    # If so, it is recorded, and the latest stays.
    quarantined: bool = False
    # Its id, if it was recorded earlier.
    recorded_as: int | None = None
    # If it replaces versions that were made from rolled-back rows: the place in commit order of the first.
    undoes_from: int | None = None
    # Whether it was built apart from the other partitions, and so may have other column types than they do.
    built_alone: bool = False


@attrs.frozen(kw_only=True, eq=False)
class Confirmation:
    """The finding that a producer gave the rows of its latest again, from the inputs `consumed`."""

    label: str | None
    consumed: Consumed
    checked_at: float
    # The latest's version, perhaps with a content hash or a `ctx.state` that it lacked.
    version: Version
