"""Type widening: which one type holds the values of several, and which values it holds exactly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from puppi.data.columns import DECIMAL_DIGITS, Column
from puppi.errors import PuppiError


def common_type(types: Iterable[str]) -> str | None:
    """Return the narrowest type that all these types widen to, or None if there is none."""
    kinds = set(types) - {"null"}
    if "numeric" in kinds:
        kinds -= {"integer", "decimal"}
    if len(kinds) == 2 and "integer" in kinds and kinds & {"float", "decimal"}:
        kinds.remove("integer")
    return None if len(kinds) > 1 else next(iter(kinds), "null")


def exact_limit(column: Column) -> int | None:
    """Return the magnitude from which a whole number may not survive widening to this column, if there is one."""
    if column.type in ("decimal", "numeric") and column.scale <= DECIMAL_DIGITS:
        return int(10 ** (DECIMAL_DIGITS - column.scale))
    return 2**53 + 1 if column.type == "float" else None


def holds_exactly(column: Column, largest: int) -> bool:
    """Say whether every number up to the magnitude `largest` survives widening to this column."""
    return (limit := exact_limit(column)) is None or largest < limit


def widen(old: Column, new: Column) -> Column | None:
    """Return the column that can hold the types of both, or None. The caller checks that each value fits."""
    if kind := common_type((old.type, new.type)):
        return Column(old.name, kind, max(old.scale, new.scale))
    # Lists that have all been empty say nothing yet of what they hold.
    if {old.type, new.type} == {"list<null>", "json"}:
        return Column(old.name, "json")
    others = {child.name: child for child in new.children()}
    if old.base_type() != new.base_type() or others.keys() != {child.name for child in old.children()}:
        return None
    children = [widen(child, others[child.name]) for child in old.children()]
    return None if None in children else old.with_children(filter(None, children))


def widen_or_text(old: Column, new: Column) -> Column:
    """Widen two columns, and fall back on text, as which any value can be read."""
    return widen(old, new) or Column(old.name, "string")


def comparable(old: Column, new: Column) -> Column:
    """Return the type in which to compare two columns. A native type is spelled as its portable form would be."""
    return widen(old, new) or Column(new.name, "json" if "json" in (old.type, new.type) else "string")


def same_or_text(old: Column, new: Column) -> Column:
    """Fall back on text for any difference in type. It is for values that widening might change."""
    return old if new == old or new.type == "null" else Column(old.name, "string")


def merge_columns(
    layouts: Iterable[Sequence[Column]], combine: Callable[[Column, Column], Column]
) -> tuple[Column, ...]:
    """Return each column of the layouts once, in order of appearance. `combine` settles two that share a name."""
    merged: dict[str, Column] = {}
    for layout in layouts:
        for column in layout:
            merged[column.name] = combine(merged[column.name], column) if column.name in merged else column
    return tuple(merged.values())


def widen_columns(old: Sequence[Column], new: Sequence[Column], remedy: str) -> tuple[Column, ...]:
    """Return the columns of a table that holds both `old` and `new` rows, each in a type that holds both.

    A column that cannot widen raises a `PuppiError` that names it, and ends with `remedy`. Only types are compared:
    `check_widening` tests the values.
    """
    folded = {column.name.lower(): column.name for column in old}
    for column in new:
        if (name := folded.get(column.name.lower(), column.name)) != column.name:
            raise PuppiError(f"Column {column.name!r} differs only in case from the stored {name!r}. {remedy}")

    def combine(stored: Column, column: Column) -> Column:
        if (wider := widen(stored, column)) is None:
            raise PuppiError(
                f"Column {column.name!r} is stored as {stored.type}, and the new rows hold {column.type}. {remedy}"
            )
        return wider

    return merge_columns((old, new), combine)
