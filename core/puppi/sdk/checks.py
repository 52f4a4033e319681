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
    """Declare a rule that each version of an asset must pass. List the result in the asset's `checks`.

    A failure quarantines the version if `severity` is `block`, and is only reported if it is `warn`. `name` is by
    default the kind, or the function's name. A plugin may add kinds to these:

    | Kind | `options` | Passes when |
    |---|---|---|
    | `not_null` | `columns` | None of them is null |
    | `unique` | `columns` | No two rows agree on them all |
    | `accepted_values` | `column`, `values` | Each value is listed, or null |
    | `references` | `columns`, `to`, `to_columns` | Each row with no null there has a match in the asset `to` |
    | `expression` | `sql` | That condition is false for no row |
    | `sql` | `sql` | That query gives no rows |
    | `volume` | `min_rows`, `max_drop` | There are enough rows, and they fell by no more than that fraction |
    | `freshness` | `column`, `max_age` | The newest value is no older |
    | A function of a `CheckCtx` | `deps` | It returns true, or a `CheckResult` that passed |

    `sql` is text or the `Path` of a file, in which `{{ output }}` is the version under test. `deps` lists the assets
    that a function reads by a computed key.
    """
    if callable(kind_or_function):
        return Check("custom", severity, name, options, kind_or_function)
    return Check(kind_or_function, severity, name, options)
