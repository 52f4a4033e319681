"""Declaring checks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import attrs


@attrs.frozen
class Check:
    """A check as it is declared by `check`."""

    kind: str
    severity: str
    name: str | None
    options: dict[str, Any]
    function: Callable[..., Any] | None = None


def check(
    kind_or_function: str | Callable[..., Any],
    severity: Literal["block", "warn"] = "block",
    name: str | None = None,
    **options: Any,
) -> Check:
    """Declare a check that each version must pass. A failed `block` check quarantines it; `warn` only reports.

    The kinds `expression` and `sql` take `sql`, as text or a `Path`. A function takes `deps`, for the assets that it
    reads by a computed key.
    """
    if callable(kind_or_function):
        return Check("custom", severity, name, options, kind_or_function)
    return Check(kind_or_function, severity, name, options)
