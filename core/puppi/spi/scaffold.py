"""What a plugin gives `puppi init`, to start a project from another tool's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Scaffold:
    """The parts of a new project that follow from the other tool's."""

    # The text of `src/pipeline.py`.
    pipeline: str
    # The type of the storage's connection, and values for its fields in place of the sample's. A secret field's value
    # must name a variable, as `{"env": NAME}`.
    adapter: str
    binding: Mapping[str, Any] = attrs.field(factory=dict)
    # What the user should know before the first run.
    notes: Sequence[str] = ()
