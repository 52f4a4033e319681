"""Turns what a resource yields into rows that have its hinted columns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from puppi import PuppiError
from puppi_adapter_dlt.columns import HintedColumn
from puppi_adapter_dlt.hints import NAMING, Hints

Row = dict[str, Any]
_normalized = functools.lru_cache(maxsize=10_000)(NAMING.normalize_identifier)
_SEPARATOR = NAMING.PATH_SEPARATOR


def rows_of(item: Any) -> list[Row]:
    """Return the records of one item, as dicts."""
    records = item if isinstance(item, list) else [item]
    return records if set(map(type, records)) == {dict} else [_as_dict(record) for record in records]


def _as_dict(record: Any) -> Row:
    if isinstance(record, Mapping):
        return dict(record)
    if hasattr(record, "model_dump"):
        return dict(record.model_dump(by_alias=True))
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return dataclasses.asdict(record)
    for method in ("asdict", "_asdict"):
        if hasattr(record, method):
            return dict(getattr(record, method)())
    return {"value": record}


class Shaper:
    """The hinted columns of a table.

    dlt normalizes and flattens fields before it matches hints, so `user__id` may name `{"User": {"ID": 1}}`.
    A field that matches takes the hint's spelling, and one that is nested is copied to a column of that name.
    """

    def __init__(self, hints: Hints) -> None:
        self._columns = [HintedColumn(name, about) for name, about in hints.columns.items()]
        self._by_path = {NAMING.normalize_path(name): name for name in hints.columns}
        self._names, self._key = set(hints.columns), hints.primary_key
        self._required = [column.name for column in self._columns if column.required]
        self._typed = [column for column in self._columns if column.data_type]
        self._is_plain = functools.lru_cache(maxsize=10_000)(self._needs_no_matching)

    def shape(self, rows: list[Row]) -> list[Row]:
        """Return rows with the hinted names and types. Those given are left as they are."""
        if not self._columns:
            return rows
        if not all(map(self._is_plain, set().union(*rows))):
            rows = [self._matched(row) for row in rows]
        elif self._typed:
            rows = [row.copy() for row in rows]
        for column in self._typed:
            column.convert(rows)
        return rows

    def expect_required(self, rows: list[Row]) -> None:
        """Raise if a row has no value in a column that may not be null."""
        for name in self._required:
            if any(row.get(name) is None for row in rows):
                raise missing_value(name, next(row for row in rows if row.get(name) is None))

    def fits(self, table: pa.Table) -> bool:
        """Say whether an Arrow table is already as `shape` would make it, with every required value."""
        names = table.schema.names
        present = (column for column in self._columns if column.name in names)
        return (
            all(map(self._is_plain, names))
            and all(column.fits(table.schema.field(column.name).type) for column in present)
            and all(name in names and not table[name].null_count for name in self._required)
        )

    def empty_table(self) -> pa.Table | None:
        """Return a table with no rows, which gives the hinted columns their types before any record has them."""
        columns = sorted(self._columns, key=lambda column: column.name not in self._key)
        fields = [(each.name, each.arrow_type) for each in columns if each.data_type or each.required]
        return pa.schema(fields).empty_table() if fields else None

    def _needs_no_matching(self, field: Any) -> bool:
        return (field in self._names or _name_of(field) not in self._by_path) and not self._leads_to_hint(
            _name_of(field)
        )

    def _leads_to_hint(self, path: str) -> bool:
        return any(hinted.startswith(path + _SEPARATOR) for hinted in self._by_path)

    def _matched(self, row: Row) -> Row:
        found: Row = {}
        for field, value in row.items():
            if self._is_plain(field):
                pairs = [(field, value)]
            else:
                path = _name_of(field)
                pairs = [(self._by_path.get(path, field), value), *self._nested(path, value)]
            for name, each in pairs:
                if name in found:
                    raise PuppiError(
                        f"Two fields of a record both match the hinted column {name!r}. Rename one with add_map."
                    )
                found[name] = each
        return found

    def _nested(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping) and self._leads_to_hint(path):
            for field, item in value.items():
                if (inner := path + _SEPARATOR + _name_of(field)) in self._by_path:
                    yield self._by_path[inner], item
                yield from self._nested(inner, item)


def missing_value(name: str, row: Row) -> PuppiError:
    return PuppiError(
        f"A record has no value for {name!r}, which a hint makes a key or not nullable. Its fields are: "
        f"{', '.join(map(str, row)):.300}. Drop such records with add_filter, or change the hint."
    )


def _name_of(field: Any) -> str:
    return _normalized(field) if isinstance(field, str) and field.strip() else "_empty"
