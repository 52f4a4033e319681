"""Converts Python values to intervals, times, UUIDs, lists, structs and maps, for `types="native"`."""

from __future__ import annotations

import datetime as dt
import itertools
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from puppi.data.columns import MAX_NESTING, Column, are_field_names
from puppi.data.intervals import interval_of, is_interval
from puppi.data.json_text import MAX_DEPTH, fields_of, plain_scalar
from puppi.data.nested import from_lengths
from puppi.data.values import PLAIN_TYPES, array_of, interval_array, json_array

# A dict with more keys than this is a lookup table, and not a record.
_MAX_FIELDS = 200


def snapshot(value: Any, depth: int = 0) -> Any:
    """Copy a value into plain lists and dicts, so that later changes to it do not show."""
    if type(value) in PLAIN_TYPES or isinstance(value, uuid.UUID | dt.time) or is_interval(value) or depth > MAX_DEPTH:
        return value
    value = plain_scalar(value)
    if (fields := fields_of(value)) is not None:
        return {name: snapshot(item, depth + 1) for name, item in fields.items()}
    if isinstance(value, list | tuple):
        return [snapshot(item, depth + 1) for item in value]
    return frozenset(value) if isinstance(value, set) else value


def native_array(name: str, values: Sequence[Any], declared: Column | None, *, records: bool) -> pa.Array | None:
    """Make an array in the values' own type, or return None if they have no one type but JSON.

    Dicts are a struct or a map where that is `declared`. With `records`, they also are if they all look alike.
    """
    return _Builder(name, records).array([snapshot(value) for value in values], declared, 0)


class _Builder:
    def __init__(self, name: str, records: bool) -> None:
        self._name, self._records = name, records

    def array(self, values: Sequence[Any], declared: Column | None, depth: int) -> pa.Array | None:
        present = [value for value in values if value is not None]
        if declared and declared.type == "json":
            return json_array(self._name, values)
        if not present:
            return pa.nulls(len(values))
        if all(isinstance(value, uuid.UUID) for value in present):
            return pa.array([value and value.bytes for value in values], pa.uuid())
        if all(isinstance(value, dt.time) and value.tzinfo is None for value in present):
            return pa.array(values, pa.time64("us"))
        if all(map(is_interval, present)):
            return interval_array(self._name, [None if value is None else interval_of(value) for value in values])
        if all(isinstance(value, list | frozenset) for value in present):
            return self._list(values, declared, depth) if depth < MAX_NESTING else None
        if all(isinstance(value, dict) for value in present):
            return self._dicts(values, present, declared, depth) if depth < MAX_NESTING else None
        if any(map(is_interval, present)):
            return None
        array = array_of(self._name, values)
        return None if isinstance(array.type, pa.JsonType) else array

    def _list(self, values: Sequence[Any], declared: Column | None, depth: int) -> pa.Array | None:
        try:
            lists = [sorted(map(snapshot, value)) if isinstance(value, frozenset) else value for value in values]
        except TypeError:
            return None
        element = declared.children()[0] if declared and declared.base_type() == "list" else None
        items = self.array(list(itertools.chain.from_iterable(filter(None, lists))), element, depth + 1)
        return None if items is None else from_lengths(_lengths(values), [items])

    def _dicts(
        self, values: Sequence[Any], present: Sequence[Mapping[Any, Any]], declared: Column | None, depth: int
    ) -> pa.Array | None:
        kind, keys = declared and declared.base_type(), dict.fromkeys(itertools.chain.from_iterable(present))
        textual = all(type(key) is str for key in keys)
        if kind == "map" or (self._records and not textual):
            key, value = declared.children() if declared and kind == "map" else (None, None)
            names = self.array([snapshot(name) for each in present for name in each], key, depth + 1)
            items = self.array([item for each in present for item in each.values()], value, depth + 1)
            if names is None or items is None or names.null_count or (len(names) and names.type.num_fields):
                return None
            return from_lengths(_lengths(values), [names if len(names) else pa.array([], pa.string()), items])
        fields = {child.name: child for child in declared.children()} if declared and kind == "struct" else {}
        alike = self._records and len(keys) <= _MAX_FIELDS and all(len(each) == len(keys) for each in present)
        if not textual or not (fields or alike) or not are_field_names(listed := list({**fields, **keys})):
            return None
        children = [
            self.array([v.get(key) if v else None for v in values], fields.get(key), depth + 1) for key in listed
        ]
        if any(child is None for child in children):
            return None
        return pa.StructArray.from_arrays(children, names=listed, mask=pa.array([value is None for value in values]))


def _lengths(values: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else len(value) for value in values], pa.int32())
