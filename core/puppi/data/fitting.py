"""Chooses what a column becomes in a place that lacks its type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from puppi.data.columns import DECIMAL_DIGITS, LONG_SCALE, TYPES, Column, column_of, portable
from puppi.data.nested import children_of
from puppi.data.numerics import Digits
from puppi.data.widen import holds_exactly

Supports = Callable[[Column], bool]


class Numbers:
    """The digits of each place in one column that holds numbers: the column itself, or a field or element of it."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, ...], Digits] = {}

    def at(self, path: tuple[str, ...] = ()) -> Digits:
        return self._found.setdefault(path, Digits())

    def note(self, array: Any, column: Column | None = None, path: tuple[str, ...] = ()) -> None:
        column = column or column_of("", array.type)
        if column.type in ("integer", "decimal", "numeric"):
            self.at(path).note(array)
        elif column.children():
            for values, child in zip(children_of(array), column.children(), strict=True):
                self.note(values, child, (*path, child.name))

    def fit_exactly(self, column: Column, path: tuple[str, ...] = ()) -> bool:
        """Say whether each float and decimal in a column holds the whole numbers that were seen in its place."""
        if column.type in ("float", "decimal"):
            return holds_exactly(column, self.at(path).largest)
        return all(self.fit_exactly(child, (*path, child.name)) for child in column.children())

    def without_numerics(self, column: Column, path: tuple[str, ...] = ()) -> Column | None:
        """Give each `numeric` in a column the plain type that holds its values, or return None if one has none."""
        if column.type == "numeric":
            return self.at(path).plain(column.name, whole=not path)
        children = [self.without_numerics(child, (*path, child.name)) for child in column.children()]
        return None if None in children else column.with_children(filter(None, children))


def has_any_digits(supports: Supports) -> bool:
    """Say whether a place's `numeric` has no limit, as in Postgres, and so needs no scale."""
    return supports(Column("", "numeric", DECIMAL_DIGITS + 1))


def needs_values(column: Column, supports: Supports) -> bool:
    """Say whether `fit` must know a column's numbers."""
    return column.holds("numeric") and not (supports(column) and has_any_digits(supports))


def fit(column: Column, supports: Supports, numbers: Numbers) -> Column:
    """Return the column in a type that a place `supports`.

    A `numeric` gets the scale that its values need, or else a plain type. What remains becomes text or JSON.
    """
    if column.type in TYPES:
        return column
    if not needs_values(column, supports):
        return column if supports(column) else portable(column)
    if column.type == "numeric" and supports(Column(column.name, "numeric")):
        if (scale := numbers.at().exact_scale()) is not None:
            return Column(column.name, "numeric", scale)
        # Whole numbers this long are keys or hashes, which SQL must not see as floats.
        long = Column(column.name, "numeric", LONG_SCALE)
        return long if numbers.at().places and supports(long) else Column(column.name, "json")
    plain = numbers.without_numerics(column)
    return plain if plain and (plain.type in TYPES or supports(plain)) else Column(column.name, "json")
