"""The engine's own column types. Puppi stores an `integer` as a `bigint`, and dbt's SQL must still see an `integer`.

Otherwise `sum(a) / sum(b)` would not be a whole number on Postgres, and `day + n` would fail.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from puppi.plugin import quote, refuse_newer

_STATE, _FORMAT = "dbt", 1
# Those that a storage keeps as they are.
_KEPT = {
    *("bigint", "text", "varchar", "boolean", "date", "double", "double precision", "numeric", "jsonb", '"null"'),
    *("timestamp", "timestamp without time zone", "timestamp with time zone", "time", "time without time zone"),
    *("bytea", "blob", "uuid", "interval"),
}


class TypedColumn(NamedTuple):
    name: str
    # As `cast` takes it, or None for a type that is stored as JSON, and cannot be cast back.
    type: str | None
    # Postgres's number for it.
    code: int = 0


def state_with(columns: Sequence[TypedColumn], dialect: str) -> dict[str, Any]:
    """Build the `ctx.state` that records the types of a version's columns."""
    listed = [[name, None if (kind or "text").lower() in _KEPT else kind] for name, kind, _ in columns]
    return {_STATE: {"format": _FORMAT, "dialect": dialect, "columns": listed}}


def typed(name: str, state: Mapping[str, Any], dialect: str) -> str:
    """Build a `from` item that gives the table `name` the types that its state records."""
    if not isinstance(record := state.get(_STATE), dict) or record.get("dialect") != dialect:
        return name
    refuse_newer("The record of a dbt model's types", record["format"], _FORMAT)
    if not any(kind for _, kind in record["columns"]):
        return name
    items = (
        f"cast({quote(each)} as {kind}) as {quote(each)}" if kind else quote(each) for each, kind in record["columns"]
    )
    return f"(select {', '.join(items)} from {name})"
