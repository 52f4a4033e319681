"""Takes Arrow lists, structs and maps apart, and puts them together again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from puppi.data.columns import Column


def children_of(array: Any) -> list[Any]:
    """Return a list's elements, a struct's fields, or a map's keys and values. Nothing lies beneath a null."""
    if pa.types.is_struct(array.type):
        return list(array.flatten())
    if pa.types.is_map(array.type):
        return list(_items(_entries(array)).flatten())
    return [_items(array)]


def with_children(array: Any, children: Sequence[Any], names: Sequence[str] = ()) -> Any:
    """Rebuild a nested array around other children. `names` are those of a struct's fields, if they change."""
    nulls = array.is_null() if array.null_count else None
    if pa.types.is_struct(array.type):
        return pa.StructArray.from_arrays(children, names=names or [field.name for field in array.type], mask=nulls)
    return from_lengths(lengths_of(array), children)


def lengths_of(array: Any) -> Any:
    return pc.list_value_length(_entries(array) if pa.types.is_map(array.type) else array)


def from_lengths(lengths: Any, children: Sequence[Any]) -> Any:
    """Make a list array from one child, or a map array from two. A null length is a null value."""
    ends = pc.cumulative_sum(lengths.fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    nulls = lengths.is_null() if lengths.null_count else None
    return (pa.ListArray if len(children) == 1 else pa.MapArray).from_arrays(offsets, *children, mask=nulls)


def map_leaves(array: Any, column: Column, change: Callable[[Any, Column], Any]) -> Any:
    """Return an array with `change(values, column)` applied to its plain values.

    `column` is the array's own. In a list, struct or map, `change` is called for each plain array inside, with that
    one's column, and the nesting is kept.
    """
    if not column.children():
        return change(array, column)
    pairs = zip(children_of(array), column.children(), strict=True)
    return with_children(array, [map_leaves(values, child, change) for values, child in pairs])


def _items(lists: Any) -> Any:
    # `flatten` cannot make an empty array of some types.
    return lists.flatten() if pc.sum(pc.list_value_length(lists)).as_py() else lists.values.slice(0, 0)


def _entries(array: Any) -> Any:
    # Arrow's list functions do not take a map.
    return array.view(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
