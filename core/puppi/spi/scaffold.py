"""What a plugin gives `puppi init`, to start a project from another tool's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Scaffold:
    """The parts of a new project that follow from another tool's, as the hook `puppi_scaffold` returns them."""

    # The text of `src/pipeline.py`.
    pipeline: str
    # The type of the storage's connection.
    adapter: str
    # Values for that connection's fields, in place of the sample's. A secret field's value must name an environment
    # variable, as `{"env": NAME}`.
    binding: Mapping[str, Any] = attrs.field(factory=dict)
    # What the user should know before the first run.
    notes: Sequence[str] = ()
