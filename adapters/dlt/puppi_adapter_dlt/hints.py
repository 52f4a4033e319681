"""Reads a resource's hints, and refuses those that Puppi cannot honour."""

from __future__ import annotations

import copy
import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dlt.common.normalizers.naming.snake_case import NamingConvention
from dlt.common.schema import Schema
from dlt.extract import DltResource, DltSource
from dlt.extract.hints import NATURAL_CALLABLES
from dlt.extract.items import TableNameMeta

from puppi import PuppiError

NAMING = NamingConvention()
_IN_SQL = "Filter the records with add_filter, or the rows in a model."
_REFUSED = {
    "parent": ("parent_table_name", "Each asset is a table of its own, so remove it."),
    "filters": ("filters", "Use add_map to drop fields."),
    "x-merge-source-filter": ("source_filter", _IN_SQL),
    "x-merge-destination-scope": ("destination_scope", "Use `merge_key`."),
}


class Strategy(enum.StrEnum):
    """What a load does to the stored rows. Each value is dlt's name for it."""

    SKIP = "skip"
    REPLACE = "replace"
    APPEND = "append"
    MERGE = "merge"
    INSERT_ONLY = "insert-only"
    CDC = "cdc"


@dataclass(frozen=True)
class Disposition:
    """How a resource's records are written. `key` identifies a row, and `group` is dlt's `merge_key`."""

    strategy: Strategy
    key: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    hard_delete: str | None = None
    # The column of `dedup_sort`, and whether its greatest value wins.
    order: tuple[str, bool] | None = None

    def __str__(self) -> str:
        parts = {"primary_key": self.key, "merge_key": self.group, "hard_delete": self.hard_delete}
        parts["dedup_sort"] = self.order and self.order[0]
        return ", ".join([self.strategy, *(f"{name}={value!r}" for name, value in parts.items() if value)])


@dataclass(frozen=True)
class Hints:
    """The hints of one table. `columns` has dlt's description of each column that a hint names."""

    disposition: Disposition
    primary_key: tuple[str, ...]
    columns: Mapping[str, Mapping[str, Any]]
    description: str | None

    @property
    def unique(self) -> list[str]:
        """The columns that must be unique, and are not so by being the key of a merge."""
        return [name for name in _marked(self.columns, "unique") if (name,) != self.disposition.key]


@functools.lru_cache(maxsize=1000)
def table_name(name: str) -> str:
    """Return a table's name as dlt compares it."""
    return NAMING.normalize_tables_path(name)


def is_written_by(resource: DltResource, strategy: Strategy) -> bool:
    given = resource.write_disposition
    return bool((given.get("disposition") if isinstance(given, dict) else given) == strategy)


def read_hints(source: DltSource, resource: DltResource, table: str | None) -> Hints:
    """Read the hints of a resource, or of one `table` of those that it sends its records to."""
    schema = _table_schema(source, resource, table)
    for field, (hint, remedy) in _REFUSED.items():
        if schema.get(field):
            raise _refusal(resource, hint, remedy)
    _check_contract(source, resource, schema)
    # dlt adds the cursor as a column with no hint.
    columns = {name: about for name, about in schema["columns"].items() if set(about) - {"name", "incremental"}}
    disposition = _disposition(resource, schema, columns)
    return Hints(disposition, _marked(columns, "primary_key"), columns, schema.get("description"))


def _table_schema(source: DltSource, resource: DltResource, table: str | None) -> dict[str, Any]:
    hints: dict[str, Any] = dict(resource._hints or {})
    if hints.get("nested_hints"):
        raise _refusal(resource, "nested_hints", "Records keep their nesting, so remove it, and unnest in a model.")
    if resource.has_dynamic_table_name and table is None:
        raise _refusal(resource, "table_name", "It is a function, so declare each table with resource(..., table=).")
    for name, hint in hints.items():
        if callable(hint) and name not in ("table_name", *NATURAL_CALLABLES):
            raise _refusal(resource, name, "It is a function. Give it a fixed value with apply_hints.")
    fixed: Any = copy.copy(resource)
    fixed._hints, fixed._table_name_hint_fun = {**hints, "table_name": table or resource.table_name}, None
    name = table_name(fixed.table_name)
    variant = next((each for each in resource._hints_variants if table_name(each) == name), None)
    schema: dict[str, Any] = dict(fixed.compute_table_schema(meta=TableNameMeta(variant) if variant else None))
    # A source may come with a schema of its own, which the resource's hints are laid over.
    stored: dict[str, Any] = dict(source.schema.tables.get(name, {}))
    below = {name: about for name, about in stored.get("columns", {}).items() if not name.startswith("_dlt_")}
    if _marked(schema["columns"], "primary_key"):
        below = {name: {**about, "primary_key": False} for name, about in below.items()}
    above = {name: below.pop(NAMING.normalize_path(name), {}) | about for name, about in schema["columns"].items()}
    return stored | schema | {"columns": above | below}


def _check_contract(source: DltSource, resource: DltResource, schema: Any) -> None:
    settings = source.schema.settings
    if settings.get("preferred_types"):
        raise _refusal(resource, "preferred_types", "Give each column a `data_type`.")
    for hint, patterns in (settings.get("default_hints") or {}).items():
        if any("_dlt_" not in pattern for pattern in patterns) and hint not in ("partition", "cluster", "sort"):
            raise _refusal(resource, "default_hints", "Put the hints on the resource's columns.")
    contract = Schema.expand_schema_contract_settings(schema.get("schema_contract") or source.schema_contract or {})
    # A pydantic model's validator applies the other two as the records pass.
    for part in ("tables",) if resource.validator else ("tables", "columns", "data_type"):
        if (mode := dict(contract)[part]) != "evolve":
            remedy = f"It has {part}={mode!r}. Set that to 'evolve', and give Puppi's `schema=`, or pydantic `columns`."
            raise _refusal(resource, "schema_contract", remedy)


def _disposition(resource: DltResource, schema: Mapping[str, Any], columns: Mapping[str, Any]) -> Disposition:
    if (written := schema.get("write_disposition") or "append") != "merge":
        return Disposition(Strategy(written))
    name = schema.get("x-merge-strategy") or "delete-insert"
    if name == "scd2":
        raise _refusal(resource, "strategy", "For scd2, load it with `replace` or `merge`, and add Puppi's snapshot().")
    if _marked(columns, "x-row-version"):
        raise _refusal(resource, "row_version_column_name", "Puppi compares whole rows, so remove it.")
    key, group = _marked(columns, "primary_key"), _marked(columns, "merge_key")
    if name != "delete-insert" and not key:
        raise _refusal(resource, "strategy", f"{name!r} needs a `primary_key`. Add one.")
    # dlt's other strategies take no notice of it.
    if name not in ("delete-insert", "cdc") or (name != "cdc" and set(group) == set(key)):
        group = ()
    if len(group) > 1 and not key:
        raise _refusal(resource, "merge_key", "With several columns it needs a `primary_key`. Add one.")
    deletes, sorts = _marked(columns, "hard_delete"), _marked(columns, "dedup_sort")
    for hint, names in (("hard_delete", deletes), ("dedup_sort", sorts)):
        if len(names) > 1:
            raise _refusal(resource, hint, f"It is on {' and '.join(names)}. Keep one.")
    if not (key or group or deletes):
        return Disposition(Strategy.APPEND)
    order = (sorts[0], columns[sorts[0]]["dedup_sort"] == "desc") if sorts and key and name != "insert-only" else None
    strategy = Strategy(name) if name in ("insert-only", "cdc") else Strategy.MERGE
    return Disposition(strategy, key, group, deletes[0] if deletes else None, order)


def _marked(columns: Mapping[str, Mapping[str, Any]], hint: str) -> tuple[str, ...]:
    return tuple(name for name, about in columns.items() if about.get(hint))


def _refusal(resource: DltResource, hint: str, remedy: str) -> PuppiError:
    return PuppiError(f"Puppi cannot honour the hint `{hint}` of the dlt resource {resource.name!r}. {remedy}")
